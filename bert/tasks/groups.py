"""Examples of several sequences, such as a long text's windows, and results across slots."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Examples, Labels, Target
from bert.nn.grid import first_of_rows
from bert.ragged import Flags, Ragged, ranges
from bert.text.sequences import Sequences

_LOWEST_STATE = -1e4  # below any state
REDUCTIONS = {
    # Filler has no tokens, and would get the lowest number of all.
    "max": lambda *parts: tf.maximum(tf.math.unsorted_segment_max(*parts), _LOWEST_STATE),
    "mean": tf.math.unsorted_segment_mean,
    "mean_sqrt_len_tokens": tf.math.unsorted_segment_sqrt_n,
}


def grouped(sequences: Sequences, counts: np.ndarray, name: str, target: Labels) -> Examples:
    """Examples of `counts` sequences each, from a target that has a row for each sequence."""
    ids, (positions, labels, weights) = sequences.ids, target
    windows = Ragged.from_lengths(ids.lengths, counts)
    bounds = ids.bounds[windows.bounds]
    offsets = ids.bounds[:-1] - bounds[windows.row_of_value]  # of each sequence in its example
    shifted = positions.values + offsets[positions.row_of_value]
    joined = Ragged(shifted, positions.bounds[windows.bounds])
    targets = {name: Labels.at(joined, labels.values, weights.values)}
    return Examples(
        Ragged(ids.values, bounds), Ragged(sequences.segments.values, bounds), targets, windows
    )


def first_tokens(labels: np.ndarray | Flags, weights: np.ndarray | None = None) -> Labels:
    """A label for each sequence, which is read at its [CLS]."""
    count = labels.shape[0]
    positions = Ragged(np.zeros(count, np.int32), np.arange(count + 1))
    return Labels.at(positions, labels, weights)


def once_each(counts: np.ndarray) -> np.ndarray:
    """Weights for examples of `counts` slots, which count each example's loss once."""
    return (ranges(0, counts) == 0).astype(np.float32)


def across(reduce: Callable[..., tf.Tensor], values: tf.Tensor, target: Target) -> tf.Tensor:
    """For each slot, an `unsorted_segment` reduction of the values of all its example's slots."""
    return tf.gather(reduce(values, target.leaders, tf.size(target.leaders)), target.leaders)


def choice_losses(logits: tf.Tensor, target: Target) -> tf.Tensor:
    """For each slot, the cross-entropy of its example's choice among slots. The right one's label
    is 1.0. Each column of `logits` and of the labels is a choice of its own.
    """
    values = logits - across(tf.math.unsorted_segment_max, tf.stop_gradient(logits), target)
    total = across(tf.math.unsorted_segment_sum, tf.exp(values), target)
    return tf.math.log(total) - across(tf.math.unsorted_segment_sum, values * target.labels, target)


def pooled_rows(way: Any, states: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """[batch, length, width], with zeros at padding -> [batch, width]"""
    if way == "cls":
        return first_of_rows(states, mask)
    mask = tf.cast(tf.cast(mask, tf.bool), tf.float32)[:, :, None]
    if way == "max":
        return tf.reduce_max(states + _LOWEST_STATE * (1 - mask), 1)
    counts = tf.maximum(tf.reduce_sum(mask, 1), 1.0)
    return tf.reduce_sum(states, 1) / (counts if way == "mean" else tf.sqrt(counts))
