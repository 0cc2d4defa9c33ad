"""Masks tokens in all rows at once, which is fast enough to draw new masks at every step."""

from typing import NamedTuple

import numpy as np

from bert.ragged import Ragged, ranges
from bert.text.tokenizer import Tokenizer


class Masked(NamedTuple):
    ids: Ragged  # the rows as the model sees them
    positions: Ragged  # where in each row to predict, ascending
    labels: Ragged  # the original id at each of those positions


def mask_tokens(
    rows: Ragged,
    keys: np.ndarray,
    *,
    tokenizer: Tokenizer,
    probability: float = 0.15,
    max_predictions: int | None = None,
    whole_words: bool = False,
) -> Masked:
    """Chooses `round(length * probability)` tokens in each row, at least one and none special.

    Of those, 80% become [MASK], 10% stay, and 10% become any entry of the vocabulary.
    `keys` holds a random integer for each row, and a row's masks depend on no other row.
    """
    budgets = np.clip(np.rint(rows.lengths * probability), 1, max_predictions).astype(np.int64)
    starts, lengths = _candidates(rows, tokenizer, whole_words)
    noise = _mix(ranges(_mix(keys).view(np.int64), rows.lengths))
    chosen = _choose(rows.row_of_value[starts], lengths, budgets, noise[starts])
    slots = ranges(starts[chosen], lengths[chosen])

    labels = rows.values[slots]
    draws = _mix(noise[slots]) / 2**64
    random_ids = (_mix(~noise[slots]) % tokenizer.size).astype(np.int32)
    ids = rows.values.copy()
    ids[slots] = np.select(
        [draws < 0.8, draws < 0.9], [tokenizer.require_mask_id(), labels], random_ids
    )

    targets = Ragged(labels, np.searchsorted(slots, rows.bounds))
    positions = (slots - rows.bounds[targets.row_of_value]).astype(np.int32)
    return Masked(rows.with_values(ids), targets.with_values(positions), targets)


def _candidates(
    rows: Ragged, tokenizer: Tokenizer, whole_words: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The start and length of each run of tokens that is masked as one."""
    special = np.isin(rows.values, tokenizer.special_ids, kind="table")
    begins = np.ones(len(special) + 1, bool)
    if whole_words:
        begins[1:-1] = ~tokenizer.continues_word[rows.values[1:]] | special[1:] | special[:-1]
        begins[rows.bounds] = True
    bounds = np.flatnonzero(begins)
    ordinary = ~special[bounds[:-1]]
    return bounds[:-1][ordinary], np.diff(bounds)[ordinary]


def _choose(
    row: np.ndarray, lengths: np.ndarray, budgets: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Visits each row's candidates in random order, and takes every one that still fits."""
    chosen = np.zeros(len(row), bool)
    queue = np.argsort(row << 32 | (noise >> 32).view(np.int64))
    # A pass takes the front of each row's queue, up to the first word that is too long.
    while len(queue := queue[lengths[queue] <= budgets[row[queue]]]):
        queued_row, queued_lengths = row[queue], lengths[queue]
        totals = np.bincount(queued_row, queued_lengths, len(budgets))
        limits = np.cumsum(totals) - totals + budgets
        fits = np.cumsum(queued_lengths) <= limits[queued_row]
        chosen[queue[fits]] = True
        budgets = budgets - np.bincount(queued_row[fits], queued_lengths[fits], len(budgets))
        queue = queue[~fits]
    return chosen


def _mix(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's output for each key: random, but a function of the key alone."""
    mixed = (keys.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
    return mixed ^ mixed >> 31
