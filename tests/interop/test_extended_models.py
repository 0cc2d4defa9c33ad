import shutil

import pytest
from huggingface_hub import snapshot_download

from bert.commands.vocabulary import TrainVocabOptions, train_vocab
from bert.text.loading import TOKENIZER_FILES, load_tokenizer

pytestmark = pytest.mark.interop

TERMS = [" pembrolizumab", " thrombocytopenia", " Hydroxychloroquine"]
LINES = [f"After{term}, (in 12 of 40) the   dose fell: 𓀀 龘." for term in TERMS * 2]


@pytest.mark.parametrize(
    "source",
    [
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_transformers_opens_an_extended_model(source, tmp_path):
    """The hub's tokenizer, on a narrow model of its architecture."""
    import torch
    from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

    files = snapshot_download(source, allow_patterns=[*TOKENIZER_FILES, "config.json"])
    old, new, corpus = (str(tmp_path / name) for name in ("old", "new", "text"))
    shutil.copytree(files, old, ignore=shutil.ignore_patterns("*.safetensors"))
    config = AutoConfig.from_pretrained(old, hidden_size=24, intermediate_size=8)
    before = AutoModelForMaskedLM.from_config(config).eval()
    before.save_pretrained(old)
    (tmp_path / "text").write_text("\n".join(LINES), encoding="utf-8")
    train_vocab(TrainVocabOptions(corpus=corpus, init_checkpoint=old, output_dir=new))

    ours, theirs = load_tokenizer(new), AutoTokenizer.from_pretrained(new)
    expected = [[ours.cls_id, *ids, ours.sep_id] for ids in ours.encode(LINES)]
    assert theirs(LINES)["input_ids"] == expected
    assert (theirs.mask_token_id, len(theirs)) == (ours.require_mask_id(), ours.size)
    assert ours.encode(TERMS).lengths.tolist() == [1, 1, 1]
    assert ours.unk_id not in ours.encode(LINES).values

    after, report = AutoModelForMaskedLM.from_pretrained(new, output_loading_info=True)
    assert not any(report.values())
    inputs = theirs(f"The {theirs.mask_token} is in the house.", return_tensors="pt")
    with torch.no_grad():
        logits = after(**inputs).logits[..., : config.vocab_size]
        torch.testing.assert_close(logits, before(**inputs).logits)
