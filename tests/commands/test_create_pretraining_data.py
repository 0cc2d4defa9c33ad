"""Every word of the corpus is its own token, numbered in order, so a record shows its origin."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bert.commands.records import PretrainingDataOptions, create_pretraining_data
from bert.corpus.records import Records
from bert.errors import UserError

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
CLS, SEP, MASK, FIRST = 2, 3, 4, 5
DOCUMENTS, WORDS = 40, 400


@pytest.fixture(autouse=True)
def words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [f"w{number}" for number in range(DOCUMENTS * WORDS)]
    Path("vocab.txt").write_text("\n".join([*SPECIAL, *words, "##s"]))
    draw = random.Random(0)
    ends = ["\n" if draw.random() < 0.1 else " " for _ in words]
    ends[WORDS - 1 :: WORDS] = ["\n\n"] * DOCUMENTS
    Path("text").write_text("".join(word + end for word, end in zip(words, ends, strict=True)))
    return words


def create(**options):
    defaults = {"input_file": "text", "output_file": "out", "vocab_file": "vocab.txt"}
    options = PretrainingDataOptions(**defaults | {"num_workers": 1} | options)
    create_pretraining_data(options)
    return read(options.output_file)


def read(patterns):
    records = Records(patterns)
    return records.take(np.arange(len(records)))


def unmasked(features):
    ids = features.input_ids.copy()
    rows, columns = np.nonzero(features.masked_lm_weights)
    ids[rows, features.masked_lm_positions[rows, columns]] = features.masked_lm_ids[rows, columns]
    return ids


def words_in(features):
    return {index - FIRST for index in np.unique(unmasked(features)).tolist() if index >= FIRST}


def test_records_hold_true_and_random_pairs_in_the_original_layout():
    features = create()
    origins = []
    for row, ids in enumerate(unmasked(features)):
        middle, end = np.flatnonzero(ids == SEP)
        a, b, padding = ids[1:middle] - FIRST, ids[middle + 1 : end] - FIRST, [0] * (127 - end)
        assert ids[0] == CLS and ids[end + 1 :].tolist() == padding
        assert features.input_mask[row].tolist() == [1] * (end + 1) + padding
        assert (
            features.segment_ids[row].tolist() == [0] * (len(a) + 2) + [1] * (len(b) + 1) + padding
        )
        assert features.masked_lm_weights[row].sum() == max(1, round((end + 1) * 0.15))
        for run in (a, b):
            assert (np.diff(run) == 1).all() and run[0] // WORDS == run[-1] // WORDS
        is_random = a[0] // WORDS != b[0] // WORDS
        assert features.next_sentence_labels[row] == is_random
        assert is_random or b[0] == a[-1] + 1 or (b[0] > a[-1] and not padding)
        origins.append((a[0] // WORDS, b[0] // WORDS))
    assert 0.48 < features.next_sentence_labels.mean() < 0.62
    assert np.mean(features.input_mask.all(axis=1)) > 0.4
    assert len({a for a, _ in origins[:100]}) > DOCUMENTS / 2  # shuffled
    assert len({b for a, b in origins if a < 5}) > DOCUMENTS / 2


def test_only_the_seed_changes_the_bytes(monkeypatch):
    monkeypatch.setattr("bert.commands.records._TOKENS_PER_TASK", 128 * 50)
    monkeypatch.setattr("bert.commands.records._DOCUMENTS_PER_TASK", 7)
    whole = create(output_file="one")
    create(output_file="three", num_workers=3)
    create(output_file="other", random_seed=1)
    assert Path("one").read_bytes() == Path("three").read_bytes() != Path("other").read_bytes()
    create(output_file="a,b,c")
    for number, name in enumerate("abc"):
        np.testing.assert_array_equal(read(name).input_ids, whole.input_ids[number::3])


def test_machines_share_the_documents(words):
    first, second = (words_in(create(num_shards=2, shard_index=index)) for index in (0, 1))
    assert not first & second
    assert len(first | second) > 0.999 * len(words)


def test_long_lines_without_punctuation_are_not_discarded(words):
    lines = [" ".join(words[start : start + WORDS]) for start in range(0, len(words), WORDS)]
    Path("text").write_text("\n\n".join(lines))
    features = create(dupe_factor=1, short_seq_prob=0)
    assert len(words_in(features)) > 0.9 * len(words)
    assert features.next_sentence_labels.mean() < 0.7


def test_the_number_of_masks_follows_the_length(caplog):
    features = create(max_seq_length=512, dupe_factor=1)
    share = features.masked_lm_weights.sum() / features.input_mask.sum()
    assert share == pytest.approx(0.15, abs=0.002)
    features = create(max_seq_length=512, dupe_factor=1, max_predictions_per_seq=20)
    assert features.masked_lm_ids.shape[1] == 20 and "masks only 4%" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_file": "text,missing*"}, "No file matches missing"),
        ({"input_file": "single"}, "100% of the next-sentence labels.*--corpus"),
        ({"output_file": "text"}, "both an input and an output"),
        ({"output_file": "vocab.txt"}, "both an input and an output"),
        ({"output_file": "out,./out"}, "each output file, once"),
        ({"vocab_file": "no_mask.txt"}, r"no \[MASK\]"),
        ({"shard_index": 1}, "--shard_index"),
    ],
)
def test_a_mistake_leaves_nothing_behind(options, message):
    Path("single").write_text("w1 w2 w3\n\n" * 50)
    Path("no_mask.txt").write_text("\n".join([*SPECIAL[:-1], "a"]))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(UserError, match=message):
        create(**options)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_command_masks_whole_words_without_tensorflow():
    Path("text").write_text(Path("text").read_text().replace(" ", "s "))
    flags = "--input_file=text --output_file=out --vocab_file=vocab.txt --do_whole_word_mask"
    command = [sys.executable, "-X", "importtime", "-m", "bert.create_pretraining_data"]
    log = subprocess.run([*command, *flags.split()], capture_output=True, text=True, check=True)
    assert "have a random next sentence" in log.stderr and " tensorflow\n" not in log.stderr
    features = read("out")
    ids, masked = unmasked(features), np.zeros_like(features.input_ids, bool)
    np.put_along_axis(masked, features.masked_lm_positions, features.masked_lm_weights > 0, axis=1)
    continues = (ids[:, 1:] == FIRST + DOCUMENTS * WORDS) & (ids[:, :-1] >= FIRST)
    assert masked[:, 1:][continues].any()
    np.testing.assert_array_equal(masked[:, 1:][continues], masked[:, :-1][continues])
