"""From a classifier's scores to named predictions and metrics. Sizes: N rows, C labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bert.checkpoints.head import Head
from bert.errors import UserError, listed
from bert.ragged import Flags, Ragged, blocks, decimals
from bert.tables.rows import to_number
from bert.tasks import intervals
from bert.tasks.classification.score_file import ScoreTable

# The first of each picks the best model.
DEFAULT_METRICS = {
    "single_label": ("accuracy", "macro_f1"),
    "multi_label": ("micro_f1", "macro_f1", "accuracy"),
    "regression": ("rmse", "pearson", "spearman"),
}
# What --metric may name. Not "ece": a model that ignores the text can be perfectly calibrated.
METRICS = {
    "single_label": ("accuracy", "macro_f1", "balanced_accuracy", "matthews", "mae"),
    "multi_label": ("micro_f1", "macro_f1", "accuracy"),
    "regression": ("rmse", "mae", "pearson", "spearman"),
}
LOWER_IS_BETTER = frozenset({"rmse", "mae", "ece", "loss"})

_ON_A_SCALE = "rmse", "mae", "pearson", "spearman"
_BINS = 15
_ORDERED_LABELS = range(3, 12)  # more numbers than 0 to 10 are most likely ids


@dataclass(frozen=True)
class Classification:
    label: Any  # a name; a list of names for multi-label rows; a regression's number
    scores: dict[str, float]  # each label's probability; a regression's number as "score"

    @property
    def score(self) -> float:
        """The probability of `label`, or a regression's number.

        Of several labels it is the highest, and with none, that of the likeliest.
        """
        given = self.label if isinstance(self.label, list) else [self.label]
        own = [self.scores[name] for name in given if name in self.scores]
        return max(own or self.scores.values())


class Outcomes(NamedTuple):
    """For each label, the counts of true positives, false negatives and false positives."""

    found: np.ndarray
    missed: np.ndarray
    extra: np.ndarray


class Calibration(NamedTuple):
    """For each bin of probability that is not empty."""

    shares: np.ndarray  # of all the probabilities
    stated: np.ndarray  # their mean
    observed: np.ndarray  # how often the label was right

    @property
    def error(self) -> float:
        return float(self.shares @ np.abs(self.stated - self.observed))


def label_array(head: Head, labels: Sequence[Any] | None, rows: int) -> Any:
    """Indices [N], `Flags` [N, C] or scores [N]. Without labels, zeros."""
    index = {name: number for number, name in enumerate(head.labels)}
    if head.problem_type == "regression":
        return np.array(labels or [0] * rows, np.float32)
    if head.problem_type == "single_label":
        return np.array([index[name] for name in labels] if labels else [0] * rows, np.int32)
    columns = [[index[name] for name in names] for names in labels or [()] * rows]
    return Flags(Ragged.from_rows(columns), len(index))


def decide(head: Head, scores: np.ndarray) -> np.ndarray:
    """Predictions in the form of `label_array`, from scores [N, C].

    A row gets every label that is above its threshold, or the one that is most times as high.
    """
    if head.problem_type == "regression":
        return scores[:, 0]
    ratios = scores / np.float32(getattr(head.settings, "thresholds", None) or 0.5)
    return ratios.argmax(axis=1) if head.problem_type == "single_label" else ratios > 1


def named_predictions(head: Head, scores: np.ndarray) -> list[Any]:
    decided = decide(head, scores)
    if head.problem_type == "regression":
        return list(decided)
    if head.problem_type == "single_label":
        return [head.labels[index] for index in decided]
    return [[head.labels[index] for index in np.flatnonzero(flags)] for flags in decided]


def classifications(head: Head, scores: np.ndarray) -> list[Classification]:
    labels = named_predictions(head, scores)
    if head.problem_type == "regression":
        labels = decimals(labels)
    return [
        Classification(label, dict(zip(head.labels, row, strict=True)))
        for label, row in zip(labels, decimals(scores), strict=True)
    ]


@dataclass(frozen=True)
class _Decisions:
    """Multi-label predictions, made for one slice of rows at a time since they take N * C bytes."""

    head: Head
    scores: ScoreTable

    def __getitem__(self, rows: slice) -> np.ndarray:
        return decide(self.head, self.scores[rows])


def decide_all(head: Head, scores: ScoreTable) -> Any:
    """Predictions that read as a `label_array` does."""
    decisions = _Decisions(head, scores)
    if head.problem_type == "multi_label":
        return decisions
    return np.concatenate([decisions[rows] for rows in blocks(scores.shape)])


def label_values(head: Head) -> np.ndarray | None:
    """Each label's number, if they may be the steps of a scale: `4`, `4 stars` or `★★★★☆`."""
    names, called = head.labels, getattr(head.settings, "class_names", ())
    if called and all(name.isdecimal() and int(name) < len(called) for name in names):
        names = tuple(called[int(name)] for name in names)
    values = [
        sum(map(name.count, "★⭐*")) or to_number(re.sub(r"(?<=\d)(?![.,]?\d).*", "", name))
        for name in names
    ]
    is_scale = None not in values and len(set(values)) == len(values) in _ORDERED_LABELS
    return np.array(values, float) if is_scale and head.problem_type == "single_label" else None


