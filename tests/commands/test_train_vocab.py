import random
import subprocess
import sys
from pathlib import Path

import pytest

from bert.commands.vocabulary import TrainVocabOptions, train_vocab
from bert.corpus.vocabulary import train_tokenizer
from bert.errors import UserError
from bert.text.loading import load_tokenizer

KINDS = ["wordpiece", "sentencepiece"]


@pytest.fixture(autouse=True)
def lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdeiklmo", k=draw.randint(2, 7))) for _ in range(600)]
    lines = [f"Schön {' '.join(draw.choices(words, k=8))} パンダ 熊猫." for _ in range(400)]
    Path("text").write_text("\n".join(lines), encoding="utf-8")
    return lines


def train(**options):
    defaults = {"corpus": "text", "output_dir": "out", "vocab_size": 200}
    train_vocab(TrainVocabOptions(**defaults | options))
    return load_tokenizer("out")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lower_case", [False, True])
def test_the_folder_loads_with_its_casing_and_spells_the_text(lines, kind, lower_case):
    tokenizer = train(vocab_type=kind, do_lower_case=lower_case)
    assert (tokenizer.size, tokenizer.lower_case, tokenizer.roles["pad"]) == (200, lower_case, 0)
    assert len(tokenizer.special_ids) == 5
    for line, ids in zip(lines, tokenizer.encode(lines), strict=True):
        pieces = [piece.lstrip("#▁") for piece in tokenizer.tokens(ids)]
        assert "".join(pieces) == (line.lower() if lower_case else line).replace(" ", "")
    assert len(tokenizer.encode(lines).values) < 0.7 * len("".join(lines))


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_alone_decides_the_vocabulary(kind):
    flags = f"--corpus=text --output_dir=first --vocab_size=200 --vocab_type={kind}"
    command = [
        sys.executable,
        "-m",
        "bert.train_vocab",
        *flags.split(),
        "--sample_characters=20000",
    ]
    subprocess.run(command, check=True)
    again, other = (
        train(vocab_type=kind, sample_characters=20_000, **seed)
        for seed in ({}, {"random_seed": 1})
    )
    assert load_tokenizer("first").files() == again.files() != other.files()


def test_the_sample_draws_on_the_whole_corpus():
    documents = [word for word in ("early", "middle", "late") for _ in range(5000)]
    tokenizer = train_tokenizer(documents, 100, sample_characters=2000)
    assert {"early", "middle", "late"} <= set(tokenizer.pieces)


@pytest.mark.parametrize("kind", KINDS)
def test_sizes_that_do_not_suit_the_text(caplog, kind):
    with pytest.raises(UserError, match="--vocab_size=10 is too small"):
        train(vocab_type=kind, vocab_size=10)
    assert train(vocab_type=kind, vocab_size=30_000).size < 30_000
    assert "fills only" in caplog.text


def test_an_earlier_vocabulary_is_replaced_unless_a_model_needs_it():
    train(vocab_type="sentencepiece")
    Path("out/notes.txt").touch()
    assert "##a" in train().pieces and Path("out/notes.txt").exists()
    Path("out/config.json").write_text("{}")
    with pytest.raises(UserError, match="holds a model"):
        train()
