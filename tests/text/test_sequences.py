from dataclasses import replace

import numpy as np
import pytest

from bert.errors import UserError
from bert.ragged import Ragged
from bert.text.sequences import (
    has_most_context,
    join,
    second_start,
    special_count,
    truncate,
    windows,
)
from bert.text.wordpiece import wordpiece_tokenizer

CLS, SEP = 2, 3
BERT = wordpiece_tokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]"], lower_case=True)
ROBERTA = replace(BERT, separators=2, second_segment=0)
both_layouts = pytest.mark.parametrize("tokenizer", [BERT, ROBERTA], ids=["bert", "roberta"])


def random_rows(seed, count=300, longest=14):
    generator = np.random.default_rng(seed)
    lengths = generator.integers(longest, size=count)
    return [generator.integers(10, 99, length).tolist() for length in lengths]


def as_lists(rows):
    return [row.tolist() for row in rows]


@both_layouts
def test_join_lays_out_singles_and_pairs(tokenizer):
    firsts, seconds = random_rows(0), random_rows(1)
    first = Ragged.from_rows(firsts)
    joined = join(tokenizer, first, Ragged.from_rows(seconds))
    starts = second_start(tokenizer, first.lengths)
    assert (joined.ids.values.dtype, joined.segments.values.dtype) == (np.int32, np.int8)
    for row, (a, b) in enumerate(zip(firsts, seconds, strict=True)):
        head = [CLS, *a, SEP]
        tail = [] if not b else [*b, SEP] if tokenizer is BERT else [SEP, *b, SEP]
        assert joined.ids[row].tolist() == head + tail
        assert joined.segments[row].tolist() == [0] * len(head) + [tokenizer is BERT] * len(tail)
        assert joined.ids[row][starts[row] :][: len(b)].tolist() == b
        assert len(head + tail) == len(a + b) + special_count(tokenizer, pair=bool(b))
    assert as_lists(join(tokenizer, first).ids) == [[CLS, *a, SEP] for a in firsts]


@both_layouts
@pytest.mark.parametrize("max_length", [6, 7, 12, 13, 40])
def test_truncate_equals_dropping_one_token_at_a_time(tokenizer, max_length):
    firsts, seconds = random_rows(2), random_rows(3)
    first, second = Ragged.from_rows(firsts), Ragged.from_rows(seconds)
    for a, b in zip(firsts, seconds, strict=True):
        room = max_length - (2 if not b else 3 if tokenizer is BERT else 4)
        while len(a) + len(b) > room:
            (a if len(a) > len(b) else b).pop()
    first, second = truncate(tokenizer, first, second, max_length)
    assert (as_lists(first), as_lists(second)) == (firsts, seconds)


def test_truncate_refuses_a_length_that_would_lose_a_text():
    rows = Ragged.from_rows([[10, 11]])
    with pytest.raises(UserError, match=r"max_seq_length=4.*5 or more"):
        truncate(BERT, rows, rows, 4)


@pytest.mark.parametrize("stride", [1, 3, 50, 500])
def test_windows_and_their_best_context_equal_a_plain_loop(stride):
    generator = np.random.default_rng(stride)
    longest = 40 if stride < 10 else 700
    lengths = np.append(generator.integers(longest, size=25), [0, 1, 0])
    sizes = generator.integers(1, longest // 2, size=len(lengths))
    expected, trusted = [], []
    for row, (length, size) in enumerate(zip(lengths.tolist(), sizes.tolist(), strict=True)):
        spans = [range(min(size, length))]
        while spans[-1].stop < length:
            start = spans[-1].start + min(stride, size)
            spans.append(range(start, min(start + size, length)))
        best = [
            max(
                (span for span in spans if token in span),
                key=lambda span: min(token - span[0], span[-1] - token) + 0.01 * len(span),
            )
            for token in range(length)
        ]
        expected += [(row, span.start, len(span)) for span in spans]
        trusted += [[best[token] is span for token in span] for span in spans]
    found = windows(lengths, sizes, stride)
    assert list(zip(*found, strict=True)) == expected
    assert as_lists(has_most_context(*found)) == trusted


@pytest.mark.parametrize("size, stride", [(4, 0), (0, 4)])
def test_windows_that_could_never_end_are_refused(size, stride):
    with pytest.raises(UserError, match="stride"):
        windows(np.array([9]), size, stride)


def test_no_rows_give_no_sequences():
    empty = Ragged.from_rows([])
    assert len(join(BERT, *truncate(BERT, empty, empty, 8))) == 0
    assert len(has_most_context(*windows(empty.lengths, 4, 2))) == 0
