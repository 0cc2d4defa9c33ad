import io
import json
import logging
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tokenizers
from conftest import run_bert
from tokenizers import models, pre_tokenizers, trainers

from bert.checkpoints.google import write_checkpoint
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.commands.vocabulary import TrainVocabOptions, train_vocab
from bert.config import BertConfig
from bert.corpus.vocabulary import train_tokenizer
from bert.errors import UserError
from bert.text.extension import extend_tokenizer
from bert.text.loading import load_tokenizer
from bert.text.sentence_piece import parse_model, sentencepiece_tokenizer
from bert.text.tokenizer_json import json_tokenizer


def make_words(count, seed):
    draw = random.Random(seed)
    return sorted({"".join(draw.choices("abcdeiklmo", k=draw.randint(4, 9))) for _ in range(count)})


def make_lines(words, count):
    draw = random.Random(0)
    return [f"{' '.join(draw.choices(words, k=8))}." for _ in range(count)]


GENERAL = make_lines(make_words(300, 0), 200)
TERMS = make_words(60, 1)
DOMAIN = [*make_lines(TERMS, 200), "a жаба жаба 猫 baß"]
PIECES = sorted({"[UNK]", *"▁.abcdeiklmo", *(f"▁{word}"[:3] for word in make_words(300, 0))})
SCORED = [(piece, -2 - index / 7) for index, piece in enumerate(PIECES)]


