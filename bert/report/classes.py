"""Scores and confusions by class. Nothing here is quadratic in the number of classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert.report.blocks import Cell, Listing, Matrix, Panel, Share

MISTAKES = "Most confident mistakes"
_FEW_LABELS, _MOST_LABELS = 12, 100


def score_table(by_class: Mapping[str, Mapping[str, Any]], called: str, things: str) -> Listing:
    """A class that is never true has no score, and is last."""

    def shown(own: Mapping[str, Any], name: str) -> Cell:
        return Share(own[name]) if own["support"] else ["–"]

    ordered = sorted(by_class.items(), key=lambda item: item[1]["f1"] if item[1]["support"] else 2)
    rows: list[dict[str, Cell]] = [
        {
            called: label,
            **{name.capitalize(): shown(own, name) for name in ("precision", "recall", "f1")},
            things: own["support"],
        }
        for label, own in ordered
    ]
    return Listing(f"Scores by {called.lower()}", rows, "The lowest F1 comes first.")


def confusion(
    labels: Sequence[str], pairs: Mapping[tuple[int, int], int], things: str, remark: str = ""
) -> list[Panel]:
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
    return [matrix, Listing("Most common confusions", rows)]
