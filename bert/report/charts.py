"""Lays out charts for the page to draw as SVG, since importing matplotlib takes a second."""

import collections
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bert.report.blocks import Axis, Chart, Line

_STRETCHES, _MOST_DOTS, _MOST_SCORES = 150, 1500, 6
_FROM_ZERO = {
    "examples_per_second": "Examples per second",
    "learning_rate": "Learning rate",
    "grad_norm": "Gradient norm",
}
_ENDINGS = {
    "_all_rows": " on all rows",
    "_before": " before training",
    "_retriever": " of the retriever",
    "_majority": " of the majority class",
    "_mean": " of the mean",
    "_tfidf": " of TF-IDF",
}


def read_series(lines: Iterable[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Each name in the lines of `metrics.jsonl`, with its finite (step, value) rows."""
    lists: dict[str, list[float]] = collections.defaultdict(list)
    for line in lines:
        for name, value in line.items():
            if isinstance(value, int | float) and math.isfinite(value):
                lists[name] += line["step"], value
    return {name: np.array(values, float).reshape(-1, 2) for name, values in lists.items()}


def curves(series: Mapping[str, np.ndarray], kept_step: int | None) -> list[Chart]:
    if "loss" not in series:
        return []

    def chart(title: str, names: Mapping[str, str], from_zero: bool = False) -> Chart:
        lines = {label: _thinned(series[name]) for label, name in names.items() if name in series}
        x = _Scale(np.array([0, last_step]), least_step=1)
        y = _Scale(np.concatenate([[0.0] * from_zero, *(line[:, 1] for line in lines.values())]))
        guide = None
        if kept_step and kept_step != last_step and not from_zero:
            guide = Line("kept model", [(x.place(kept_step), end) for end in (0, 1)])
        placed = [Line(label, _placed(line, x, y)) for label, line in lines.items()]
        return Chart(title, x.axis("step"), y.axis(""), placed, guide)

    last_step = series["loss"][-1, 0]
    scores = [
        name
        for name, rows in series.items()
        if name.startswith("eval_") and len(rows) > 1
        if not name.endswith(("loss", "questions", "threshold", "_low", "_high"))
    ]
    return [
        chart("Loss", {"training": "loss", "evaluation": "eval_loss"}),
        *(
            chart(f"Evaluation {spelt(name)}", {"evaluation": name})
            for name in scores[:_MOST_SCORES]
        ),
        *(chart(title, {"training": n}, True) for n, title in _FROM_ZERO.items() if n in series),
    ]


def scatter(truth: np.ndarray, predicted: np.ndarray) -> Chart:
    points = np.stack([truth, predicted], axis=1).astype(float)
    points = points[np.isfinite(points).all(axis=1)]
    scale, title = _Scale(points if len(points) else np.zeros(1)), "Predicted against true"
    if len(points) > _MOST_DOTS:
        title += f", for {_MOST_DOTS:,} random rows"
        points = np.random.default_rng(0).choice(points, _MOST_DOTS, replace=False)
    lines, guide = [Line("rows", _placed(points, scale, scale))], Line("exact", [(0, 0), (1, 1)])
    return Chart(title, scale.axis("true"), scale.axis("predicted"), lines, guide, is_scatter=True)


def reliability(stated: np.ndarray, observed: np.ndarray, shares: np.ndarray) -> Chart:
    """From bins of probabilities. A dot's area grows with its bin's share."""
    scale = _Scale(np.array([0, 1]))
    points = _placed(np.stack([stated, observed], axis=1), scale, scale)
    line = Line("bins", points, (2 + 8 * np.sqrt(shares / shares.max())).tolist())
    axes = scale.axis("stated probability"), scale.axis("share that is right")
    note = "Below the line, the model is surer than it should be. Large dots count more."
    return Chart("Calibration", *axes, [line], Line("calibrated", [(0, 0), (1, 1)]), True, note)


def coverage(sureness: np.ndarray, is_right: np.ndarray) -> Chart:
    """A point for each threshold, since equally sure rows are answered together."""
    _, places, counts = np.unique(-sureness, return_inverse=True, return_counts=True)
    answered, right = np.cumsum(counts), np.cumsum(np.bincount(places, is_right))
    points = _thinned(np.stack([answered / len(places), right / answered], axis=1))
    x, y = _Scale(np.array([0, 1])), _Scale(np.append(points[:, 1], [0.9, 1]))
    axes, line = (x.axis("share of rows answered"), y.axis("accuracy")), _placed(points, x, y)
    note = "The surest rows are answered first."
    return Chart("Accuracy against rows answered", *axes, [Line("answers", line)], note=note)


def spelt(metric: str) -> str:
    metric = metric.removeprefix("eval_")
    for ending, words in _ENDINGS.items():
        metric = metric.replace(ending, words)
    return metric.replace("_", " ")


def _thinned(rows: np.ndarray) -> np.ndarray:
    """The ends, and the lowest and highest of each stretch, so that no spike is lost."""
    kept = [0, len(rows) - 1]
    for part in np.array_split(np.arange(len(rows)), min(len(rows), _STRETCHES)):
        kept += part[rows[part, 1].argmin()], part[rows[part, 1].argmax()]
    return rows[np.unique(kept)]


class _Scale:
    """Covers the values, with at most seven ticks at multiples of 1, 2 or 5."""

    def __init__(self, values: np.ndarray, least_step: float = 0) -> None:
        low, high = float(values.min()), float(values.max())
        margin = 0 if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1
        low, high = low - margin, high + margin
        power = 10.0 ** math.floor(math.log10((high - low) / 6))
        step = next(n * power for n in (1, 2, 5, 10, 20) if n * power >= (high - low) / 6)
        step = max(step, least_step)
        self.ticks = step * np.arange(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)
        self.low, self.high = low, high

    def place(self, value: Any) -> Any:
        return (value - self.low) / (self.high - self.low)

    def axis(self, name: str) -> Axis:
        return Axis(name, [(self.place(tick), _short(tick)) for tick in self.ticks])


def _placed(rows: np.ndarray, x: _Scale, y: _Scale) -> list[tuple[float, float]]:
    return list(zip(x.place(rows[:, 0]).tolist(), y.place(rows[:, 1]).tolist(), strict=True))


def _short(value: float) -> str:
    for unit, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(value) >= unit:
            return f"{value / unit:g}{suffix}"
    if 0 < abs(value) < 1e-3:
        return np.format_float_scientific(float(f"{value:.6g}"), trim="-", exp_digits=1)
    return f"{value:g}"
