"""From windows' logits to each question's best answers, cut from its context by their offsets.

The search is exact. Pairing the few best starts with the few best ends can miss the best span, or
find none, so each start is ranked by the score of its best span.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bert.ragged import Ragged, ranges
from bert.tasks.answering.windows import Windows
from bert.text.sequences import has_most_context
from bert.text.words import graphemes

NO_SPAN_ODDS = 1e6  # finite, so that it is valid JSON


class ScoredSpan(NamedTuple):
    text: str  # context[start:end]; empty for no answer
    probability: float  # among its question's candidates
    start_logit: float
    end_logit: float
    start: int
    end: int


class Prediction(NamedTuple):
    answer: ScoredSpan
    candidates: list[ScoredSpan]  # best first
    null_odds: float  # the score of no answer, less that of the best span

    @property
    def best_span(self) -> str:
        """What the answer would be if the model never abstained."""
        return next((candidate.text for candidate in self.candidates if candidate.text), "")


@dataclass(frozen=True)
class Rules:
    n_best_size: int = 20
    max_answer_length: int = 30  # in tokens
    null_threshold: float | None = None  # None never abstains


def decode(windows: Windows, logits: Ragged, rules: Rules) -> Iterator[Prediction]:
    """`windows` holds all of its questions' windows, and `logits` is [tokens, 2] for each."""
    questions, firsts, row = np.unique(windows.question, return_index=True, return_inverse=True)
    at_cls = logits.values[logits.bounds[:-1]]
    nulls = at_cls[np.lexsort((at_cls.sum(1), row))[firsts]]  # the lowest of a question's windows
    spans = _best_spans(windows, row, logits, rules)
    for question, null, own in zip(questions, nulls.tolist(), spans, strict=True):
        context = windows.contexts[question]
        yield _prediction(context, _whole_characters(context, own), null, rules)


def _best_spans(windows: Windows, row: np.ndarray, logits: Ragged, rules: Rules) -> Ragged:
    """Each question's top spans, best first, as (start logit, end logit, start, end)."""
    lengths, count = windows.lengths, row[-1] + 1
    offsets = windows.part_of(windows.offsets).values
    values = logits.slices(np.arange(len(row)), windows.context_position, lengths).values
    is_visible = offsets[:, 0] < offsets[:, 1]  # some tokenizers have tokens for whitespace
    is_trusted = has_most_context(row, windows.starts, lengths).values
    starts = np.where(is_visible & is_trusted, values[:, 0], -np.inf)
    ends = np.where(is_visible, values[:, 1], -np.inf)
    owner = np.repeat(row, lengths)
    reach = np.minimum(np.repeat(lengths, lengths) - ranges(0, lengths), rules.max_answer_length)

    best_end = ends.copy()
    for step in range(1, reach.max(initial=0)):
        np.maximum(best_end[:-step], ends[step:], out=best_end[:-step], where=reach[:-step] > step)
    best = starts + best_end
    wanted = 2 * rules.n_best_size  # with spares, since spans of the same text count once
    first = _top(best, owner, count, wanted).values

    first, last = np.repeat(first, reach[first]), ranges(first, reach[first])
    chosen = _top(starts[first] + ends[last], owner[first], count, wanted)
    first, last = first[chosen.values], last[chosen.values]
    columns = starts[first], ends[last], offsets[first, 0], offsets[last, 1]
    return chosen.with_values(np.stack(columns, axis=1))


def _top(scores: np.ndarray, owner: np.ndarray, owners: int, most: int) -> Ragged:
    """The indices of each owner's highest finite scores, best first."""
    finite = np.flatnonzero(np.isfinite(scores))
    order = finite[np.lexsort((-scores[finite], owner[finite]))]
    ranked = Ragged.from_lengths(order, np.bincount(owner[finite], minlength=owners))
    return ranked.slices(np.arange(owners), 0, np.minimum(ranked.lengths, most))


def _whole_characters(context: str, spans: np.ndarray) -> np.ndarray:
    """Widens spans to grapheme clusters, since a tokenizer may drop an accent or split it off."""
    if context.isascii():
        return spans
    bounds = np.cumsum([0, *map(len, graphemes(context))])
    starts = bounds[np.searchsorted(bounds, spans[:, 2], side="right") - 1]
    return np.c_[spans[:, :2], starts, bounds[np.searchsorted(bounds, spans[:, 3])]]


def _prediction(context: str, spans: np.ndarray, null: list[float], rules: Rules) -> Prediction:
    by_text: dict[str, tuple[float, float, int, int]] = {}
    for start_logit, end_logit, start, end in spans.tolist():
        if len(by_text) < rules.n_best_size:
            start, end = int(start), int(end)
            by_text.setdefault(context[start:end], (start_logit, end_logit, start, end))
    best = next(iter(by_text), "")
    odds = sum(null) - sum(by_text[best][:2]) if best else NO_SPAN_ODDS
    if rules.null_threshold is not None or not best:
        by_text[""] = null[0], null[1], 0, 0

    scores = {text: span[0] + span[1] for text, span in by_text.items()}
    highest = max(scores.values())
    total = sum(math.exp(score - highest) for score in scores.values())
    answers = {
        text: ScoredSpan(text, math.exp(scores[text] - highest) / total, *by_text[text])
        for text in sorted(scores, key=scores.__getitem__, reverse=True)
    }
    abstains = rules.null_threshold is not None and odds > rules.null_threshold
    return Prediction(answers["" if abstains else best], list(answers.values()), odds)
