"""What a classifier gets wrong. Sizes: N rows, C labels. Nothing here is quadratic in C."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert.checkpoints.head import Head
from bert.ragged import blocks
from bert.report.blocks import Cards, Cell, Listing, Panel, Share
from bert.report.charts import coverage, reliability, scatter
from bert.report.classes import MISTAKES, confusion, score_table
from bert.tables.rows import Rows
from bert.tasks.classification import metrics
from bert.tasks.classification.score_file import ScoreTable

_THRESHOLDS = 0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99


def classifier_findings(head: Head, rows: Rows, scores: ScoreTable) -> list[Panel]:
    """`scores` are [N, C]."""
    truth = metrics.label_array(head, rows.labels, len(rows))
    predicted = metrics.decide_all(head, scores)
    if head.problem_type == "regression":
        return _regression(rows, truth, predicted)
    compared = metrics.Comparison(head, truth, predicted)
    outcomes, is_wrong = compared.outcomes, compared.is_wrong
    if head.problem_type == "multi_label":
        confused = [_outcome_table(head.labels, outcomes, len(rows))]
    else:
        pairs = zip(truth.tolist(), predicted.tolist(), strict=True)
        confused = confusion(head.labels, collections.Counter(pairs), "rows")
    sureness = least_probabilities(predicted, scores)
    boldness = -least_probabilities(truth, scores) if len(truth.shape) == 2 else sureness
    mistakes = (
        _example(rows, row, _verdict(head, truth[row : row + 1], scores[row : row + 1]))
        for row in highest(boldness, is_wrong)
    )
    _, stated, observed = calibration = metrics.calibration(head, truth, scores)
    return [
        *confused,
        score_table(metrics.outcome_scores(head, outcomes), "Class", "Rows"),
        reliability(stated, observed, calibration.shares),
        coverage(sureness, ~is_wrong),
        _threshold_table(head, sureness, ~is_wrong),
        Cards(MISTAKES, mistakes, rows.path),
    ]


def least_probabilities(labels: Any, scores: ScoreTable) -> np.ndarray:
    """That of each row's label. Of multi-label rows, that of the least likely yes or no."""

    def of(own: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if own.ndim == 2:
            return np.where(own, scores, 1 - scores).min(axis=1)
        return scores[np.arange(len(own)), own]

    return np.concatenate([of(labels[rows], scores[rows]) for rows in blocks(scores.shape)])


def _threshold_table(head: Head, sureness: np.ndarray, is_right: np.ndarray) -> Panel:
    table: dict[float, dict[str, Cell]] = {}  # by the share answered, so that no row repeats
    for threshold in _THRESHOLDS:
        if (answered := sureness >= threshold).any():
            share, accuracy = Share(answered.mean()), Share(is_right[answered].mean())
            row: dict[str, Cell] = {"Threshold": f"{threshold:g}", "Rows": int(answered.sum())}
            table.setdefault(share.value, row | {"Answered": share, "Accuracy": accuracy})
    sure = "each label's yes or no" if head.problem_type == "multi_label" else "its label"
    note = f"A row is answered if the probability of {sure} is at least the threshold."
    return Listing("Answering only when sure", list(table.values()), note)


def _verdict(head: Head, truth: np.ndarray, scores: np.ndarray) -> dict[str, Cell]:
    """For arrays of one row."""
    predicted = metrics.decide(head, scores)
    indices = {"True": truth, "Predicted": predicted}
    if head.problem_type == "multi_label":
        flags = {
            "Found": truth * predicted,
            "Missed": truth > predicted,
            "Extra": truth < predicted,
        }
        indices = {outcome: np.flatnonzero(own) for outcome, own in flags.items() if own.any()}
    return {
        name: ", ".join(f"{head.labels[index]} ({scores[0, index]:.1%})" for index in own)
        for name, own in indices.items()
    }


def _outcome_table(labels: Sequence[str], outcomes: metrics.Outcomes, rows: int) -> Panel:
    """Labels don't compete, so each has a confusion matrix of its own, here as one row."""
    counts = {outcome.capitalize(): own for outcome, own in outcomes._asdict().items()}
    counts["Absent"] = rows - sum(outcomes)
    table: list[dict[str, Cell]] = [
        {"Class": labels[index], **{outcome: own[index] for outcome, own in counts.items()}}
        for index in np.argsort(-counts["Missed"] - counts["Extra"], kind="stable")
    ]
    note = "Counts of rows. Extra: predicted, but not true. Absent: neither."
    return Listing("Confusion by class", table, note)


def _regression(rows: Rows, truth: np.ndarray, predicted: np.ndarray) -> list[Panel]:
    errors = np.abs(predicted - truth)
    largest = (
        _example(rows, row, {"True": truth[row], "Predicted": predicted[row]})
        for row in highest(errors, errors > 0)
    )
    quantiles: list[dict[str, Cell]] = [
        {"Rows": f"{share:.0%}", "Off by at most": np.quantile(errors, share, method="higher")}
        for share in (0.25, 0.5, 0.75, 0.9, 0.99, 1)
    ]
    panels = scatter(truth, predicted), Listing("Size of the errors", quantiles)
    return [*panels, Cards("Largest errors", largest, rows.path)]


def highest(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    chosen = np.flatnonzero(among)
    return chosen[np.argsort(-values[chosen], kind="stable")]


def _example(rows: Rows, row: int, verdict: Mapping[str, Cell]) -> dict[str, Cell]:
    second = {"Second text": rows.second[row]} if rows.second and rows.second[row] else {}
    return {f"Line {rows.lines[row]}": rows.first[row], **second, **verdict}
