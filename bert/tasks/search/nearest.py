"""Exact search, a block of scores at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bert.errors import UserError
from bert.ragged import blocks
from bert.tasks.search.collection import NONE

Scorer = Callable[[slice, slice], np.ndarray]  # some queries by some documents
_QUERIES_AT_ONCE, _DOCUMENTS_AT_ONCE = 256, 4096


@dataclass(frozen=True)
class Hit:
    index: int  # among the documents that were given
    score: float


class Rankings(NamedTuple):
    """Each query's documents, best first. Where there are too few, the rest are `NONE`."""

    documents: np.ndarray  # [queries, depth]
    scores: np.ndarray

    def best(self, count: int) -> "Rankings":
        """Of equal scores, the earlier document comes first."""
        order = np.lexsort((self.documents, -self.scores))[:, :count]
        documents, scores = (np.take_along_axis(each, order, 1) for each in self)
        return Rankings(np.where(scores == -np.inf, NONE, documents), scores)


class Similarity:
    """Cosines or dot products, without a copy of the documents' vectors."""

    def __init__(self, queries: np.ndarray, documents: np.ndarray, is_cosine: bool) -> None:
        self.queries = queries * _scales(queries, is_cosine)[:, None]
        self.documents, self.scales = documents, _scales(documents, is_cosine)

    def __call__(self, rows: slice, columns: slice) -> np.ndarray:
        return self.queries[rows] @ self.documents[columns].T * self.scales[columns]

    def of_pairs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        parts = blocks((len(rows), self.queries.shape[1]))
        dots = [np.vecdot(self.queries[rows[p]], self.documents[columns[p]]) for p in parts]
        return np.concatenate(dots) * self.scales[columns]

    def means(self) -> np.ndarray:
        """Each query's mean score over the documents."""
        return self.queries @ (self.scales @ self.documents) / len(self.documents)


def _scales(vectors: np.ndarray, is_cosine: bool) -> np.ndarray:
    if not is_cosine:
        return np.ones(len(vectors), np.float32)
    return 1 / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-12)


def check_top_k(top_k: object) -> None:
    if not isinstance(top_k, int | np.integer) or top_k < 1:
        raise UserError(f"top_k={top_k!r}: give a whole number from 1.")


def nearest(
    scorer: Scorer, queries: int, documents: int, depth: int, hidden: np.ndarray | None = None
) -> Rankings:
    """`hidden` has a document for each query to pass over, or `NONE`."""
    shape = queries, min(depth, documents)
    found = Rankings(np.full(shape, NONE), np.full(shape, -np.inf, np.float32))
    for first in range(0, queries, _QUERIES_AT_ONCE):
        rows = slice(first, first + _QUERIES_AT_ONCE)
        for start in range(0, documents, _DOCUMENTS_AT_ONCE):
            scores = scorer(rows, slice(start, start + _DOCUMENTS_AT_ONCE))
            if hidden is not None:
                places = hidden[rows] - start
                inside = np.flatnonzero((places >= 0) & (places < scores.shape[1]))
                scores[inside, places[inside]] = -np.inf
            kept = _highest(scores, min(depth, scores.shape[1]))
            new = kept + start, np.take_along_axis(scores, kept, 1)
            both = (np.hstack([old[rows], own]) for old, own in zip(found, new, strict=True))
            found.documents[rows], found.scores[rows] = Rankings(*both).best(shape[1])
    return found


def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Each row's columns, in any order. A tie for the last place goes to the earlier column."""
    kept = np.argpartition(scores, -count)[:, -count:]
    least = np.take_along_axis(scores, kept[:, :1], 1)
    for row in np.flatnonzero(np.count_nonzero(scores >= least, 1) > count):
        kept[row] = np.argsort(-scores[row], kind="stable")[:count]
    return kept
