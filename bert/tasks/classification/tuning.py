"""Calibrates a classifier's logits, and chooses its thresholds. Sizes: N rows, C labels.

Few rows are held out, so each estimate has few parameters and leans on a default.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bert.checkpoints.head import Head
from bert.tasks.classification import metrics

# For accuracy, a calibrated model's likeliest answer is already the best.
_WITHOUT_THRESHOLDS = ("accuracy", "rmse", "mae", "pearson", "spearman")
_MOST_LOGITS = 1 << 22
_LEAST_ROWS_TO_COMPARE = 10
_POWERS = np.linspace(0, 1.25, 11)
_TRUST_IN_POOLED = 20  # as much as in this many of a label's own positives and predictions


class Judged(NamedTuple):
    logits: np.ndarray
    truth: np.ndarray


class Scaling(NamedTuple):
    scale: float = 1.0  # the inverse of a temperature
    shift: float = 0.0

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return logits * np.float32(self.scale) + np.float32(self.shift)


def enough_rows(rows: int, labels: int) -> np.ndarray:
    """The indices of as many as tuning needs, evenly spread."""
    return np.linspace(0, rows - 1, min(rows, _MOST_LOGITS // labels)).round().astype(int)


def probabilities(head: Head, logits: np.ndarray) -> np.ndarray:
    """Or a regression's scores."""
    if head.problem_type == "regression":
        return logits
    is_single = head.problem_type == "single_label"
    return special.softmax(logits, axis=1) if is_single else special.expit(logits)


def total_loss(head: Head, logits: np.ndarray, truth: np.ndarray) -> float:
    if head.problem_type == "regression":
        return float(np.square(logits[:, 0] - truth, dtype=float).sum())
    if head.problem_type == "single_label":
        own = logits[np.arange(len(truth)), truth]
        return float((special.logsumexp(logits, axis=1) - own).sum())
    return float((np.logaddexp(0, logits) - logits * truth).sum())


def calibrate(head: Head, logits: np.ndarray, truth: np.ndarray) -> Scaling:
    """The likeliest, given a weak prior that keeps it finite when no row is wrong.

    A shift would undo weights that were asked for, and means nothing among labels that compete.
    """
    from scipy.optimize import minimize

    if head.problem_type == "regression" or not len(logits):
        return Scaling()
    shifts = head.problem_type == "multi_label" and not head.settings.class_weights
    logits = logits.astype(float)

    def cost(point: np.ndarray) -> float:
        calibrated = logits * np.exp(point[0]) + point[1:].sum()
        return (total_loss(head, calibrated, truth) + point @ point / 2) / len(truth)

    point = minimize(cost, np.zeros(1 + shifts), bounds=[(-9, 9)] * (1 + shifts), tol=1e-7).x
    return Scaling(round(float(np.exp(point[0])), 4), round(float(point[1:].sum()), 4))


def uses_thresholds(head: Head) -> bool:
    """They would undo weights that were asked for."""
    settings = head.settings
    return settings.metric not in (None, *_WITHOUT_THRESHOLDS) and not settings.class_weights


def best_thresholds(
    head: Head, scores: np.ndarray, truth: np.ndarray, shares: np.ndarray
) -> list[float]:
    """For `head.settings.metric`. `shares` are those of the labels among the training rows."""
    if head.problem_type == "multi_label":
        thresholds = _for_each_label(scores, truth, head.settings.metric == "macro_f1")
    else:
        thresholds = _by_rarity(head, scores, truth, shares)
    return [float(f"{threshold:.4g}") for threshold in thresholds]


def _by_rarity(head: Head, scores: np.ndarray, truth: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each label's share to one power: 0 takes the likeliest label, and 1 evens the labels out."""

    def thresholds(power: float) -> np.ndarray:
        return shares**power / (shares**power).sum()

    def quality(power: float) -> float:
        own, name = head.with_settings(thresholds=list(thresholds(power))), head.settings.metric
        return metrics.measure_all([name], own, truth, scores)[name]

    qualities = np.array(list(map(quality, _POWERS)))
    is_near_best = qualities >= qualities.max() - 0.25 / np.sqrt(len(truth))  # within the noise
    return thresholds(_POWERS[is_near_best].mean())


def _for_each_label(scores: np.ndarray, truth: np.ndarray, apart: bool) -> np.ndarray:
    """Half of the best F1, which is the best threshold for calibrated scores (Lipton et al., 2014).

    The best F1 varies far less between samples than the threshold that reaches it.
    """
    pooled = _best_f1(scores.reshape(-1, 1), truth.reshape(-1, 1)).repeat(scores.shape[1])
    weight = 2 * truth.sum(0) * apart
    best = (weight * _best_f1(scores, truth) + _TRUST_IN_POOLED * pooled) / (
        weight + _TRUST_IN_POOLED
    )
    return np.where(best > 0, best / 2, 0.5)


def _best_f1(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:  # [C]
    found = np.take_along_axis(truth, np.argsort(-scores, axis=0), axis=0).cumsum(0, float)
    return (2 * found / (found[-1] + np.arange(1, len(found) + 1)[:, None])).max(0)


def probe_is_better(head: Head, probe: np.ndarray, tuned: np.ndarray, truth: np.ndarray) -> bool:
    """From the logits of each. On few rows a metric alone is too coarse, so the loss must agree."""
    if len(truth) < _LEAST_ROWS_TO_COMPARE or np.array_equal(probe, tuned):
        return False
    head = head.with_settings(thresholds=None)
    name, losses, values = head.settings.metric, [], []
    for logits in probe, tuned:
        calibrated = calibrate(head, logits, truth)(logits)
        losses.append(total_loss(head, calibrated, truth))
        scores, own = probabilities(head, calibrated), head
        if head.problem_type == "multi_label" and uses_thresholds(head):
            own = head.with_settings(thresholds=best_thresholds(head, scores, truth, truth.mean(0)))
        values.append(metrics.measure_all([name], own, truth, scores)[name])
    sign = -1 if name in metrics.LOWER_IS_BETTER else 1
    return bool(losses[0] < losses[1] and sign * values[0] > sign * values[1])
