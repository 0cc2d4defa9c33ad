"""What training knows of a collection: its matches, and what may count as a negative."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from bert.errors import UserError, counted
from bert.tasks.search.collection import NONE, Collection, cells, first_places
from bert.tasks.seen_texts import text_hashes

logger = logging.getLogger(__name__)

_MOST_GIVEN_NEGATIVES = 7


class Matches:
    """A training example for each query and document that match. Texts that repeat count as one."""

    def __init__(self, collection: Collection, held: Any, asked: int | None, least: int) -> None:
        """`held` is the queries that are held out, if any are.

        Each example has the `asked` number of negatives, or else as many as are given, or `least`.
        """
        self.collection, corpus = collection, collection.corpus
        self.has_classes = corpus.classes is not None
        self._twins = first_places(corpus.hashes, corpus.hashes)
        self._groups = corpus.groups if self.has_classes else self._twins
        self._as_queries = first_places(corpus.hashes, collection.hashes)
        self._firsts = first_places(collection.hashes, collection.hashes)
        judged = collection.grades.tocoo()
        groups = judged.col if self.has_classes else self._twins[judged.col]
        pairs = np.stack([self._firsts[judged.row], groups], 1)
        self.pairs = self._with_text(np.unique(pairs[judged.data > 0], axis=0))
        self._withheld = np.zeros(len(corpus), bool)
        if held and not self.has_classes:
            self._keep_apart(held)
        if not len(self.pairs):
            raise UserError(f"{collection.path}: no query to train on has a relevant document.")
        self._relevant = _marks(self.pairs, judged.shape)
        self._members = self._relevant.T.tocsr()
        given = pairs[judged.data < 0]
        self._given = _marks(given[self.relations(*given.T)[1]], judged.shape)
        counts = np.diff(self._given.indptr)[self.pairs[:, 0]]
        usual = int(np.clip(np.median(counts), least, _MOST_GIVEN_NEGATIVES))
        self.negatives = 0 if self.has_classes else usual if asked is None else asked
        self.wanting = np.unique(self.pairs[counts < self.negatives, 0])  # queries to mine for
        self.mined = np.zeros((0, 0), np.int32)  # a row for each of those, filled up with `NONE`

    def __len__(self) -> int:
        return len(self.pairs)

    def relations(self, queries: np.ndarray, documents: np.ndarray) -> tuple[np.ndarray, ...]:
        """Whether each document matches its query, and whether it may count as a negative.

        It may not if it is the query's own text, or if the two match the other way round.
        """
        own = self.collection.as_documents[queries]
        own_groups = np.where(own == NONE, NONE, self._groups[own])
        is_match = cells(self._relevant, self._firsts[queries], self._groups[documents])
        is_reverse = cells(self._relevant, self._as_queries[documents], own_groups)
        is_real = documents != NONE
        is_negative = ~(is_match | is_reverse | (own == self._twins[documents]))
        return is_match & is_real, is_negative & is_real

    def check_negatives(self, batch_size: int) -> None:
        """`batch_size` counts the examples whose documents are each other's negatives."""
        path, sizes = self.collection.path, np.diff(self._relevant.indptr)[self.pairs[:, 0]]
        groups = self._groups if self.negatives else self.pairs[:, 1]
        if sizes.min() == len(np.unique(groups)):
            raise UserError(
                f"{path}: every document matches every query, so a batch has no negatives. Add "
                "rows with other documents or classes."
            )
        if min(batch_size, len(self)) == 1 and not self.negatives:
            raise UserError("A batch of one example has no negatives. Raise --train_batch_size.")

    def keep_mined(self, candidates: np.ndarray) -> None:
        """Those that may count as negatives, of a row of documents for each `wanting` query."""
        is_negative = self.relations(self.wanting[:, None], candidates)[1]
        is_negative &= ~self._withheld[self._twins[candidates]]
        self.mined = np.where(is_negative, self._twins[candidates], NONE).astype(np.int32)

    def draw(self, index: int, key: int) -> tuple[int, list[int]]:
        """The example's query, and its documents: the match, and then the negatives.

        For classes, the match is another query of the class, if it has one.
        """
        (query, group), random = self.pairs[index], np.random.default_rng(key)
        if self.has_classes:
            members = _row(self._members, group)
            other = random.integers(max(len(members) - 1, 1))
            return query, [members[-1] if members[other] == query else members[other]]
        negatives = random.permutation(_row(self._given, query)).tolist()
        if len(negatives) < self.negatives:
            mined = self.mined[np.searchsorted(self.wanting, query)]
            negatives += random.permutation(mined[mined != NONE]).tolist()
        return query, [group, *list(dict.fromkeys(negatives))[: self.negatives]]

    def lowest(self, scores: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """For each `wanting` query, the least of `scores(queries, documents)` among its matches."""
        pairs = self.pairs[np.isin(self.pairs[:, 0], self.wanting)]
        rows, documents = np.searchsorted(self.wanting, pairs[:, 0]), pairs[:, 1]
        least = np.full(len(self.wanting), np.inf, np.float32)
        np.minimum.at(least, rows, scores(rows, documents))
        return least

    def _keep_apart(self, held: Collection) -> None:
        """Training must neither teach a held-out match backwards, nor that it is always wrong."""
        queries, documents = self.pairs.T
        as_held = first_places(held.corpus.hashes[documents], held.hashes)
        self.pairs = self.pairs[held.gains(as_held, self.collection.as_documents[queries]) == 0]
        self._withheld[self._twins[held.grades.indices[held.grades.data > 0]]] = True
        self._withheld[self.pairs[:, 1]] = False

    def _with_text(self, pairs: np.ndarray) -> np.ndarray:
        """Published collections call some empty documents relevant."""
        corpus = self.collection.corpus
        is_empty = corpus.hashes[pairs[:, 1]] == text_hashes([""])
        if is_empty.any():
            logger.warning(
                f"{self.collection.path}: leaving out {counted(is_empty.sum(), 'judgment')} whose "
                "document's text is empty."
            )
        return pairs[~is_empty]


def _marks(pairs: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape)


def _row(matrix: csr_array, index: int) -> np.ndarray:
    return matrix.indices[matrix.indptr[index] : matrix.indptr[index + 1]]