def check_metric(head: Head, name: str) -> None:
    """That --metric suits the labels."""
    allowed = METRICS[str(head.problem_type)]
    if head.problem_type == "single_label" and label_values(head) is None:
        allowed = tuple(each for each in allowed if each != "mae")
    if name not in allowed:
        raise UserError(
            f"--metric={name} doesn't suit the labels ({listed(head.labels)}). "
            f"Give one of {listed(allowed)}."
        )


class Comparison:
    """Predictions against the truth, both as `label_array`s. Nothing takes N * C memory.

    The rows are dealt into `parts` at random, and an interval leaves out each part in turn.
    """

    def __init__(self, head: Head, truth: Any, predicted: Any, parts: int = 1) -> None:
        self.head, self.truth, self.predicted = head, truth, predicted
        size = truth.shape[0]
        self.parts = min(parts, size)
        self._part_of = np.random.default_rng(0).permutation(size) % self.parts
        self._by_part = np.zeros((self.parts, 3, len(head.labels)), int)
        self._by_row = np.zeros((3, size), int)
        for rows in blocks(truth.shape) if head.problem_type != "regression" else ():
            for outcome, (row, label) in enumerate(_places(truth[rows], predicted[rows])):
                np.add.at(self._by_part[:, outcome], (self._part_of[rows][row], label), 1)
                np.add.at(self._by_row[outcome, rows], row, 1)
        self._total = self._by_part.sum(axis=0)
        self.outcomes = Outcomes(*self._total)
        self.is_wrong = self._by_row[1] + self._by_row[2] > 0

    def score(self, name: str, without: int | None = None) -> float:
        """Of all rows, or of those outside one part."""
        if name == "accuracy":  # of whole rows
            return float(np.mean(~self.is_wrong[self._part_of != without]))
        if name in _ON_A_SCALE:
            return _scale_score(name, *self._numbers()[:, self._part_of != without])
        counts = self._total if without is None else self._total - self._by_part[without]
        if name == "matthews":
            return _matthews(Outcomes(*counts))
        parts, wholes = self._ratios(name, Outcomes(*counts))
        return float(np.mean(parts / np.maximum(wholes, 1))) if len(parts) else 0.0

    def interval(self, name: str) -> intervals.Interval:
        """It needs two parts or more."""
        found, missed, extra = self._by_row
        if name == "accuracy":
            return intervals.ratio_interval(~self.is_wrong)
        if name == "micro_f1":
            return intervals.ratio_interval(2 * found, 2 * found + missed + extra)
        score, size = self.score(name), float(len(found))
        variance = intervals.jackknife_variance([self.score(name, n) for n in range(self.parts)])
        low, high = (-1.0 if name in ("matthews", "pearson", "spearman") else 0.0), 1.0
        if name in ("rmse", "mae"):
            if score and self.head.problem_type == "regression":
                return intervals.error_interval(score, variance, self.parts)
            high = float(np.ptp(self._numbers())) or 1.0
        elif name not in _ON_A_SCALE:
            # In a mean over the labels, the rarest decide how much is known.
            wholes = np.maximum(self._ratios(name, self.outcomes)[1], 1)
            size = len(wholes) ** 2 / np.sum(1 / wholes) if len(wholes) else 1.0
            if name.endswith("f1"):  # where a row counts twice: as true, and as predicted
                least, most = intervals.share_interval(score, variance, size, per_row=2)
                # On a row or two, a label's F1 comes out too low, in simulations by about this.
                shortfall = score * (1 - score) * len(wholes) / size / 2
                return intervals.Interval(least, min(most + shortfall, 1.0))
        share, variance = (score - low) / (high - low), variance / (high - low) ** 2
        return intervals.share_interval(share, variance, size).scaled(low, high)

    def _numbers(self) -> np.ndarray:
        """True and predicted, [2, N]."""
        both, values = np.stack([self.truth, self.predicted]), label_values(self.head)
        return both.astype(float) if values is None else values[both]

    def _ratios(self, name: str, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        """The parts and wholes whose mean ratio is the metric. A label with no row has none."""
        found, missed, extra = outcomes
        terms = np.stack([2 * found, 2 * found + missed + extra])
        if name == "micro_f1":
            terms = terms.sum(axis=1, keepdims=True)
        elif name == "f1":
            terms = terms[:, [self.head.labels.index("1")]]
        else:
            terms = terms if name == "macro_f1" else np.stack([found, found + missed])
            terms = terms[:, found + missed > 0]
        return terms[0], terms[1]


def compare(head: Head, truth: Any, scores: ScoreTable) -> Comparison:
    return Comparison(head, truth, decide_all(head, scores))


def _places(truth: np.ndarray, predicted: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """The rows and labels of each of the `Outcomes`."""
    if truth.ndim == 2:
        flags = np.logical_and(truth, predicted), truth > predicted, truth < predicted
        return [np.divmod(np.flatnonzero(each), truth.shape[1]) for each in flags]
    right, wrong = np.flatnonzero(truth == predicted), np.flatnonzero(truth != predicted)
    return [(right, truth[right]), (wrong, truth[wrong]), (wrong, predicted[wrong])]


def _matthews(outcomes: Outcomes) -> float:
    found, missed, extra = np.array(outcomes, float)
    true, given = found + missed, found + extra
    rows = true.sum()
    spread = (rows**2 - true @ true) * (rows**2 - given @ given)
    return float((rows * found.sum() - true @ given) / np.sqrt(spread)) if spread else 0.0


def _scale_score(name: str, truth: np.ndarray, predicted: np.ndarray) -> float:
    if name == "rmse":
        return float(np.sqrt(np.mean(np.square(truth - predicted))))
    if name == "mae":
        return float(np.mean(np.abs(truth - predicted)))
    if not (np.ptp(truth) and np.ptp(predicted)):
        return 0.0
    if name == "spearman":
        truth, predicted = _ranks(truth), _ranks(predicted)
    return float(np.nan_to_num(np.corrcoef(truth, predicted)[0, 1]))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[places]


def calibration(head: Head, truth: Any, scores: ScoreTable) -> Calibration:
    """Of the label that each row is given, or of every label of multi-label rows."""
    sums = np.zeros((3, _BINS))
    for rows in blocks(scores.shape):
        stated, is_right = scores[rows], truth[rows]
        if head.problem_type == "single_label":
            given = decide(head, stated)
            stated, is_right = stated[np.arange(len(given)), given], given == is_right
        stated, is_right = np.nan_to_num(stated.ravel()), is_right.ravel()
        bins = np.clip(np.ceil(stated * _BINS).astype(int) - 1, 0, _BINS - 1)
        sums += [np.bincount(bins, each, _BINS) for each in (None, stated, is_right)]
    counts, stated, observed = sums[:, sums[0] > 0]
    return Calibration(counts / counts.sum(), stated / counts, observed / counts)


def measure_all(
    names: Sequence[str], head: Head, truth: Any, scores: ScoreTable
) -> dict[str, float]:
    compared = compare(head, truth, scores)
    return {
        name: calibration(head, truth, scores).error if name == "ece" else compared.score(name)
        for name in names
    }


def measure(name: str, head: Head, truth: Any, predicted: Any) -> float:
    """One metric of predictions in the form of `label_array`."""
    return Comparison(head, truth, predicted).score(name)


def class_scores(head: Head, truth: Any, predicted: Any) -> dict[str, dict[str, Any]]:
    return outcome_scores(head, Comparison(head, truth, predicted).outcomes)


def outcome_scores(head: Head, outcomes: Outcomes) -> dict[str, dict[str, Any]]:
    """A label with no row has None for each score."""
    found, missed, extra = outcomes
    wrong = {"precision": extra, "recall": missed, "f1": (missed + extra) / 2}
    columns = {name: found / np.maximum(found + own, 0.5) for name, own in wrong.items()}
    return {
        label: {name: own[index] if support else None for name, own in columns.items()}
        | {"support": int(support)}
        for index, (label, support) in enumerate(zip(head.labels, found + missed, strict=True))
    }
