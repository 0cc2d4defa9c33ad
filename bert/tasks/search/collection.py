"""Queries, a corpus, and which of its documents are relevant to each query."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from bert.tasks.seen_texts import text_hashes

NONE = -1  # in place of a query's or a document's index


@dataclasses.dataclass(frozen=True, eq=False)
class SearchCorpus:
    """Relevance is to a group of documents: a class of texts, or else one document alone."""

    path: str
    texts: Sequence[str]
    ids: list[str] | None = None  # a BEIR folder's
    classes: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.texts)

    @functools.cached_property
    def groups(self) -> np.ndarray:
        return np.arange(len(self)) if self.classes is None else self.classes

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        return text_hashes(self.texts)


@dataclasses.dataclass(frozen=True, eq=False)
class Collection:
    path: str
    corpus: SearchCorpus
    texts: list[str]  # of the queries
    lines: list[int]
    grades: csr_array  # [queries, groups]; above 0 is relevant, and below 0 a known negative
    ids: list[str] | None = None

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: Iterable[int]) -> Self:
        """Some of the queries, with the whole corpus."""
        chosen = list(indices)

        def pick(column: list[Any] | None) -> Any:
            return column and [column[index] for index in chosen]

        texts, lines, ids = map(pick, (self.texts, self.lines, self.ids))
        return type(self)(self.path, self.corpus, texts, lines, self.grades[chosen], ids)

    @property
    def labels(self) -> list[str]:
        """What `hold_out` stratifies by."""
        classes = self.corpus.classes
        return [""] * len(self) if classes is None else list(map(str, classes[self.as_documents]))

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        return text_hashes(self.texts)

    @functools.cached_property
    def as_documents(self) -> np.ndarray:
        """For each query, the first document with the same text."""
        return first_places(self.hashes, self.corpus.hashes)

    @functools.cached_property
    def hidden(self) -> np.ndarray:
        """The document that each query must not find: itself, unless the data asks for that."""
        own = self.as_documents
        if self.corpus.classes is not None:
            return own
        return np.where(self.gains(np.arange(len(self)), own) > 0, NONE, own)

    def gains(self, queries: np.ndarray, documents: np.ndarray) -> np.ndarray:
        groups = np.where(documents == NONE, NONE, self.corpus.groups[documents])
        return np.maximum(cells(self.grades, queries, groups), 0)


def as_grades(judged: Mapping[tuple[int, int], float], queries: int, groups: int) -> csr_array:
    """A judgment of 0 or less is stored as -1, so that it stands apart from the unjudged."""
    values = np.array([grade if grade > 0 else -1 for grade in judged.values()], np.float32)
    return csr_array((values, tuple(np.array(list(judged)).T)), (queries, groups))


def cells(matrix: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`matrix[rows, columns]`, broadcast, with 0 where either is `NONE`."""
    rows, columns = np.broadcast_arrays(rows, columns)
    values, known = np.zeros(rows.shape, matrix.dtype), (rows != NONE) & (columns != NONE)
    if known.any():
        values[known] = matrix[rows[known], columns[known]]
    return values


def first_places(wanted: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each of `wanted` first occurs among `values`, or `NONE`."""
    distinct, firsts = np.unique(values, return_index=True)
    places = np.searchsorted(distinct, wanted) % len(distinct)
    return np.where(distinct[places] == wanted, firsts[places], NONE)
