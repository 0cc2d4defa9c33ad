"""The arithmetic of attention. Masks follow from each token's sequence and position.

Sizes: R rows of L cells, Q queries and K keys in a row, N heads of D values.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert.batch import FILLER, LONG_ROW
from bert.nn.distances import Relative, row_length
from bert.nn.dropout import counters, drop, scramble
from bert.nn.frozen import working_type
from bert.nn.fusion import fusable, fused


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


class Cells(NamedTuple):
    """What attention knows of the token in each cell. Every field is [R, L]."""

    sequence: tf.Tensor
    positions: tf.Tensor
    noise: tf.Tensor | None

    def part(self, cells: slice) -> "Cells":
        return Cells(*(None if field is None else field[:, cells] for field in self))


def attend(
    qkv: list[tf.Tensor], queries: Cells, keys: Cells, relative: Relative, pattern: Pattern
) -> tf.Tensor:
    """[R, N, Q, D], [R, N, K, D] and [R, N, K, D] -> [R, N, Q, D]

    Long rows go a part of the queries at a time, and the backward pass computes each part again.
    So no L-by-L matrix is kept, and a window costs O(L).
    """
    query, key, value = _turned(qkv, queries.positions, pattern)
    length, reach, parts = queries.sequence.shape[1] or 0, pattern.window, []
    if length <= LONG_ROW:
        return mix(query, key, value, queries, keys, relative, pattern=pattern)
    for start in range(0, length, LONG_ROW):
        own = slice(start, start + LONG_ROW)
        seen = slice(max(start - reach, 0), own.stop + reach) if reach else slice(None)
        heads = query[:, :, own], key[:, :, seen], value[:, :, seen]
        cells = queries.part(own), keys.part(seen), relative.part(own, seen, (length, length))
        parts.append(_recomputed_mix(*heads, *cells, pattern=pattern))
    return tf.concat(parts, axis=2)


def attention_map(
    qkv: list[tf.Tensor], queries: Cells, keys: Cells, relative: Relative, pattern: Pattern
) -> tf.Tensor:
    """The weights [R, N, Q, K] that `attend` uses. Filler has zeros."""
    query, key, _ = _turned(qkv, queries.positions, pattern)
    is_real = queries.sequence[:, None, :, None] != FILLER
    query, key, relative = tf.nest.map_structure(
        lambda each: None if each is None else tf.cast(each, tf.float32), (query, key, relative)
    )
    return tf.where(is_real, _weights(query, key, queries, keys, relative, pattern), 0.0)


def mix(
    query: tf.Tensor,  # [R, N, Q, D]
    key: tf.Tensor,  # [R, N, K, D]
    value: tf.Tensor,  # [R, N, K, D]
    queries: Cells,
    keys: Cells,
    relative: Relative,
    *,
    pattern: Pattern,
) -> tf.Tensor:  # [R, N, Q, D]
    return tf.matmul(_weights(query, key, queries, keys, relative, pattern), value)


_recomputed_mix = fused(mix, also_in_xla=True)


def _weights(
    query: tf.Tensor,
    key: tf.Tensor,
    queries: Cells,
    keys: Cells,
    relative: Relative,
    pattern: Pattern,
) -> tf.Tensor:  # [R, N, Q, K]
    has_vectors = relative.key is not None  # a score is then the sum of three products
    scale = (key.shape[-1] * (3 if has_vectors else 1)) ** -0.5
    if query.dtype == tf.float16:  # unscaled scores would overflow
        relative = relative._replace(query=relative.query * scale) if has_vectors else relative
        query, scale = query * scale, 1.0
    scores = tf.matmul(query, key, transpose_b=True)
    if has_vectors:
        scores += relative.scores(
            query, key, row_length(queries.sequence), row_length(keys.sequence)
        )
    return _softmax(scores, relative.bias, queries, keys, scale=scale, pattern=pattern)


@fused
def _softmax(
    scores: tf.Tensor,
    bias: tf.Tensor | None,
    queries: Cells,
    keys: Cells,
    *,
    scale: float,
    pattern: Pattern,
) -> tf.Tensor:
    visible = queries.sequence[:, :, None] == keys.sequence[:, None, :]
    if pattern.window:
        distance = tf.abs(queries.positions[:, :, None] - keys.positions[:, None, :])
        visible &= distance <= pattern.window
    if pattern.causal:
        visible &= queries.positions[:, :, None] >= keys.positions[:, None, :]
    mask = tf.cast(tf.where(visible, 0.0, -1e30)[:, None], working_type(scores))
    if bias is not None:  # the same sum in every layer, so a graph computes it once
        mask += tf.cast(bias, mask.dtype)
    weights = tf.nn.softmax(tf.cast(scores, mask.dtype) * scale + mask)
    if queries.noise is not None and keys.noise is not None and pattern.dropout:
        of_query = scramble(queries.noise[:, None, :] + counters(pattern.heads)[:, None])
        weights = drop(weights, of_query[..., None] + keys.noise[:, None, None], pattern.dropout)
    return tf.cast(weights, scores.dtype)


def _turned(qkv: list[tf.Tensor], positions: tf.Tensor, pattern: Pattern) -> list[tf.Tensor]:
    """Rotates queries and keys by their positions. The gradient is the opposite rotation."""
    if not pattern.rotary_base:
        return qkv
    query, key, value = qkv
    # Inside a fused function, every head would compute these again.
    angles = tf.cast(positions, tf.float32)[:, None, :, None] * pattern.frequencies(key.shape[-1])
    cos, sin = tf.cos(angles), tf.sin(angles)
    turn = tf.custom_gradient(
        lambda v: (_turn(tf.stop_gradient(v), cos, sin), lambda up: _turn(up, cos, -sin))
    )
    return [turn(query), turn(key), value]


@fusable
def _turn(values: tf.Tensor, cos: tf.Tensor, sin: tf.Tensor) -> tf.Tensor:
    """Value i of a head's first half turns with value i of its second."""
    first, second = tf.split(tf.cast(values, tf.float32), 2, axis=-1)
    turned = tf.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return tf.cast(turned, values.dtype)