def from_json(model, splitter, trainer=None):
    """As in ModernBERT and XLM-R, added tokens follow the model's own."""
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = splitter
    if trainer:
        backend.train_from_iterator(GENERAL, trainer)
    backend.add_special_tokens(["[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    ends = [(name, backend.token_to_id(name)) for name in ("[SEP]", "[CLS]")]
    backend.post_processor = tokenizers.processors.BertProcessing(*ends)
    return json_tokenizer(json.loads(backend.to_str()), {}, "tokenizer.json")


def from_sentencepiece(**settings):
    data = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(GENERAL),
        model_writer=data,
        control_symbols=["[CLS]", "[SEP]", "[MASK]"],
        minloglevel=2,
        **settings,
    )
    return sentencepiece_tokenizer(parse_model(data.getvalue(), "x"), False, "x")


KINDS = {
    "wordpiece": lambda: train_tokenizer(GENERAL, 150, lower_case=True),
    "byte_level": lambda: from_json(
        models.BPE(),
        pre_tokenizers.ByteLevel(add_prefix_space=True),
        trainers.BpeTrainer(vocab_size=400, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()),
    ),
    "unigram": lambda: from_json(
        models.Unigram(SCORED, PIECES.index("[UNK]")), pre_tokenizers.Metaspace()
    ),
    "sentencepiece": lambda: from_sentencepiece(vocab_size=150),
    "sentencepiece_bpe": lambda: from_sentencepiece(vocab_size=150, model_type="bpe"),
    "byte_fallback": lambda: from_sentencepiece(vocab_size=400, byte_fallback=True),
}


@pytest.fixture(scope="module", params=KINDS)
def tokenizer(request):
    return KINDS[request.param]()


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("\n".join(DOMAIN), encoding="utf-8")


def make_weights(rows, model_type="bert"):
    shapes = {"embeddings/words": (rows, 4), "masked_lm/bias": (rows,)}
    shapes |= {"masked_lm/dense/kernel": (4, 4), "blocks/0/attention/output/kernel": (4, 4)}
    draw = np.random.default_rng(0)
    tensors = {name: draw.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    return BertConfig(rows, 4, 1, 2, model_type=model_type), tensors


def make_model(tokenizer, spare=0, model_type="bert"):
    config, tensors = make_weights(tokenizer.size + spare, model_type)
    write_model("old", config, tensors, Head("pretraining"), tokenizer.files())
    return tensors


def extend(**options):
    defaults = {"corpus": "text", "init_checkpoint": "old", "output_dir": "new"}
    train_vocab(TrainVocabOptions(**defaults | options))
    return open_checkpoint("new"), load_tokenizer("new")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_words_become_one_token_and_old_ids_stay(tokenizer, caplog):
    make_model(tokenizer)
    with caplog.at_level(logging.INFO):
        _, new = extend()
    assert new.pieces[: tokenizer.size] == tokenizer.pieces and new.roles == tokenizer.roles
    assert len(set(new.pieces)) == new.size
    assert set(new.encode([*TERMS, "жаба"]).lengths) == {1}
    before, after = tokenizer.encode(DOMAIN).values, new.encode(DOMAIN).values
    assert new.unk_id not in after
    assert f"{1 - len(after) / len(before):.1%} shorter" in caplog.text
    assert len(new.encode(GENERAL).values) <= 1.01 * len(tokenizer.encode(GENERAL).values)

    library = tokenizers.Tokenizer.from_file("new/tokenizer.json")
    assert library.token_to_id("[MASK]") == tokenizer.require_mask_id()
    for line, ids in zip(DOMAIN + GENERAL, new.encode(DOMAIN + GENERAL), strict=True):
        assert library.encode(line).ids == [new.cls_id, *ids, new.sep_id]


@pytest.mark.parametrize("spare", [0, 7, 1000])
def test_new_rows_start_from_their_pieces(tokenizer, spare):
    old = make_model(tokenizer, spare)
    checkpoint, new = extend()
    assert checkpoint.config.vocab_size == max(new.size, tokenizer.size + spare)
    assert checkpoint.shapes.keys() == old.keys()
    for name, weight in old.items():
        assert np.array_equal(checkpoint.read(name)[: tokenizer.size], weight[: tokenizer.size])
    words, bias = checkpoint.read("embeddings/words"), checkpoint.read("masked_lm/bias")
    assert np.array_equal(words[new.size :], old["embeddings/words"][new.size :])
    for pieces, (index,) in zip(tokenizer.encode(TERMS), new.encode(TERMS), strict=True):
        assert np.allclose(words[index], old["embeddings/words"][pieces].mean(0), atol=1e-6)
        assert bias[index] == old["masked_lm/bias"][pieces].min()


def test_the_words_that_save_most_are_chosen(tokenizer):
    counts = np.random.default_rng(0).integers(2, 30, len(TERMS))
    lines = [f"{term}." for term, count in zip(TERMS, counts, strict=True) for _ in range(count)]
    before = tokenizer.encode(TERMS).lengths
    new, _ = extend_tokenizer(tokenizer, [*lines, "abcdeiklmo" * 6], 10)
    savings = counts * (before - 1)
    added = [piece.lstrip("▁Ġ") for piece in new.pieces[tokenizer.size :]]
    steps = {piece[:cut] for piece in added for cut in range(len(piece))}  # BPE adds these too
    chosen = [TERMS.index(piece) for piece in added if piece not in steps]
    assert sorted(savings[chosen]) == sorted(savings)[-10:]


def test_an_unknown_character_starts_as_the_unknown_token():
    old = KINDS["wordpiece"]()
    words = make_model(old)["embeddings/words"]
    checkpoint, new = extend(new_words=0)
    assert set(new.pieces[old.size :]) == {"ж", "##а", "##б", "猫", "##ß"}
    assert (checkpoint.read("embeddings/words")[old.size :] == words[old.unk_id]).all()


def test_a_bare_google_checkpoint_keeps_its_head_but_not_its_optimizer():
    old = KINDS["wordpiece"]()
    config, tensors = make_weights(old.size)
    tensors |= {"classifier/kernel": np.eye(4, 3, dtype="f4"), "classifier/bias": np.ones(3, "f4")}
    slots = {"embeddings/words/adam_m": tensors["embeddings/words"]}
    write_checkpoint("old/model.ckpt-5", config, tensors | slots, 5)
    Path("config").write_text(config.to_json_string())
    Path("vocab.txt").write_bytes(old.files()["vocab.txt"])
    checkpoint, _ = extend(bert_config_file="config", vocab_file="vocab.txt")
    assert checkpoint.shapes.keys() == tensors.keys() and checkpoint.head.kind == "classifier"
    assert np.array_equal(checkpoint.read("classifier/kernel"), tensors["classifier/kernel"])


def test_an_export_in_googles_layout_keeps_its_labels(models):
    run_bert("export_model", init_checkpoint=models / "reviews", format="google", output_dir="old")
    assert extend()[0].head.labels == ("bad", "fine", "good")


def test_another_process_writes_the_same_bytes_without_tensorflow():
    make_model(KINDS["byte_level"](), model_type="modernbert")
    script = "import sys, bert.train_vocab as t; t.main(); assert 'tensorflow' not in sys.modules"
    flags = ["--corpus=text", "--init_checkpoint=old", "--output_dir=first", "--new_words=20"]
    subprocess.run([sys.executable, "-c", script, *flags], check=True)
    extend(new_words=20)
    assert contents("first") == contents("new")
    assert b"pooler" not in contents("new")["model.safetensors"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"output_dir": name}, "replace or hide") for name in ("old", "old/model", ".")),
        ({"output_dir": "text"}, "Cannot"),
        ({"vocab_size": 500}, "for a new vocabulary"),
        ({"vocab_file": "old/vocab.txt"}, "has its own vocabulary"),
        ({"init_checkpoint": None, "new_words": 5}, "needs --init_checkpoint"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(options, message):
    make_model(KINDS["wordpiece"]())
    before = contents("old")
    with pytest.raises(UserError, match=message):
        extend(**options)
    assert contents("old") == before and not Path("new").exists()


def test_vocabularies_that_cannot_be_extended():
    make_model(KINDS["wordpiece"](), spare=-1)
    with pytest.raises(UserError, match="but the model's vocab_size"):
        extend()
    whole_words = from_json(
        models.WordLevel(unk_token="[UNK]"),
        pre_tokenizers.Whitespace(),
        trainers.WordLevelTrainer(),
    )
    with pytest.raises(UserError, match="can't be extended"):
        extend_tokenizer(whole_words, DOMAIN, 10)
