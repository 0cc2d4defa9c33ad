"""Moves values between the list of token slots and attention's rows. `bert.batch` has the sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert.batch import FILLER, Tokens
from bert.errors import UserError
from bert.nn.kernels import xla_context


def from_padded(ids: tf.Tensor, mask: tf.Tensor, segments: tf.Tensor) -> Tokens:  # each [R, L]
    """The tokens of padded rows. `to_rows` restores the rows; padding is what the mask leaves."""
    shape = tf.shape(ids)
    real = tf.reshape(mask, [-1])
    cells = tf.range(tf.size(ids))
    fields = [
        tf.where(real, tf.reshape(ids, [-1]), 0),
        tf.where(real, tf.reshape(segments, [-1]), 0),
        tf.where(real, cells % shape[1], 0),
        tf.where(real, cells // shape[1], FILLER),
    ]
    if xla_context():  # where no shape may depend on values
        return Tokens._make([*fields, tf.reshape(cells, shape), None, None])
    kept = tf.concat([tf.boolean_mask(cells, real), tf.boolean_mask(cells, ~real)[:1]], axis=0)
    grid = tf.where(real, tf.cumsum(tf.cast(real, tf.int32), exclusive=True), tf.size(kept) - 1)
    grid = tf.ensure_shape(tf.reshape(grid, shape), ids.shape)
    return Tokens._make([*(tf.gather(each, kept) for each in fields), grid, kept, None])


def from_vectors(vectors: Any, mask: Any) -> tuple[tf.Tensor, Tokens]:
    """Padded [R, L, width] and [R, L] -> [T, width] and its tokens."""
    vectors = tf.convert_to_tensor(vectors)
    if vectors.shape.rank != 3:
        raise UserError(f"Inputs must be [batch, length, width], but have shape {vectors.shape}.")
    zeros = tf.zeros_like(vectors[..., 0], tf.int32)
    mask = padding_mask(mask, zeros)
    tokens = from_padded(zeros, mask, zeros)
    hidden = tf.reshape(tf.where(mask[..., None], vectors, 0), [-1, vectors.shape[-1]])
    if tokens.cells is not None:
        hidden = _permute(hidden, tokens.cells, lambda: tokens.grid)
    return hidden, tokens


def padding_mask(mask: Any, ids: tf.Tensor) -> tf.Tensor:
    mask = tf.cast(tf.ones_like(ids) if mask is None else mask, tf.bool)
    if not ids.shape.is_compatible_with(mask.shape):
        raise UserError(
            f"A mask has shape {mask.shape}, but must have the shape {ids.shape}, with 1 for a "
            "token and 0 for padding. A decoder hides later tokens by itself."
        )
    return mask


def to_padded(values: tf.Tensor, tokens: Tokens) -> tf.Tensor:
    """[T, width] -> float32 [R, L, width], with zeros at padding."""
    is_real = to_rows(tokens.sequence, tokens) != FILLER
    return tf.where(is_real[..., None], to_rows(tf.cast(values, tf.float32), tokens), 0.0)


def first_of_rows(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """[R, L, ...] -> [R, ...], at each row's first real token."""
    return tf.gather(values, tf.argmax(tf.cast(mask, tf.int32), 1), batch_dims=1)


def to_rows(values: Any, tokens: Tokens) -> Any:  # [T, ...] -> [R, L, ...]
    if values is None:
        return None
    if tokens.cells is not None:
        values = _permute(values, tf.reshape(tokens.grid, [-1]), lambda: tokens.cells)
    rows = tf.reshape(values, [*tf.unstack(tf.shape(tokens.grid)), *values.shape[1:]])
    rows.set_shape(tokens.grid.shape + values.shape[1:])
    return rows


def to_heads(values: tf.Tensor, tokens: Tokens, heads: int, depth: int) -> list[tf.Tensor]:
    """[T, parts * N * D] -> a [R, N, L, D] for each part: the queries, the keys or the values."""
    parts = values.shape[-1] // (heads * depth)
    if tokens.cells is None:
        rows = to_rows(tf.reshape(values, [-1, parts, heads, depth]), tokens)
        return tf.unstack(tf.transpose(rows, [2, 0, 3, 1, 4]))
    order = _HeadOrder(tokens, parts, heads)
    return tf.unstack(_permute(tf.reshape(values, [-1, depth]), order.by_row(), order.by_slot))


def from_heads(values: tf.Tensor, tokens: Tokens) -> tf.Tensor:  # [R, N, L, D] -> [T, N * D]
    _, heads, _, depth = values.shape
    if tokens.cells is None:
        values = tf.transpose(values, [0, 2, 1, 3])
    else:
        order = _HeadOrder(tokens, 1, heads)
        values = _permute(tf.reshape(values, [-1, depth]), order.by_slot(), order.by_row)
    return tf.reshape(values, [-1, heads * depth])


class _HeadOrder(NamedTuple):
    """Where each head's vector comes from. One gather then splits and transposes as well."""

    tokens: Tokens
    parts: int
    heads: int

    def by_row(self) -> tf.Tensor:  # [parts, R, N, L] -> index in a flat [T, parts, N]
        vectors = np.arange(self.parts * self.heads, dtype=np.int32)
        return self.tokens.grid[:, None] * vectors.size + vectors.reshape(-1, 1, self.heads, 1)

    def by_slot(self) -> tf.Tensor:  # [T, parts, N] -> index in a flat [parts, R, N, L]
        cells, (rows, length) = self.tokens.cells, tf.unstack(tf.shape(self.tokens.grid))
        first = cells + cells // length * (length * (self.heads - 1))
        later_rows = np.arange(self.parts, dtype=np.int32)[:, None] * self.heads * rows
        return first[:, None, None] + (later_rows + np.arange(self.heads, dtype=np.int32)) * length


def select(values: Any, slots: tf.Tensor | None) -> Any:  # [T, ...] -> [K, ...]
    if values is None or slots is None:
        return values
    count = tf.shape(values)[0]
    return _gather(
        values, slots, lambda upstream: tf.math.unsorted_segment_sum(upstream, slots, count)
    )


def _permute(values: tf.Tensor, order: tf.Tensor, inverse: Callable[[], tf.Tensor]) -> tf.Tensor:
    """A gather whose gradient is a gather too. Only filler repeats, and its gradient is zero."""

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(upstream, [-1, *values.shape[1:]])
        return tf.gather(flat, tf.reshape(inverse(), [-1]))

    return _gather(values, order, gradient)


def _gather(values: tf.Tensor, indices: tf.Tensor, gradient: Callable[..., Any]) -> tf.Tensor:
    """TensorFlow's own gradient is sparse, which every layer would have to make dense again."""
    if not values.dtype.is_floating:
        return tf.gather(values, indices)
    return tf.custom_gradient(lambda values: (tf.gather(values, indices), gradient))(values)
