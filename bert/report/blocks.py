"""The parts of a report, as plain data. All their strings are text: the page escapes each one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MARGIN, _MOST_MARKS = 120, 8  # an excerpt's characters on each side, and its marks


class Share(NamedTuple):
    """From 0 to 1. A table draws it as a bar."""

    value: float


class Estimate(NamedTuple):
    """A score, with its interval under it."""

    value: float
    interval: str


class Mark(NamedTuple):
    text: str
    is_right: bool
    label: str = ""


Cell = str | int | float | Share | Estimate | list[str | Mark]


@dataclass(frozen=True)
class Listing:
    """Short values. The first row's keys name the columns, and the page says what it leaves out."""

    title: str
    rows: Sequence[Mapping[str, Cell]]
    note: str | Sequence[str] = ""  # a paragraph or several


@dataclass(frozen=True)
class Cards:
    """Long values, such as examples. The page reads only as many rows as it shows."""

    title: str
    rows: Iterable[Mapping[str, Cell]]
    note: str = ""


@dataclass(frozen=True)
class Matrix:
    title: str
    labels: Sequence[str]
    counts: np.ndarray  # [true, predicted]
    shares: np.ndarray  # of each true label's total
    note: str = ""


class Axis(NamedTuple):
    name: str
    ticks: list[tuple[float, str]]  # each one's place and text


class Line(NamedTuple):
    name: str
    points: list[tuple[float, float]]
    radii: Sequence[float] = ()  # of the points' dots, where they differ


@dataclass(frozen=True)
class Chart:
    """Places run from 0 to 1 along each axis."""

    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    guide: Line | None = None  # dashed
    is_scatter: bool = False
    note: str = ""


Panel = Listing | Cards | Matrix | Chart


def excerpt(text: str, marks: Iterable[tuple[int, int, bool, str]], focus: int) -> list[str | Mark]:
    """Text around the (start, end, is right, label) nearest `focus`. Overlaps are skipped."""
    near = sorted(marks, key=lambda mark: abs(mark[0] - focus))[:_MOST_MARKS]
    pieces: list[str | Mark] = []
    done = 0
    for start, end, is_right, label in sorted(near):
        if start >= done:
            before = _shortened(text[done:start], _MARGIN if pieces else 0, _MARGIN)
            pieces += before, Mark(text[start:end], is_right, label)
            done = end
    return [*pieces, _shortened(text[done:], _MARGIN if pieces else 3 * _MARGIN, 0)]


def _shortened(text: str, head: int, tail: int) -> str:
    return text if len(text) <= head + tail else f"{text[:head]} … {text[len(text) - tail :]}"
