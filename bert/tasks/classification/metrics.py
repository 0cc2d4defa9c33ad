"""From a classifier's scores to named predictions and metrics. Sizes: N rows, C labels."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bert.checkpoints.head import Head
from bert.ragged import Flags, Ragged, blocks, decimals
from bert.tasks.classification.score_file import ScoreTable

# The first of each picks the best model.
DEFAULT_METRICS = {
    "single_label": ("accuracy", "macro_f1"),
    "multi_label": ("micro_f1", "macro_f1", "accuracy"),
    "regression": ("rmse", "pearson", "spearman"),
}


@dataclass(frozen=True)
class Classification:
    label: Any  # a name; a list of names for multi-label rows; a regression's number
    scores: dict[str, float]  # each label's probability; a regression's number as "score"

    @property
    def score(self) -> float:
        """The highest probability, or a regression's number."""
        return max(self.scores.values())


class Outcomes(NamedTuple):
    """For each label, the counts of true positives, false negatives and false positives."""

    found: np.ndarray
    missed: np.ndarray
    extra: np.ndarray


class Comparison(NamedTuple):
    """How the predictions compare with the true labels. No field takes N * C memory."""

    outcomes: Outcomes
    is_wrong: np.ndarray  # [N]
    confidence: np.ndarray  # [N]; the highest score; for multi-label rows, the largest error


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


def decide_all(head: Head, scores: ScoreTable) -> np.ndarray:
    """The one label or score of each row."""
    return np.concatenate([decide(head, scores[rows]) for rows in blocks(scores.shape)])


def compare(head: Head, truth: Any, scores: ScoreTable) -> Comparison:
    """Not for regression. `truth` is a `label_array`."""
    counts, is_wrong, confidence = np.zeros((3, len(head.labels)), int), [], []
    for rows in blocks(scores.shape):
        own, true = scores[rows], truth[rows]
        predicted = decide(head, own)
        counts += _outcomes(head, true, predicted)
        is_wrong.append((true != predicted).reshape(len(own), -1).any(axis=1))
        confidence.append((own if true.ndim == 1 else np.abs(own - true)).max(axis=1))
    return Comparison(Outcomes(*counts), np.concatenate(is_wrong), np.concatenate(confidence))


def _outcomes(head: Head, truth: np.ndarray, predicted: np.ndarray) -> Outcomes:
    is_right = truth == predicted
    if truth.ndim == 2:
        flags = predicted & is_right, truth > predicted, truth < predicted
        return Outcomes(*(each.sum(axis=0) for each in flags))
    indices = truth[is_right], truth[~is_right], predicted[~is_right]
    return Outcomes(*(np.bincount(each, minlength=len(head.labels)) for each in indices))


def measure_all(
    names: Sequence[str], head: Head, truth: Any, scores: ScoreTable
) -> dict[str, float]:
    if head.problem_type != "multi_label":
        predicted = decide_all(head, scores)
        return {name: measure(name, head, truth, predicted) for name in names}
    outcomes, is_wrong, _ = compare(head, truth, scores)
    measured = {
        "micro_f1": _f1(*map(np.sum, outcomes)),
        "macro_f1": _f1(*outcomes).mean(),
        "accuracy": np.mean(~is_wrong),  # of whole rows
    }
    return {name: float(measured[name]) for name in names}


def measure(name: str, head: Head, truth: np.ndarray, predicted: np.ndarray) -> float:
    """One metric of a single-label classifier or a regression."""
    if name == "accuracy":
        return float(np.mean(truth == predicted))
    if name == "rmse":
        return float(np.sqrt(np.mean(np.square(truth - predicted, dtype=float))))
    from scipy import stats
    from sklearn import metrics

    with warnings.catch_warnings(action="ignore"):  # about constant predictions, which score 0
        if name in ("pearson", "spearman"):
            correlate = stats.pearsonr if name == "pearson" else stats.spearmanr
            return float(np.nan_to_num(correlate(truth, predicted)[0])) if len(truth) > 1 else 0.0
        if name == "matthews":
            return float(metrics.matthews_corrcoef(truth, predicted))
        if name == "f1":
            return float(metrics.f1_score(truth, predicted, pos_label=head.labels.index("1")))
        return float(metrics.f1_score(truth, predicted, average=name.removesuffix("_f1")))


def class_scores(head: Head, truth: np.ndarray, predicted: np.ndarray) -> dict[str, dict[str, Any]]:
    return outcome_scores(head, _outcomes(head, truth, predicted))


def outcome_scores(head: Head, outcomes: Outcomes) -> dict[str, dict[str, Any]]:
    found, missed, extra = outcomes
    precision, recall = (found / np.maximum(found + wrong, 1) for wrong in (extra, missed))
    columns = precision, recall, _f1(*outcomes), found + missed
    return {
        label: {"precision": precision, "recall": recall, "f1": f1, "support": int(support)}
        for label, precision, recall, f1, support in zip(head.labels, *columns, strict=True)
    }


def _f1(found: Any, missed: Any, extra: Any) -> Any:
    return 2 * found / np.maximum(2 * found + missed + extra, 1)
