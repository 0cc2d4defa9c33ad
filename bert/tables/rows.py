"""A classifier's examples, column by column, whichever file they came from."""

import dataclasses
import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

from bert.errors import UserError, counted, listed, quoted
from bert.files.display import NUMBER
from bert.tables.holding_out import classes_of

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

    def without(self, unwanted: Sequence[bool], reason: str) -> Self:
        """Leaves out the rows that are marked as no examples, and counts them in the log."""
        if not any(unwanted):
            return self
        if all(unwanted):
            raise UserError(f"{self.path}: every row has {reason}. Give a file with labels.")
        count, line = counted(sum(unwanted), "row"), self.lines[unwanted.index(True)]
        logger.info(f"{self.path}: leaving out {count} with {reason}, the first on line {line}.")
        return self.take(index for index, is_out in enumerate(unwanted) if not is_out)

    def label_counts(self) -> Counter[str]:
        return Counter(name for label in self.labels or () for name in classes_of(label))

    def log_labels(self) -> None:
        shown = [f"{name} ({count:,})" for name, count in self.label_counts().most_common()]
        if shown:
            logger.info(f"{self.path}: {counted(len(shown), 'label')}: {listed(shown)}.")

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


def to_number(cell: object) -> float | None:
    """The finite value of `1.5`, `1,5` or `15e-1`; None for anything else."""
    if not isinstance(cell, str) or not NUMBER.fullmatch(cell):
        return None
    value = float(cell.replace(",", "."))
    return value if math.isfinite(value) else None
