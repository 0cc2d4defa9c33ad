"""From texts' ids to model inputs: truncation, windows and special tokens, for all rows at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bert.errors import UserError
from bert.ragged import Ragged, ranges
from bert.text.tokenizer import SIDE, Tokenizer

FIRST_START = 1  # where the first text starts in a sequence, after [CLS]


@dataclass(frozen=True)
class Sequences:
    ids: Ragged  # int32
    segments: Ragged  # int8, with the same bounds

    def __len__(self) -> int:
        return len(self.ids)


def special_count(tokenizer: Tokenizer, pair: bool = False) -> int:
    """How many special tokens `join` adds to a single text, or to a pair."""
    return 2 + tokenizer.separators * pair


def second_start(tokenizer: Tokenizer, first_lengths: np.ndarray) -> np.ndarray:
    """Where the second text starts in each sequence."""
    return FIRST_START + first_lengths + tokenizer.separators


def join(tokenizer: Tokenizer, first: Ragged, second: Ragged | None = None) -> Sequences:
    """[CLS] first [SEP] second [SEP], or the model's equivalent. An empty second text is absent."""
    second_lengths = np.zeros_like(first.lengths) if second is None else second.lengths
    tails = np.where(second_lengths > 0, second_lengths + tokenizer.separators, 0)
    heads = first.lengths + special_count(tokenizer)
    values = np.full((heads + tails).sum(), tokenizer.sep_id, np.int32)
    ids = Ragged.from_lengths(values, heads + tails)
    starts = ids.bounds[:-1]
    values[starts] = tokenizer.cls_id
    values[_runs(ids, FIRST_START, first.lengths)] = first.values
    if second is not None:
        places = _runs(ids, heads + tails - 1 - second_lengths, second_lengths)
        values[places] = second.values
    segments = _runs(ids, heads, tails).astype(np.int8) * np.int8(tokenizer.second_segment)
    return Sequences(ids, ids.with_values(segments))


def truncate(
    tokenizer: Tokenizer, first: Ragged, second: Ragged, max_length: int
) -> tuple[Ragged, Ragged]:
    """Cuts the texts so that, joined, they fit. The longer loses tokens; on a tie, the second."""
    is_pair = second.lengths > 0
    least = special_count(tokenizer, True) + 2 if is_pair.any() else special_count(tokenizer) + 1
    if max_length < least:
        raise UserError(
            f"--max_seq_length={max_length} leaves no room for text. Use {least} or more."
        )
    room = max_length - np.where(is_pair, special_count(tokenizer, True), special_count(tokenizer))
    second_kept = np.minimum(second.lengths, np.maximum(room // 2, room - first.lengths))
    first_kept = np.minimum(first.lengths, room - second_kept)
    return shortened(tokenizer, first, first_kept), shortened(tokenizer, second, second_kept)


def shortened(tokenizer: Tokenizer, rows: Ragged, kept: np.ndarray) -> Ragged:
    """`kept` tokens of each row, from the end of it that the tokenizer keeps."""
    starts = rows.lengths - kept if tokenizer.config.get(SIDE) == "left" else 0
    return Ragged.from_lengths(rows.values[_runs(rows, starts, kept)], kept)


def windows(
    lengths: np.ndarray, size: ArrayLike, stride: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (rows, starts, lengths) of windows that cover every row, in order, for `Ragged.slices`.

    `size` and `stride` may be given per row. An empty row gets one empty window.
    """
    lengths, size, step = np.broadcast_arrays(lengths, size, np.minimum(stride, size))
    if np.any(step < 1):
        raise UserError("Windows need a stride of 1 or more, and room for at least one token.")
    counts = 1 + -(-np.maximum(lengths - size, 0) // step)
    rows = np.repeat(np.arange(len(lengths)), counts)
    starts = ranges(0, counts) * step[rows]
    return rows, starts, np.minimum(size[rows], lengths[rows] - starts)


def has_most_context(rows: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
    """For each token of each of `windows`, whether this window gives it the most context.

    As in the original, a token scores the lesser of its left and right context, plus a hundredth of
    the window's length, and the first of the best windows wins.
    """
    row_ends = np.zeros(rows.max(initial=0) + 1, np.int64)
    np.maximum.at(row_ends, rows, starts + lengths)
    token = ranges((np.cumsum(row_ends) - row_ends)[rows] + starts, lengths)
    left, length = ranges(0, lengths), np.repeat(lengths, lengths)
    score = np.minimum(left, length - 1 - left) + 0.01 * length
    best = np.zeros(row_ends.sum())
    np.maximum.at(best, token, score)
    candidates = np.flatnonzero(score == best[token])
    winners = np.full(len(best), len(token))
    np.minimum.at(winners, token[candidates], candidates)
    return Ragged.from_lengths(winners[token] == np.arange(len(token)), lengths)


def _runs(rows: Ragged, starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """A mask over `rows.values`, true for `lengths` values from `starts` in each row.

    Indices would take eight times the memory.
    """
    parts = np.stack(np.broadcast_arrays(starts, lengths, rows.lengths - starts - lengths), axis=1)
    return np.repeat(np.tile([False, True, False], len(rows)), parts.ravel())
