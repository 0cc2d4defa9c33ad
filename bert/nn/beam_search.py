"""Beam search over a batch, as one loop in the graph.

A hypothesis that ends takes its place in the beam with it, so a beam of 1 is greedy decoding and a
wide one is exhaustive. A sentence leaves the batch once nothing in its beam can still win.

Sizes: S sentences still in the batch, H hypotheses of each, V words.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

# (last ids [S, H], position, own cache, source cache) -> log-probabilities [S * H, V], own cache
NextWords = Callable[[tf.Tensor, tf.Tensor, Any, Any], tuple[tf.Tensor, Any]]


class Found(NamedTuple):
    ids: tf.Tensor  # [sentences, longest limit]; filled up with the end id
    scores: tf.Tensor  # [sentences]; log-probability / length ** length_penalty


class _Beams(NamedTuple):
    sentences: tf.Tensor  # [S]; their places in the batch
    room: tf.Tensor  # [S]; places in the beam that no finished hypothesis has taken
    ids: tf.Tensor  # [S, H, tokens so far], after the start id
    totals: tf.Tensor  # [S, H]; log-probabilities, and -inf for an empty place
    own: Any  # tensors of [S * H, ...]
    source: Any  # tensors of [S, ...]


def beam_search(
    next_words: NextWords,
    own: Any,
    source: Any,
    limits: tf.Tensor,  # [sentences]; the most tokens of each, the end id included
    *,
    start_id: int,
    end_id: int,
    beam_size: int,
    length_penalty: float,
) -> Found:
    """`own` and `source` are nests of tensors with a row for each sentence."""
    count, longest = tf.size(limits), tf.reduce_max(limits)

    def penalized(totals: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        return totals / tf.cast(length, tf.float32) ** length_penalty

    def step(beams: _Beams, found: Found) -> tuple[_Beams, Found]:
        sentences, length = beams.sentences, tf.shape(beams.ids)[2]
        log_probs, own = next_words(beams.ids[:, :, -1], length - 1, beams.own, beams.source)
        totals, parents, words = _best_extensions(beams.totals, log_probs, beam_size)
        totals = tf.where(tf.range(tf.shape(totals)[1]) < beams.room[:, None], totals, -np.inf)
        ids = tf.concat([tf.gather(beams.ids, parents, batch_dims=1), words[..., None]], axis=2)

        limit = tf.gather(limits, sentences)
        ends = (totals > -np.inf) & ((words == end_id) | (length >= limit[:, None]))
        scores = tf.where(ends, penalized(totals, length), -np.inf)
        winners = tf.gather(ids[:, :, 1:], tf.argmax(scores, 1), batch_dims=1)
        winners = tf.pad(winners, [[0, 0], [0, longest - length]], constant_values=end_id)
        found = _keep_better(found, sentences, Found(winners, tf.reduce_max(scores, 1)))

        totals = tf.where(ends, -np.inf, totals)
        room = beams.room - tf.reduce_sum(tf.cast(ends, tf.int32), 1)
        can_win = penalized(tf.reduce_max(totals, 1), limit) > tf.gather(found.scores, sentences)
        stay = tf.cast(tf.where(can_win)[:, 0], tf.int32)
        rows = stay[:, None] * tf.shape(beams.totals)[1] + tf.gather(parents, stay)
        source = tf.cond(
            tf.reduce_all(can_win), lambda: beams.source, lambda: _take(beams.source, stay)
        )
        staying = _take([sentences, room, ids, totals], stay)
        return _Beams._make([*staying, _take(own, tf.reshape(rows, [-1])), source]), found

    beams = _Beams(
        tf.range(count),
        tf.fill([count], beam_size),
        tf.fill([count, 1, 1], start_id),
        tf.zeros([count, 1]),
        own,
        source,
    )
    found = Found(tf.fill([count, longest], end_id), tf.fill([count], -np.inf))
    _, found = tf.while_loop(
        lambda beams, _: tf.size(beams.sentences) > 0,
        step,
        (beams, found),
        tf.nest.map_structure(_free_shape, (beams, found)),
        parallel_iterations=1,
    )
    return found


def _best_extensions(
    totals: tf.Tensor, log_probs: tf.Tensor, beam_size: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """For each sentence, best first: the new total, the hypothesis extended, and the word."""
    each = min(beam_size, log_probs.shape[-1])
    gains, words = _top_k(log_probs, each)  # so that no sum runs over the vocabulary
    by_sentence = [tf.shape(totals)[0], -1]
    candidates = tf.reshape(tf.reshape(totals, [-1, 1]) + gains, by_sentence)
    totals, chosen = tf.math.top_k(candidates, tf.minimum(beam_size, tf.shape(candidates)[1]))
    return totals, chosen // each, tf.gather(tf.reshape(words, by_sentence), chosen, batch_dims=1)


def _top_k(values: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The best lie in the k stretches with the best maxima, which are far quicker to find."""
    count = values.shape[-1]
    size = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
    stretches = tf.reshape(values, [-1, count // size, size])
    _, chosen = tf.math.top_k(tf.reduce_max(stretches, -1), min(k, count // size))
    candidates = tf.reshape(
        tf.gather(stretches, chosen, batch_dims=1), [-1, chosen.shape[1] * size]
    )
    best, places = tf.math.top_k(candidates, k)
    return best, tf.gather(chosen, places // size, batch_dims=1) * size + places % size


def _keep_better(found: Found, sentences: tf.Tensor, new: Found) -> Found:
    better = tf.where(new.scores > tf.gather(found.scores, sentences))[:, 0]
    places = tf.gather(sentences, better)[:, None]
    return tf.nest.map_structure(
        lambda old, new: tf.tensor_scatter_nd_update(old, places, new), found, _take(new, better)
    )


def _take(nest: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), nest)


def _free_shape(tensor: tf.Tensor) -> tf.TensorShape:
    """Any size may change from step to step, apart from the heads and their depth in a cache."""
    if tensor.shape.rank == 4:
        return tf.TensorShape([None, tensor.shape[1], None, tensor.shape[3]])
    return tf.TensorShape([None] * tensor.shape.rank)
