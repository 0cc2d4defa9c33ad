"""Model folders pass from transformers, through our names, and back to transformers."""

import os
import subprocess
import sys

import numpy as np
import pytest

from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint

pytestmark = pytest.mark.interop

SIZES = {"vocab_size": 40, "max_position_embeddings": 24}
BERT = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
FAMILIES = {
    "bert": BERT | {"hidden_act": "gelu_new"},
    "roberta": BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-2},
    "xlm-roberta": BERT | {"type_vocab_size": 1},
    "distilbert": {"dim": 16, "n_layers": 3, "n_heads": 2, "hidden_dim": 24},
    "modernbert": BERT
    | {f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "cls", "sep")}
    | {
        "layer_types": ["full_attention", "sliding_attention", "full_attention"],
        "local_attention": 4,
        "local_rope_theta": 50.0,
        "global_rope_theta": 700.0,
        "classifier_pooling": "mean",
    },
}
LABELS = {"id2label": {0: "c", 1: "a", 2: "b"}}
HEADS = {
    "": (None, {}),
    "ForMaskedLM": ("pretraining", {}),
    "ForPreTraining": ("pretraining", {}),
    "ForSequenceClassification": (
        "classifier",
        LABELS | {"problem_type": "multi_label_classification"},
    ),
    "ForTokenClassification": ("tagger", LABELS),
    "ForQuestionAnswering": ("span", {}),
}
TINY = "google/bert_uncased_L-2_H-128_A-2"


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_computes_the_same_from_our_folder(tmp_path, family, head):
    import torch
    import transformers

    torch.manual_seed(0)
    kind, settings = HEADS[head]
    auto = getattr(transformers, "AutoModel" + head)
    if (family, head) == ("modernbert", "ForPreTraining"):
        auto = transformers.AutoModelForMaskedLM
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family], **settings)
    theirs = auto.from_config(config).eval()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    theirs.save_pretrained(tmp_path / "theirs", max_shard_size="10KB")

    checkpoint = open_checkpoint(tmp_path / "theirs")
    assert checkpoint.unused == ()
    assert (checkpoint.head and checkpoint.head.kind) == kind
    weights = {name: checkpoint.read(name) for name in checkpoint.shapes}
    if family == "modernbert" and kind == "pretraining":
        weights = {name: array for name, array in weights.items() if "pooler" not in name}
    write_model(f"{tmp_path}/ours", checkpoint.config, weights, checkpoint.head, {})

    ours, report = auto.from_pretrained(tmp_path / "ours", output_loading_info=True)
    assert not any(report.values())
    assert ours.config.architectures == [type(theirs).__name__]
    assert (ours.config.id2label, ours.config.problem_type) == (
        config.id2label,
        config.problem_type,
    )
    ids = torch.randint(2, 40, (2, 20))
    torch.testing.assert_close(ours(ids).to_tuple(), theirs(ids).to_tuple(), rtol=0, atol=1e-5)

    with torch.no_grad():  # a model trained further elsewhere must not fail our checksum
        ours.get_input_embeddings().weight += 1
    ours.save_pretrained(tmp_path / "again")
    words = open_checkpoint(tmp_path / "again").read("embeddings/words")
    np.testing.assert_array_equal(words, weights["embeddings/words"] + 1)


def test_a_hub_model_has_transformers_weights_and_opens_offline():
    import transformers

    checkpoint = open_checkpoint(TINY)
    attention = transformers.BertModel.from_pretrained(TINY).encoder.layer[1].attention.self
    parts = [part.weight.detach().T for part in (attention.query, attention.key, attention.value)]
    np.testing.assert_array_equal(
        checkpoint.read("blocks/1/attention/qkv/kernel"), np.hstack(parts)
    )
    assert os.path.exists(f"{checkpoint.folder}/vocab.txt")

    script = f"from bert.checkpoints.loading import open_checkpoint; open_checkpoint({TINY!r})"
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"HF_HUB_OFFLINE": "1"}, check=True
    )
