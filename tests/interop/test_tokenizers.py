import io
import json
import shutil
from pathlib import Path

import pytest
import sentencepiece
from huggingface_hub import snapshot_download

from bert.files.writing import write_folder
from bert.text.loading import TOKENIZER_FILES, load_tokenizer
from bert.text.sequences import join
from bert.text.wordpiece import wordpiece_tokenizer

pytestmark = pytest.mark.interop

TEXTS = [
    "The iPhone's price rose 12.5% in Zürich, didn't it?",
    "  Two  spaces,\ta tab,\nand a line break. ",
    "我住在北京。パンダが好きです 😀",
    "Ｆｕｌｌ width, ﬁne ligatures and cafe\u0301",
    "x",
]


def download(model):
    patterns = [*TOKENIZER_FILES, "config.json"]
    return snapshot_download(model, allow_patterns=patterns)


def assert_transformers_agrees(tokenizer, folder):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(folder)
    for seconds in (None, TEXTS[::-1]):
        ours = join(tokenizer, tokenizer.encode(TEXTS), seconds and tokenizer.encode(seconds))
        expected = theirs(TEXTS, seconds, return_token_type_ids=True)
        assert [row.tolist() for row in ours.ids] == expected["input_ids"]
        assert [row.tolist() for row in ours.segments] == expected["token_type_ids"]
    assert (tokenizer.require_mask_id(), tokenizer.roles["pad"]) == (
        theirs.mask_token_id,
        theirs.pad_token_id,
    )
    assert (tokenizer.unk_id, tokenizer.size) == (theirs.unk_token_id, len(theirs))


@pytest.mark.parametrize(
    "model",
    [
        "google-bert/bert-base-cased",
        "distilbert/distilbert-base-uncased",
        "sentence-transformers/all-MiniLM-L6-v2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_hub_tokenizers_and_our_copies_agree_with_transformers(model, tmp_path):
    folder = download(model)
    tokenizer = load_tokenizer(folder)
    assert_transformers_agrees(tokenizer, folder)
    with open(f"{folder}/config.json", "rb") as config:
        write_folder(str(tmp_path / "model"), {**tokenizer.files(), "config.json": config.read()})
    assert_transformers_agrees(tokenizer, tmp_path / "model")
    assert not set(tokenizer.encode(["<s>[CLS] <mask>[MASK]</s>"])[0]) & set(tokenizer.special_ids)


@pytest.mark.parametrize(
    "model, skipped",
    [
        ("sentence-transformers/all-mpnet-base-v2", None),
        ("cross-encoder/nli-deberta-v3-xsmall", None),
        ("albert/albert-base-v2", None),
        ("albert/albert-base-v2", "tokenizer.json"),
        ("FacebookAI/roberta-base", "tokenizer.json"),
    ],
)
def test_hub_tokenizers_follow_their_class_with_or_without_a_json(model, skipped, tmp_path):
    from transformers import AutoTokenizer

    for path in Path(download(model)).iterdir():
        if path.name in (*TOKENIZER_FILES, "config.json") and path.name != skipped:
            shutil.copy(path, tmp_path)
    ours, theirs = load_tokenizer(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    pairs = join(ours, ours.encode(TEXTS), ours.encode(TEXTS[::-1]))
    assert [row.tolist() for row in pairs.ids] == theirs(TEXTS, TEXTS[::-1])["input_ids"]
    assert ours.roles == {role: getattr(theirs, f"{role}_token_id") for role in ours.roles}


def test_chinese_bert_is_saved_with_the_casing_that_google_trained(tmp_path):
    tokenizer = load_tokenizer(download("google-bert/bert-base-chinese"))
    assert tokenizer.tokens(tokenizer.encode(["iPhone"])[0]) == ["iphone"]
    write_folder(str(tmp_path / "model"), tokenizer.files())
    assert_transformers_agrees(tokenizer, tmp_path / "model")


@pytest.mark.parametrize("model_type", ["bert", "modernbert", "roberta"])
@pytest.mark.parametrize("kind", ["wordpiece", "unigram", "bpe"])
def test_new_vocabularies_open_in_transformers(tmp_path, kind, model_type):
    if kind == "wordpiece":
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "The", "Zürich", "a", "##nd", "北"]
        added = {"added_tokens_decoder": {"10": {"content": "iPhone"}}}
        tokenizer = wordpiece_tokenizer(words, lower_case=False, config=added)
    else:
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS),
            model_writer=model,
            model_type=kind,
            vocab_size=80,
            hard_vocab_limit=False,
            control_symbols=["[PAD]", "[CLS]", "[SEP]", "[MASK]"],
            minloglevel=2,
        )
        (tmp_path / "x.model").write_bytes(model.getvalue())
        tokenizer = load_tokenizer(str(tmp_path / "x.model"))
    config = json.dumps({"model_type": model_type}).encode()
    write_folder(str(tmp_path / "model"), {**tokenizer.files(), "config.json": config})
    assert_transformers_agrees(tokenizer, tmp_path / "model")
