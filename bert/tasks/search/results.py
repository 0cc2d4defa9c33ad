"""How a model did on a split: trec_eval's measures of its rankings, or its order of pairs."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.stats import rankdata

from bert.ragged import decimals
from bert.report.blocks import Cards, Cell, Mark, Share
from bert.tables.rows import Rows
from bert.tasks.intervals import jackknife_variance, ratio_interval, share_interval
from bert.tasks.search.collection import NONE, Collection
from bert.tasks.search.nearest import Rankings

_CUTOFF, _SHOWN, _JACKKNIFE_PARTS = 10, 3, 20
_DISCOUNTS = 1 / np.log2(np.arange(_CUTOFF) + 2)


@dataclasses.dataclass(frozen=True)
class Ranked:
    data: Collection
    found: Rankings
    depth: int
    others: Mapping[str, Rankings] = dataclasses.field(default_factory=dict)  # by a metric's ending

    goal = "ndcg_at_10"

    def metrics(self, chosen: np.ndarray) -> dict[str, float]:
        """Of the queries at these indices."""
        each = self._by_query(self.found)
        for ending, found in self.others.items():
            each[self.goal + ending] = self._by_query(found)[self.goal]
        means = {name: float(values[chosen].mean()) for name, values in each.items()}
        return means | ratio_interval(each[self.goal][chosen]).named(self.goal)

    def worst(self, chosen: np.ndarray) -> Cards:
        scores = self._by_query(self.found)[self.goal]
        order = chosen[np.argsort(scores[chosen], kind="stable")]
        cards = (self._card(query, scores[query]) for query in order if scores[query] < 1 - 1e-9)
        return Cards("The worst queries", cards, "What came back first, and what should have.")

    def records(self) -> Iterator[dict[str, Any]]:
        """For each query of a BEIR folder, the score of each document that it found, by id."""
        ids = self.data.corpus.ids or []
        for query, documents, scores in zip(self.data.ids or (), *self.found, strict=False):
            names = [ids[document] for document in documents if document != NONE]
            yield {"query": query, "documents": dict(zip(names, decimals(scores), strict=False))}

    def _by_query(self, found: Rankings) -> dict[str, np.ndarray]:
        """A query without a relevant document scores 0, as in trec_eval."""
        gains = self.data.gains(np.arange(len(self.data))[:, None], found.documents)
        ideal, counts = self._ideal
        top = gains[:, :_CUTOFF]
        ranks = np.arange(1, top.shape[1] + 1)
        return {
            self.goal: top @ _DISCOUNTS[: len(ranks)] / np.where(counts, ideal, 1),
            "mrr_at_10": ((top > 0) / ranks).max(1),
            **{
                f"recall_at_{k}": np.count_nonzero(gains[:, :k], 1) / np.maximum(counts, 1)
                for k in sorted({1, _CUTOFF, self.depth})
            },
        }

    @functools.cached_property
    def _ideal(self) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best possible DCG, and how many documents are relevant to it."""
        data, groups = self.data, self.data.corpus.groups
        sizes = np.bincount(groups, minlength=data.grades.shape[1])
        own_groups = np.where(data.hidden == NONE, NONE, groups[data.hidden])
        judged, ideal, counts = data.grades, np.zeros(len(data)), np.zeros(len(data), int)
        for query, (start, end) in enumerate(zip(judged.indptr, judged.indptr[1:], strict=False)):
            own, grades = judged.indices[start:end], judged.data[start:end]
            numbers = (sizes[own] - (own == own_groups[query])) * (grades > 0)
            best = np.sort(np.repeat(grades, np.minimum(numbers, _CUTOFF)))[::-1][:_CUTOFF]
            ideal[query], counts[query] = best @ _DISCOUNTS[: len(best)], numbers.sum()
        return ideal, counts

    def _card(self, query: int, score: float) -> dict[str, Cell]:
        data, texts = self.data, self.data.corpus.texts
        found = [document for document in self.found.documents[query] if document != NONE]
        card: dict[str, Cell] = {"Query": data.texts[query], "nDCG@10": Share(score)}
        is_right = data.gains(np.array(query), np.array(found, int)) > 0
        for rank, document in enumerate(found[:_SHOWN]):
            card[f"Rank {rank + 1}"] = [Mark(texts[document], bool(is_right[rank]))]
        judged = data.grades[[query]]
        relevant = np.flatnonzero(np.isin(data.corpus.groups, judged.indices[judged.data > 0]))
        missed = np.setdiff1d(relevant, [data.hidden[query], *found[:_SHOWN]])
        for number, document in enumerate(missed[:_SHOWN], 1):
            place = f"rank {found.index(document) + 1}" if document in found else "not found"
            card[f"Relevant {number} ({place})"] = texts[document]
        return card


@dataclasses.dataclass(frozen=True)
class Compared:
    data: Rows
    cosines: np.ndarray
    others: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    goal = "spearman"

    def metrics(self, chosen: np.ndarray) -> dict[str, float]:
        truth, cosines = np.array(self.data.labels)[chosen], self.cosines[chosen]
        score, parts = _spearman(truth, cosines), np.arange(len(chosen)) % _JACKKNIFE_PARTS
        others = [_spearman(truth[parts != n], cosines[parts != n]) for n in np.unique(parts)]
        interval = share_interval((score + 1) / 2, jackknife_variance(others) / 4, len(chosen))
        return {
            self.goal: score,
            "pearson": _pearson(truth, cosines),
            **{self.goal + end: _spearman(truth, own[chosen]) for end, own in self.others.items()},
            **interval.scaled(-1, 1).named(self.goal),
        }

    def worst(self, chosen: np.ndarray) -> Cards:
        rows, truth = self.data, np.array(self.data.labels)
        gaps = np.abs(rankdata(truth[chosen]) - rankdata(self.cosines[chosen]))
        cards: Iterator[dict[str, Cell]] = (
            {
                "Line": rows.lines[row],
                "Text": rows.first[row],
                "Second text": (rows.second or [])[row],
                "Score": float(truth[row]),
                "Cosine": float(self.cosines[row]),
            }
            for row in chosen[np.argsort(-gaps, kind="stable")]
        )
        return Cards("The worst pairs", cards, "Those furthest from their place in the order.")


def _spearman(first: np.ndarray, second: np.ndarray) -> float:
    return _pearson(rankdata(first), rankdata(second))


def _pearson(first: np.ndarray, second: np.ndarray) -> float:
    """0 where either doesn't vary."""
    varies = len(first) and np.ptp(first) and np.ptp(second)
    return float(np.corrcoef(first, second)[0, 1]) if varies else 0.0
