"""The arithmetic of attention. Masks follow from each token's sequence and position.

Sizes: T token slots, R rows of L cells, Q queries and K keys in a row, N heads of D values.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert.batch import FILLER, LONG_ROW
from bert.nn.dropout import counters, drop, scramble
from bert.nn.fusion import fused
from bert.nn.layers import Affine


@dataclass(frozen=True)
class Pattern:
    heads: int
    dropout: float
    window: int | None = None  # how far a token sees to each side
    rotary_base: float = 0.0  # 0: no rotary positions
    causal: bool = False  # a token sees no later one

    def frequencies(self, depth: int) -> np.ndarray:
        """How far each pair of a head's values turns for each position, in radians.

        Rounded as transformers rounds them, since thousands of positions magnify the last bit.
        """
        return 1 / (self.rotary_base ** (np.arange(0, depth, 2) / depth)).astype(np.float32)


class Rows(NamedTuple):
    """What attention knows of the token in each cell. Every field is [R, L]."""

    sequence: tf.Tensor
    positions: tf.Tensor
    noise: tf.Tensor | None

    def part(self, cells: slice) -> "Rows":
        return Rows(*(None if field is None else field[:, cells] for field in self))


def attend(qkv: list[Affine], queries: Rows, keys: Rows, pattern: Pattern) -> tf.Tensor:
    """[R, Q, width], [R, K, width] and [R, K, width] -> [R, Q, width]

    Long rows go a part of the queries at a time, and the backward pass computes each part again.
    So no L-by-L matrix is kept, and a window costs O(L).
    """
    query, key, value = _heads(qkv, queries.positions, pattern)
    length, reach, parts = queries.sequence.shape[1] or 0, pattern.window, []
    if length <= LONG_ROW:
        return mix(query, key, value, queries, keys, pattern=pattern)
    for start in range(0, length, LONG_ROW):
        own = slice(start, start + LONG_ROW)
        seen = slice(max(start - reach, 0), own.stop + reach) if reach else slice(None)
        heads = query[:, :, own], key[:, :, seen], value[:, :, seen]
        parts.append(_recomputed_mix(*heads, queries.part(own), keys.part(seen), pattern=pattern))
    return tf.concat(parts, axis=1)


def attention_map(qkv: list[Affine], queries: Rows, keys: Rows, pattern: Pattern) -> tf.Tensor:
    """The weights [R, N, Q, K] that `attend` uses. Filler has zeros."""
    query, key, _ = _heads(qkv, queries.positions, pattern)
    scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32)
    is_real = queries.sequence[:, None, :, None] != FILLER
    return tf.where(is_real, _weights(scores, queries, keys, pattern=pattern), 0.0)


def mix(
    query: tf.Tensor,  # [R, N, Q, D]
    key: tf.Tensor,  # [R, N, K, D]
    value: tf.Tensor,  # [R, N, K, D]
    queries: Rows,
    keys: Rows,
    *,
    pattern: Pattern,
) -> tf.Tensor:  # [R, Q, width]
    weights = _weights(tf.matmul(query, key, transpose_b=True), queries, keys, pattern=pattern)
    context = tf.transpose(tf.matmul(weights, value), [0, 2, 1, 3])
    return tf.reshape(context, [*_grid_shape(queries.sequence), pattern.heads * value.shape[-1]])


_recomputed_mix = fused(mix, also_in_xla=True)


@fused
def _weights(scores: tf.Tensor, queries: Rows, keys: Rows, *, pattern: Pattern) -> tf.Tensor:
    visible = queries.sequence[:, :, None] == keys.sequence[:, None, :]
    if pattern.window:
        distance = tf.abs(queries.positions[:, :, None] - keys.positions[:, None, :])
        visible &= distance <= pattern.window
    if pattern.causal:
        visible &= queries.positions[:, :, None] >= keys.positions[:, None, :]
    weights = tf.nn.softmax(tf.cast(scores, tf.float32) + tf.where(visible, 0.0, -1e30)[:, None])
    if queries.noise is not None and keys.noise is not None and pattern.dropout:
        of_query = scramble(queries.noise[:, None, :] + counters(pattern.heads)[:, None])
        weights = drop(weights, of_query[..., None] + keys.noise[:, None, None], pattern.dropout)
    return tf.cast(weights, scores.dtype)


def _heads(qkv: list[Affine], positions: tf.Tensor, pattern: Pattern) -> tuple[tf.Tensor, ...]:
    query, key, value = qkv
    turns = None
    if pattern.rotary_base:  # inside a fused function, every head would compute these again
        frequencies = pattern.frequencies(query.product.shape[-1] // pattern.heads)
        angles = tf.cast(positions, tf.float32)[:, None, :, None] * frequencies
        turns = tf.cos(angles), tf.sin(angles)
    return (
        to_heads(query, turns, heads=pattern.heads, scaled=True),
        to_heads(key, turns, heads=pattern.heads),
        to_heads(value, None, heads=pattern.heads),
    )


@fused
def to_heads(inputs: Affine, turns: Any, *, heads: int, scaled: bool = False) -> tf.Tensor:
    """[R, L, width] -> [R, N, L, D]"""
    grid, depth = _grid_shape(inputs.product), inputs.product.shape[-1] // heads
    values = tf.transpose(tf.reshape(inputs.biased(), [*grid, heads, depth]), [0, 2, 1, 3])
    if scaled:
        values *= depth**-0.5
    return tf.cast(values if turns is None else _turn(values, *turns), inputs.product.dtype)


def _turn(values: tf.Tensor, cos: tf.Tensor, sin: tf.Tensor) -> tf.Tensor:
    """Value i of a head's first half turns with value i of its second. The gradient turns back."""

    def by(values: tf.Tensor, sin: tf.Tensor) -> tf.Tensor:
        first, second = tf.split(values, 2, axis=-1)
        return tf.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)

    return tf.custom_gradient(lambda v: (by(v, sin), lambda upstream: by(upstream, -sin)))(values)


def _grid_shape(cells: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(tf.shape(cells))[:2]
