"""What a classifier gets wrong. Sizes: N rows, C labels. Nothing here is quadratic in C."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from bert.checkpoints.head import Head
from bert.report.blocks import Cards, Cell, Listing, Panel
from bert.report.charts import scatter
from bert.report.classes import MISTAKES, confusion, score_table
from bert.tables.rows import Rows
from bert.tasks.classification import metrics
from bert.tasks.classification.score_file import ScoreTable


def classifier_findings(head: Head, rows: Rows, scores: ScoreTable) -> list[Panel]:
    """`scores` are [N, C]."""
    truth = metrics.label_array(head, rows.labels, len(rows))
    if head.problem_type == "regression":
        return _regression(rows, truth, metrics.decide_all(head, scores))
    outcomes, is_wrong, confidence = metrics.compare(head, truth, scores)
    if head.problem_type == "multi_label":
        confused = [_outcome_table(head.labels, outcomes, len(rows))]
    else:
        pairs = zip(truth.tolist(), metrics.decide_all(head, scores).tolist(), strict=True)
        confused = confusion(head.labels, collections.Counter(pairs), "rows")
    mistakes = (
        _example(rows, row, _verdict(head, truth[row : row + 1], scores[row : row + 1]))
        for row in _highest(confidence, is_wrong)
    )
    by_class = score_table(metrics.outcome_scores(head, outcomes), "Class", "Rows")
    return [*confused, by_class, Cards(MISTAKES, mistakes, rows.path)]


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
        for row in _highest(errors, errors > 0)
    )
    quantiles: list[dict[str, Cell]] = [
        {"Rows": f"{share:.0%}", "Off by at most": np.quantile(errors, share, method="higher")}
        for share in (0.25, 0.5, 0.75, 0.9, 0.99, 1)
    ]
    blocks = scatter(truth, predicted), Listing("Size of the errors", quantiles)
    return [*blocks, Cards("Largest errors", largest, rows.path)]


def _highest(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    chosen = np.flatnonzero(among)
    return chosen[np.argsort(-values[chosen], kind="stable")]


def _example(rows: Rows, row: int, verdict: Mapping[str, Cell]) -> dict[str, Cell]:
    second = {"Second text": rows.second[row]} if rows.second and rows.second[row] else {}
    return {f"Line {rows.lines[row]}": rows.first[row], **second, **verdict}
