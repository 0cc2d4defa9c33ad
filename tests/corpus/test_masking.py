import numpy as np
import pytest

from bert.corpus.masking import mask_tokens
from bert.errors import UserError
from bert.ragged import Ragged
from bert.text.wordpiece import wordpiece_tokenizer

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PIECES = [*SPECIAL, *(f"w{n}" for n in range(600)), *(f"##{n}" for n in range(395))]
TOKENIZER = wordpiece_tokenizer(PIECES, lower_case=True)
MASK = PIECES.index("[MASK]")


def mask(rows, seed=0, tokenizer=TOKENIZER, **settings):
    return mask_tokens(rows, np.arange(len(rows)) + (seed << 32), tokenizer=tokenizer, **settings)


def random_rows(count, longest, seed=0):
    generator = np.random.default_rng(seed)
    lengths = generator.integers(longest, size=count)
    ids = generator.integers(len(PIECES), size=lengths.sum(), dtype=np.int32)
    ids[generator.random(len(ids)) < 0.1] = PIECES.index("[SEP]")
    return Ragged.from_lengths(ids, lengths)


def words_of(row):
    words = []
    for position, piece in enumerate(PIECES[index] for index in row):
        if piece.startswith("##") and words and words[-1][-1] == position - 1:
            words[-1].append(position)
        elif piece not in SPECIAL:
            words.append([position])
    return [set(word) for word in words]


@pytest.mark.parametrize(("probability", "most"), [(0.15, None), (0.5, 7), (0, None), (1, None)])
@pytest.mark.parametrize("whole_words", [False, True])
def test_each_row_follows_the_rule(probability, most, whole_words):
    rows = random_rows(300, 60)
    masked = mask(
        rows,
        probability=probability,
        max_predictions=most,
        whole_words=whole_words,
    )
    for row, ids, positions, labels in zip(rows, *masked, strict=True):
        chosen, words = set(positions.tolist()), words_of(row)
        units = words if whole_words else [{position} for word in words for position in word]
        spare = min(max(1, round(len(row) * probability)), most or 999) - len(chosen)
        assert spare >= 0
        assert positions.tolist() == sorted(chosen)
        assert chosen == set().union(*(unit for unit in units if unit & chosen))
        assert all(len(unit) > spare for unit in units if not unit & chosen)
        assert labels.tolist() == row[positions].tolist()
        assert np.delete(ids, positions).tolist() == np.delete(row, positions).tolist()


def test_shares_and_positions_are_as_stated():
    rows = Ragged.from_rows([[7] * 20] * 20_000)
    ids, positions, _ = mask(rows)
    shown = ids.values.reshape(-1, 20)[positions.row_of_value, positions.values]
    assert np.mean(shown == MASK) == pytest.approx(0.8, abs=0.01)
    assert np.mean(shown == 7) == pytest.approx(0.1, abs=0.01)
    assert len(set(shown)) > 0.99 * len(PIECES)
    np.testing.assert_allclose(np.bincount(positions.values) / len(rows), 0.15, atol=0.01)


def test_the_seed_alone_decides():
    rows = random_rows(20, 60)
    first, again, other = (mask(rows, seed).ids.values.tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("whole_words", [False, True])
@pytest.mark.parametrize("rows", [[], [[]], [[2, 3]]])
def test_rows_with_nothing_to_mask(rows, whole_words):
    masked = mask(Ragged.from_rows(rows), whole_words=whole_words)
    assert [row.tolist() for row in masked.ids] == rows
    assert masked.positions.lengths.tolist() == [0] * len(rows)


def test_a_vocabulary_without_mask_is_refused():
    tokenizer = wordpiece_tokenizer([*SPECIAL[:-1], "a"], lower_case=True)
    with pytest.raises(UserError, match=r"no \[MASK\]"):
        mask(Ragged.from_rows([[4]]), tokenizer=tokenizer)


def test_a_row_is_masked_alike_in_any_batch():
    rows, some = random_rows(20, 60), np.array([17, 3, 8])
    alone = mask_tokens(rows.take(some), some, tokenizer=TOKENIZER)
    assert alone.ids.values.tolist() == mask(rows).ids.take(some).values.tolist()
