"""Relative positions: what the distance from a query to a key adds to their score.

A sequence lies in neighbouring cells, so two tokens are as far apart as their cells are, in every
row. Q queries and K keys have Q + K - 1 distances, which are listed from the key farthest behind
its query to the one farthest ahead. One more follows, so that `_band` needs no padding.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from bert.batch import LONG_ROW, Tokens
from bert.config import BertConfig
from bert.nn.layers import Layer, Norm, Style, read
from bert.nn.stand_ins import replaceable


class Relative(NamedTuple):
    """One layer's terms: MPNet's bias, or DeBERTa's query and key for each distance."""

    bias: Any = None  # [N, Q, K]
    query: Any = None  # [N, Q + K, D]
    key: Any = None

    def part(self, queries: slice, keys: slice, sizes: tuple[int, int]) -> "Relative":
        """For these slices of the Q queries and the K keys."""
        if self.key is None:
            return self if self.bias is None else Relative(self.bias[:, queries, keys])
        own, seen = range(sizes[0])[queries], range(sizes[1])[keys]
        kept = slice(sizes[0] + seen.start - own.stop, sizes[0] + seen.stop - own.start)
        return Relative(None, self.query[:, kept], self.key[:, kept])

    def scores(self, query: tf.Tensor, key: tf.Tensor, queries: Any, keys: Any) -> tf.Tensor:
        """Each query times its distance's key, plus the reverse. -> [R, N, Q, K]

        Given Q and K, a graph of any size works out its shapes once, and not in each layer.
        """
        if (key.shape[-2] or 0) > LONG_ROW:  # or each key would meet all the distances of the row
            tiles = []
            for start in range(0, keys, LONG_ROW):
                seen = slice(start, min(start + LONG_ROW, keys))
                part = self.part(slice(None), seen, (queries, keys))
                tiles.append(part.scores(query, key[:, :, seen], queries, seen.stop - start))
            return tf.concat(tiles, -1)
        of_queries = tf.matmul(query, self.key, transpose_b=True)
        of_keys = tf.matmul(key, tf.reverse(self.query, [1]), transpose_b=True)
        by_key = _band(of_keys, keys, keys, queries)
        return _band(of_queries, queries, queries - 1, keys) + tf.transpose(by_key, [0, 1, 3, 2])


class Distances(Layer):
    """The table that all layers share. Its family says which row each distance reads."""

    def __init__(self, config: BertConfig, style: Style) -> None:
        super().__init__()
        kind, rows = str(config.family.distances), config.family.distance_rows(config)
        width = config.num_attention_heads if kind == "bias" else config.hidden_size
        self.table = self.matrix(kind, (max(rows) + 1, width), style)  # a "bias" does not decay
        self.norm = None if kind == "bias" else Norm(width, style)
        with tf.init_scope():
            self.rows = tf.constant(rows)

    def of_row(self, tokens: Tokens, precision: str) -> dict[str, tf.Tensor]:
        """Once for all layers, and only for the distances that fit in this batch's rows."""
        length, farthest = row_length(tokens.grid), len(self.rows) // 2
        distances = tf.clip_by_value(tf.range(1 - length, length + 1), -farthest, farthest)
        rows = tf.gather(self.rows, distances + farthest)
        if self.norm:
            return self.vectors(rows, precision)
        values = tf.transpose(tf.gather(read(self.table), rows))
        return {"bias": _band(tf.tile(values[:, None], [1, length, 1]), length, length - 1, length)}

    @replaceable
    def vectors(self, rows: tf.Tensor, precision: str) -> dict[str, tf.Tensor]:
        assert self.norm
        return {"distances": tf.cast(self.norm(tf.gather(read(self.table), rows)), precision)}


def _band(values: tf.Tensor, rows: Any, first: Any, count: Any) -> tf.Tensor:
    """[..., N, rows, rows + count] -> [..., N, rows, count]. Row i starts at column `first - i`.

    Reading the same memory with rows that are one shorter shifts each of them by one.
    """
    outer, columns = [size or -1 for size in values.shape[:-2]], rows + count
    flat = tf.slice(
        tf.reshape(values, [-1, rows * columns]), [0, first], [-1, rows * (columns - 1)]
    )
    band = tf.slice(tf.reshape(flat, [-1, columns - 1]), [0, 0], [-1, count])
    return tf.reshape(band, [*outer, rows, count])


def row_length(grid: tf.Tensor) -> Any:
    """L of [R, L], as a number where it is known."""
    return grid.shape[1] or tf.shape(grid)[1]
