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
        """How far each pair of a head's values turns for each position, in radians."""
        return 1 / self.rotary_base ** (np.arange(0, depth, 2, dtype=np.float32) / depth)


class Rows(NamedTuple):
    """What attention knows of the token in each cell. Every field is [R, L]."""

    sequence: tf.Tensor
    positions: tf.Tensor
    noise: tf.Tensor | None

    def part(self, cells: slice) -> "Rows":
        return Rows(*(None if field is None else field[:, cells] for field in self))


def attend(qkv: list[Affine], queries: Rows, keys: Rows, pattern: Pattern) -> tf.Tensor:
    """[R, Q, width], [R, K, width] and [R, K, width] -> [R, Q, width]"""
    turns = _turns(queries.positions, qkv[0].product.shape[-1] // pattern.heads, pattern)
    function = _attend_in_parts if (queries.sequence.shape[1] or 0) > LONG_ROW else _attend_at_once
    return function(qkv, queries, keys, turns, pattern=pattern)


def attention_map(qkv: list[Affine], queries: Rows, keys: Rows, pattern: Pattern) -> tf.Tensor:
    """The weights [R, N, Q, K] that `attend` uses, before dropout. Filler has zeros."""
    turns = _turns(queries.positions, qkv[0].product.shape[-1] // pattern.heads, pattern)
    query, key, _ = _heads(qkv, turns, pattern)
    is_real = queries.sequence[:, None, :, None] != FILLER
    return tf.where(is_real, _weights(query, key, queries, keys, pattern), 0.0)


@fused
def _attend_at_once(
    qkv: list[Affine], queries: Rows, keys: Rows, turns: Any, *, pattern: Pattern
) -> tf.Tensor:
    return mix(*_heads(qkv, turns, pattern), queries, keys, pattern=pattern)


def _attend_in_parts(
    qkv: list[Affine], queries: Rows, keys: Rows, turns: Any, *, pattern: Pattern
) -> tf.Tensor:
    """A part of the queries at a time: no L-by-L matrix exists, and a window costs O(L)."""
    query, key, value = _heads(qkv, turns, pattern)
    reach, parts = pattern.window, []
    for start in range(0, queries.sequence.shape[1], LONG_ROW):
        own = slice(start, start + LONG_ROW)
        seen = slice(max(start - reach, 0), own.stop + reach) if reach else slice(None)
        heads = query[:, :, own], key[:, :, seen], value[:, :, seen]
        parts.append(mix(*heads, queries.part(own), keys.part(seen), pattern=pattern))
    return tf.concat(parts, axis=1)


def _heads(qkv: list[Affine], turns: Any, pattern: Pattern) -> tuple[tf.Tensor, ...]:
    query, key, value = qkv
    return (
        to_heads(query, turns, heads=pattern.heads, scaled=True),
        to_heads(key, turns, heads=pattern.heads),
        to_heads(value, None, heads=pattern.heads),
    )


@fused
def to_heads(inputs: Affine, turns: Any, *, heads: int, scaled: bool = False) -> tf.Tensor:
    """[R, L, width] -> [R, N, L, D]"""
    grid, depth = _grid_shape(inputs.product), inputs.product.shape[-1] // heads
    values = inputs.sum() * depth**-0.5 if scaled else inputs.sum()
    if turns is not None:  # value i of a head's first half turns with value i of its second
        halves, (cos, sin) = tf.reshape(values, [*grid, heads, 2, depth // 2]), turns
        values = halves * cos + tf.reverse(halves, [3]) * sin
    values = tf.reshape(tf.cast(values, inputs.product.dtype), [*grid, heads, depth])
    return tf.transpose(values, [0, 2, 1, 3])


def _turns(positions: tf.Tensor, depth: int, pattern: Pattern) -> tuple[tf.Tensor, ...] | None:
    """Rotary cosines and signed sines. Inside a fused function, every head would compute them."""
    if not pattern.rotary_base:
        return None
    angles = tf.cast(positions, tf.float32)[:, :, None, None, None] * pattern.frequencies(depth)
    return tf.cos(angles), tf.sin(angles) * [[-1.0], [1.0]]


@fused
def mix(
    query: tf.Tensor,  # [R, N, Q, D]
    key: tf.Tensor,  # [R, N, K, D]
    value: tf.Tensor,  # [R, N, K, D]
    queries: Rows,
    keys: Rows,
    *,
    pattern: Pattern,
) -> tf.Tensor:  # [R, Q, width]
    weights = _weights(query, key, queries, keys, pattern)
    if queries.noise is not None and keys.noise is not None and pattern.dropout:
        of_query = scramble(queries.noise[:, None, :] + counters(pattern.heads)[:, None])
        weights = drop(weights, of_query[..., None] + keys.noise[:, None, None], pattern.dropout)
    context = tf.transpose(tf.matmul(tf.cast(weights, value.dtype), value), [0, 2, 1, 3])
    return tf.reshape(context, [*_grid_shape(queries.sequence), pattern.heads * value.shape[-1]])


def _weights(
    query: tf.Tensor, key: tf.Tensor, queries: Rows, keys: Rows, pattern: Pattern
) -> tf.Tensor:  # [R, N, Q, K]
    visible = queries.sequence[:, :, None] == keys.sequence[:, None, :]
    if pattern.window:
        distance = tf.abs(queries.positions[:, :, None] - keys.positions[:, None, :])
        visible &= distance <= pattern.window
    if pattern.causal:
        visible &= queries.positions[:, :, None] >= keys.positions[:, None, :]
    scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32)
    return tf.nn.softmax(scores + tf.where(visible, 0.0, -1e30)[:, None])


def _grid_shape(cells: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(tf.shape(cells))[:2]
