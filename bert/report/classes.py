"""What a classifier gets wrong. Sizes: N rows, C labels. Nothing here is quadratic in C."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert.checkpoints.head import Head
from bert.report.blocks import Block, Cards, Cell, Matrix, Share, Table
from bert.report.charts import scatter
from bert.tasks.classification.metrics import class_scores, decide, label_array
from bert.tasks.classification.rows import Rows

MISTAKES = "Most confident mistakes"
_FEW_LABELS, _MOST_LABELS = 12, 100


def classifier_findings(head: Head, rows: Rows, scores: np.ndarray) -> list[Block]:
    """`scores` are [N, C]."""
    truth, predicted = label_array(head, rows.labels, len(rows)), decide(head, scores)
    if head.problem_type == "regression":
        return _regression(rows, truth, predicted)
    by_class = score_table(class_scores(head, truth, predicted), "Class", "Rows")
    if head.problem_type == "multi_label":
        return _multi_label(head.labels, rows, truth > 0, predicted, scores, by_class)

    def mistakes() -> Iterator[dict[str, Cell]]:
        for row in _highest(scores.max(axis=1), truth != predicted):
            wanted, given = (
                _scored(head.labels, scores[row], [n[row]]) for n in (truth, predicted)
            )
            yield _example(rows, row, {"True": wanted, "Predicted": given})

    pairs = collections.Counter(zip(truth.tolist(), predicted.tolist(), strict=True))
    return [
        *confusion(head.labels, pairs, "rows"),
        by_class,
        Cards(MISTAKES, mistakes(), rows.path),
    ]


def score_table(by_class: Mapping[str, Mapping[str, Any]], called: str, things: str) -> Table:
    """A class that is neither true nor predicted anywhere has no score to speak of, so is last."""
    ordered = sorted(by_class.items(), key=lambda item: (not item[1]["support"], item[1]["f1"]))
    rows: list[dict[str, Cell]] = [
        {
            called: label,
            **{name.capitalize(): Share(own[name]) for name in ("precision", "recall", "f1")},
            things: own["support"],
        }
        for label, own in ordered
    ]
    return Table(f"Scores by {called.lower()}", rows, "The lowest F1 comes first.")


def confusion(
    labels: Sequence[str], pairs: Mapping[tuple[int, int], int], things: str, remark: str = ""
) -> list[Block]:
    """From counts by (true, predicted). Of many labels, the most confused come first, in pairs."""
    wrong = sorted((pair for pair in pairs if pair[0] != pair[1]), key=lambda p: (-pairs[p], p))
    order = list(range(len(labels)))
    note = f"Counts of {things}: true on the left, predicted on top. {remark}".strip()
    if len(labels) > _FEW_LABELS:
        order = list(dict.fromkeys([*(label for pair in wrong for label in pair), *order]))
        order = order[:_MOST_LABELS]
        part = f" {len(order)} of the {len(labels):,} are shown." * (len(order) < len(labels))
        note += f" The most confused labels come first; scroll for the others.{part}"
    places = {label: place for place, label in enumerate(order)}
    counts, totals = np.zeros((len(order), len(order)), int), np.zeros(len(labels), int)
    for (true, predicted), count in pairs.items():
        totals[true] += count
        if true in places and predicted in places:
            counts[places[true], places[predicted]] = count
    shares = counts / np.maximum(totals[order], 1)[:, None]
    matrix = Matrix("Confusion matrix", [labels[label] for label in order], counts, shares, note)
    if len(labels) <= _FEW_LABELS:
        return [matrix]
    rows: list[dict[str, Cell]] = [
        {"True": labels[true], "Predicted": labels[given], things.capitalize(): pairs[true, given]}
        for true, given in wrong
    ]
    return [matrix, Table("Most common confusions", rows)]


def _multi_label(
    labels: Sequence[str],
    rows: Rows,
    truth: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray,
    by_class: Table,
) -> list[Block]:
    """Labels don't compete, so each has a confusion matrix of its own, here as one row."""

    def mistakes() -> Iterator[dict[str, Cell]]:
        for row in _highest(np.abs(scores - truth).max(axis=1), (truth != predicted).any(axis=1)):
            names = {
                outcome: _scored(labels, scores[row], np.flatnonzero(flags[row]).tolist())
                for outcome, flags in outcomes.items()
            }
            yield _example(rows, row, {outcome: text for outcome, text in names.items() if text})

    outcomes = {"Found": truth & predicted, "Missed": truth > predicted, "Extra": truth < predicted}
    counts = {outcome: flags.sum(axis=0) for outcome, flags in outcomes.items()}
    counts["Absent"] = len(rows) - sum(counts.values())
    table: list[dict[str, Cell]] = [
        {"Class": labels[index], **{outcome: own[index] for outcome, own in counts.items()}}
        for index in np.argsort(-counts["Missed"] - counts["Extra"], kind="stable")
    ]
    note = "Counts of rows. Extra: predicted, but not true. Absent: neither."
    by_outcome = Table("Confusion by class", table, note)
    return [by_outcome, by_class, Cards(MISTAKES, mistakes(), rows.path)]


def _regression(rows: Rows, truth: np.ndarray, predicted: np.ndarray) -> list[Block]:
    errors = np.abs(predicted - truth)
    largest = (
        _example(rows, row, {"True": truth[row], "Predicted": predicted[row]})
        for row in _highest(errors, errors > 0)
    )
    quantiles: list[dict[str, Cell]] = [
        {"Rows": f"{share:.0%}", "Off by at most": np.quantile(errors, share, method="higher")}
        for share in (0.25, 0.5, 0.75, 0.9, 0.99, 1)
    ]
    blocks = scatter(truth, predicted), Table("Size of the errors", quantiles)
    return [*blocks, Cards("Largest errors", largest, rows.path)]


def _highest(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    chosen = np.flatnonzero(among)
    return chosen[np.argsort(-values[chosen], kind="stable")]


def _scored(labels: Sequence[str], scores: np.ndarray, indices: Sequence[int]) -> str:
    return ", ".join(f"{labels[index]} ({scores[index]:.1%})" for index in indices)


def _example(rows: Rows, row: int, verdict: Mapping[str, Cell]) -> dict[str, Cell]:
    second = {"Second text": rows.second[row]} if rows.second and rows.second[row] else {}
    return {f"Line {rows.lines[row]}": rows.first[row], **second, **verdict}
