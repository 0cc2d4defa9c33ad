"""A classifier's examples, column by column, whichever file they came from."""

import dataclasses
import logging
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

from bert.errors import UserError, listed, quoted
from bert.files.display import NUMBER
from bert.tasks.holding_out import classes_of

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Rows:
    path: str
    lines: list[int]
    first: list[str]
    second: list[str] | None = None
    labels: list[Any] | None = None  # strings, tuples of strings (multi-label) or floats

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def texts(self) -> list[str]:
        """One for each row, to tell duplicates by."""
        return [
            " \0 ".join(pair) for pair in zip(self.first, self.second or (), strict=False)
        ] or self.first

    def take(self, indices: Iterable[int]) -> Self:
        chosen = list(indices)

        def pick(column: list[Any] | None) -> Any:
            return None if column is None else [column[index] for index in chosen]

        return type(self)(self.path, *map(pick, (self.lines, self.first, self.second, self.labels)))

    def label_names(self) -> list[str]:
        """The classes that occur: numbers by value, then the others by their characters."""
        names = {name for label in self.labels or () for name in classes_of(label)}
        numbers = {name: value for name in names if (value := to_number(name)) is not None}
        return sorted(names, key=lambda name: (numbers.get(name, math.inf), name))

    def check_texts(self) -> None:
        """Empty texts are reported and kept, so that every row gets its prediction."""
        for texts in filter(None, (self.first, self.second)):
            if empty := texts.count(""):
                place = f"{self.path}, line {self.lines[texts.index('')]}"
                if empty == len(texts) > 1:
                    raise UserError(f"{place}: the text is empty, here and in every other row.")
                logger.warning("%s: the text is empty (rows like it: %d, all kept).", place, empty)

    def check_labels(self, known: Sequence[str], called: str = "the training labels") -> None:
        allowed = set(known)
        for line, label in zip(self.lines, self.labels or (), strict=False):
            for name in classes_of(label):
                if name not in allowed:
                    raise UserError(
                        f"{self.path}, line {line}: label {quoted(name)} is not among {called}"
                        f" ({listed(known)})."
                    )

    def warn_of_total(self, cells: Sequence[Any]) -> None:
        """A spreadsheet's last row would become a class or a score. Data can match by chance."""
        if len(cells) > 3 and cells.count(cells[-1]) == 1 and (last := to_number(cells[-1])):
            total = sum(to_number(cell) or 0 for cell in cells[:-1])
            for name, value in ("sum", total), ("mean", total / (len(cells) - 1)):
                if math.isclose(last, value, abs_tol=0.005):
                    logger.warning(
                        f"{self.path}, line {self.lines[-1]}: the label {cells[-1]} is the {name} "
                        "of those above. The row is kept, so remove it if it is not an example."
                    )

    def labelled(self, cells: list[str], known: Sequence[str] | None, called: str) -> "Rows":
        """These rows with labels from a fixed list or, without one, with scores."""
        self.warn_of_total(cells)
        if known is None:
            return dataclasses.replace(self, labels=to_scores(self.path, self.lines, cells))
        rows = dataclasses.replace(self, labels=cells)
        rows.check_labels(known, called)
        return rows


def to_number(cell: object) -> float | None:
    """The finite value of `1.5`, `1,5` or `15e-1`; None for anything else."""
    if not isinstance(cell, str) or not NUMBER.fullmatch(cell):
        return None
    value = float(cell.replace(",", "."))
    return value if math.isfinite(value) else None


def to_scores(path: str, lines: Sequence[int], cells: Sequence[Any]) -> list[float]:
    """A regression's labels. A comma is a decimal point, unless it may as well group thousands."""
    scores = []
    for line, cell in zip(lines, cells, strict=True):
        if (score := to_number(cell)) is None:
            raise UserError(f"{path}, line {line}: the score {quoted(cell)} is not a number.")
        scores.append(score)
    commas = [cell for cell in cells if "," in cell]
    could_group = all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    if commas and could_group and len(commas) < len(cells):
        cell = commas[0]
        raise UserError(
            f"{path}, line {lines[cells.index(cell)]}: the score {quoted(cell)} may mean"
            f" {cell.replace(',', '.')} or {cell.replace(',', '')}. Write it without the comma."
        )
    return scores
