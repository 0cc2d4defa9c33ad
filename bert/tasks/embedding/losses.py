"""An embedder's training data. Its kind decides the loss, which spans all of a step's vectors."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Examples, Labels
from bert.tables.rows import Rows
from bert.tasks.embedding.network import Pooled, unit_vectors
from bert.tasks.embedding.settings import compares_by_cosine
from bert.tasks.embedding.sides import prompts_of
from bert.tasks.groups import grouped
from bert.tasks.search.collection import NONE
from bert.tasks.search.matches import Matches
from bert.text.sequences import Sequences

COSINE_SCALE = 20.0  # what most embedders were trained with
_LEFT_OUT = -1e9


@dataclasses.dataclass(frozen=True)
class _Texts:
    task: Pooled
    fingerprint: str
    mean_length: float
    length_deviation: float

    def _examples(
        self, texts: Sequence[str], prompts: Sequence[str], counts: list[int], labels: np.ndarray
    ) -> Examples:
        """Each of `counts` texts, with a row of labels for every text."""
        own = self.task.examples(texts, prompts, self.task.head.settings.train_length)
        target = Labels.at(own.targets["states"].positions, labels)
        return grouped(Sequences(own.ids, own.segments), np.array(counts, int), "states", target)

    def loss(self, vectors: tf.Tensor, *term: Any) -> tf.Tensor:
        """The mean over the whole vectors and their Matryoshka sizes."""
        sizes = None, *self.task.head.settings.matryoshka_dims
        return tf.add_n([self._loss(vectors[:, :size], *term) for size in sizes]) / len(sizes)

    def _loss(self, vectors: tf.Tensor, *term: Any) -> tf.Tensor:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Contrasts(_Texts):
    """Each match of a query must beat all of the step's documents that may count as its negatives.

    A text's labels are its index among the queries and among the documents, from 1. With classes,
    every text is both.
    """

    matches: Matches
    varies = True

    def __len__(self) -> int:
        return len(self.matches)

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        data, roles, counts = self.matches.collection, [], []
        for query, others in map(self.matches.draw, indices, keys):
            if self.matches.has_classes:
                roles += [(each, data.as_documents[each]) for each in (query, *others)]
            else:
                roles += [(query, NONE), *((NONE, each) for each in others)]
            counts.append(1 + len(others))
        texts = [data.corpus.texts[own] if q == NONE else data.texts[q] for q, own in roles]
        prompts = prompts_of(self.task.declared, data)
        labels = np.array(roles, np.int32).reshape(-1, 2) + 1
        return self._examples(texts, [prompts[int(q == NONE)] for q, _ in roles], counts, labels)

    def terms(self, labels: np.ndarray, most_scores: float) -> Iterator[tuple[np.ndarray, ...]]:
        queries, documents = labels.T - 1
        anchors = np.flatnonzero(queries != NONE).astype(np.int32)
        parts = int(len(anchors) * len(labels) / most_scores) + 1
        for rows in np.array_split(anchors, min(parts, len(anchors))):
            is_match, is_negative = self.matches.relations(queries[rows, None], documents)
            is_match[np.arange(len(rows)), rows] = False
            weights = is_match / is_match.sum(1, keepdims=True).clip(1) / len(anchors)
            yield rows, weights.astype(np.float32), is_negative

    def _loss(self, vectors: tf.Tensor, *term: Any) -> tf.Tensor:
        rows, weights, is_negative = term
        if compares_by_cosine(self.task.declared):
            vectors = unit_vectors(vectors) * COSINE_SCALE**0.5
        scores = tf.matmul(tf.gather(vectors, rows), vectors, transpose_b=True)
        rivals = tf.reduce_logsumexp(tf.where(is_negative, scores, _LEFT_OUT), 1, keepdims=True)
        return tf.reduce_sum(weights * tf.nn.softplus(rivals - scores))


@dataclasses.dataclass(frozen=True)
class ScoredPairs(_Texts):
    """CoSENT: each pair's cosine should be above those of the step's pairs with lower scores.

    The label of a pair's second text is the place of its score among the data's, from 1.
    """

    rows: Rows
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        rows = self.rows.take(indices)
        texts = [text for pair in zip(rows.first, rows.second or (), strict=True) for text in pair]
        labels = np.zeros(len(texts), np.int32)
        labels[1::2] = self.places[indices] + 1
        prompts = prompts_of(self.task.declared, rows) * len(rows)
        return self._examples(texts, prompts, [2] * len(rows), labels)

    def terms(self, labels: np.ndarray, most_scores: float) -> Iterator[tuple[np.ndarray, ...]]:
        """In the order of their scores, a running sum stands for all the pairs below one."""
        seconds = np.flatnonzero(labels)
        seconds = seconds[np.argsort(labels[seconds], kind="stable")]
        below = np.searchsorted(labels[seconds], labels[seconds])
        yield seconds.astype(np.int32), below.astype(np.int32)

    def _loss(self, vectors: tf.Tensor, *term: Any) -> tf.Tensor:
        (seconds, below), units = term, unit_vectors(vectors)
        cosines = tf.reduce_sum(tf.gather(units, seconds - 1) * tf.gather(units, seconds), 1)
        powers = tf.exp(COSINE_SCALE * cosines)
        lower = tf.gather(tf.cumsum(powers, exclusive=True), below)
        return tf.math.log1p(tf.reduce_sum(lower / powers))
