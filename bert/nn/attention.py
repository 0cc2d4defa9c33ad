"""The one attention. Its masks follow from each token's sequence and position.

Sizes: T token slots, R rows of L cells, Q queries and K keys in a row, N heads of D values.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert.batch import LONG_ROW, Tokens
from bert.nn.dropout import counters, drop, scramble
from bert.nn.fusion import fused
from bert.nn.grid import from_rows, select, to_rows
from bert.nn.layers import Affine, Dense, Layer, Style


@dataclass(frozen=True)
class Pattern:
    heads: int
    dropout: float
    window: int | None = None  # how far a token sees to each side
    rotary_base: float = 0.0  # 0: no rotary positions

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


class Attention(Layer):
    def __init__(self, width: int, pattern: Pattern, style: Style) -> None:
        super().__init__()
        self.pattern = pattern
        self.qkv = Dense(width, 3 * width, style)
        self.output_ = Dense(width, width, style)  # Keras reserves `output`

    def call(
        self, hidden: tf.Tensor, tokens: Tokens, noise: tf.Tensor | None, slots: tf.Tensor | None
    ) -> Affine:  # [T, width] -> [T, width], or only the given slots
        product, bias = self.qkv(hidden)
        qkv = Affine(to_rows(product, tokens), bias).split(3)
        rows = Rows(*(to_rows(each, tokens) for each in (tokens.sequence, tokens.positions, noise)))
        turns = _turns(rows.positions, hidden.shape[-1] // self.pattern.heads, self.pattern)
        attend = _attend_in_parts if (tokens.grid.shape[1] or 0) > LONG_ROW else _attend_at_once
        context = from_rows(attend(qkv, rows, turns, pattern=self.pattern), tokens)
        return self.output_(select(context, slots))


@fused
def _attend_at_once(qkv: list[Affine], rows: Rows, turns: Any, *, pattern: Pattern) -> tf.Tensor:
    return _attend(*_heads(qkv, turns, pattern), rows, rows, pattern=pattern)


def _attend_in_parts(qkv: list[Affine], rows: Rows, turns: Any, *, pattern: Pattern) -> tf.Tensor:
    """A part of the queries at a time: no L-by-L matrix exists, and a window costs O(L)."""
    query, key, value = _heads(qkv, turns, pattern)
    length = rows.sequence.shape[1]
    reach = pattern.window or length
    parts = []
    for start in range(0, length, LONG_ROW):
        own = slice(start, start + LONG_ROW)
        seen = slice(max(start - reach, 0), start + LONG_ROW + reach)
        heads = query[:, :, own], key[:, :, seen], value[:, :, seen]
        parts.append(_attend(*heads, rows.part(own), rows.part(seen), pattern=pattern))
    return tf.concat(parts, axis=1)


def _heads(qkv: list[Affine], turns: Any, pattern: Pattern) -> tuple[tf.Tensor, ...]:
    query, key, value = qkv
    scale = (query.product.shape[-1] // pattern.heads) ** -0.5
    return (
        _to_heads(query, turns, heads=pattern.heads, scale=scale),
        _to_heads(key, turns, heads=pattern.heads),
        _to_heads(value, None, heads=pattern.heads),
    )


@fused
def _to_heads(inputs: Affine, turns: Any, *, heads: int, scale: float = 1.0) -> tf.Tensor:
    """[R, L, width] -> [R, N, L, D]"""
    grid, depth = _grid_shape(inputs.product), inputs.product.shape[-1] // heads
    values = inputs.sum() * scale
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
def _attend(
    query: tf.Tensor,  # [R, N, Q, D]
    key: tf.Tensor,  # [R, N, K, D]
    value: tf.Tensor,  # [R, N, K, D]
    queries: Rows,
    keys: Rows,
    *,
    pattern: Pattern,
) -> tf.Tensor:  # [R, Q, width]
    visible = queries.sequence[:, :, None] == keys.sequence[:, None, :]
    if pattern.window:
        distance = tf.abs(queries.positions[:, :, None] - keys.positions[:, None, :])
        visible &= distance <= pattern.window
    scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32)  # [R, N, Q, K]
    weights = tf.nn.softmax(scores + tf.where(visible, 0.0, -1e30)[:, None])
    if queries.noise is not None and keys.noise is not None and pattern.dropout:
        of_query = scramble(queries.noise[:, None, :] + counters(pattern.heads)[:, None])
        weights = drop(weights, of_query[..., None] + keys.noise[:, None, None], pattern.dropout)
    context = tf.transpose(tf.matmul(tf.cast(weights, value.dtype), value), [0, 2, 1, 3])
    return tf.reshape(context, [*_grid_shape(queries.sequence), pattern.heads * value.shape[-1]])


def _grid_shape(cells: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(tf.shape(cells))[:2]
