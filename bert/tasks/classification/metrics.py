"""From a classifier's scores to named predictions and metrics. Sizes: N rows, C labels."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bert.checkpoints.head import Head
from bert.ragged import decimals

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


def label_array(head: Head, labels: Sequence[Any] | None, rows: int) -> np.ndarray:
    """Indices [N], flags [N, C] or scores [N]. Without labels, zeros."""
    index = {name: number for number, name in enumerate(head.labels)}
    if head.problem_type == "regression":
        return np.array(labels or [0] * rows, np.float32)
    if head.problem_type == "single_label":
        return np.array([index[name] for name in labels] if labels else [0] * rows, np.int32)
    flags = np.zeros((rows, len(index)), np.float32)
    for row, names in enumerate(labels or ()):
        flags[row, [index[name] for name in names]] = 1
    return flags


def decide(head: Head, scores: np.ndarray) -> np.ndarray:
    """Predictions in the form of `label_array`, from scores [N, C]."""
    if head.problem_type == "regression":
        return scores[:, 0]
    return scores.argmax(axis=1) if head.problem_type == "single_label" else scores > 0.5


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


def measure(name: str, head: Head, truth: np.ndarray, predicted: np.ndarray) -> float:
    if name == "accuracy":  # of whole rows, if they have several labels
        return float((truth == predicted).reshape(len(truth), -1).all(axis=1).mean())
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
    from sklearn.metrics import precision_recall_fscore_support

    columns = precision_recall_fscore_support(
        truth, predicted, labels=range(len(head.labels)), zero_division=0
    )
    return {
        label: {"precision": precision, "recall": recall, "f1": f1, "support": int(support)}
        for label, precision, recall, f1, support in zip(head.labels, *columns, strict=True)
    }
