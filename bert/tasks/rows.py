"""A classifier's examples, column by column, whichever file they came from."""

import dataclasses
import logging
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from bert.errors import UserError, listed, quoted

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
SCORE_STRATA = 10


@dataclasses.dataclass(frozen=True)
class Rows:
    path: str
    lines: list[int]
    first: list[str]
    second: list[str] | None = None
    labels: list[Any] | None = None  # strings, tuples of strings (multi-label) or floats

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, indices: Iterable[int]) -> "Rows":
        chosen = list(indices)

        def pick(column: list[Any] | None) -> Any:
            return None if column is None else [column[index] for index in chosen]

        return Rows(self.path, *map(pick, (self.lines, self.first, self.second, self.labels)))

    def label_names(self) -> list[str]:
        """The classes that occur: numbers by value, then the others by their characters."""
        names = {name for label in self.labels or () for name in _classes(label)}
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
            for name in _classes(label):
                if name not in allowed:
                    raise UserError(
                        f"{self.path}, line {line}: label {quoted(name)} is not among {called}"
                        f" ({listed(known)})."
                    )

    def labelled(self, cells: list[str], known: Sequence[str] | None, called: str) -> "Rows":
        """These rows with labels from a fixed list or, without one, with scores."""
        if known is None:
            return dataclasses.replace(self, labels=to_scores(self.path, self.lines, cells))
        rows = dataclasses.replace(self, labels=cells)
        rows.check_labels(known, called)
        return rows


def _classes(label: Any) -> tuple[str, ...]:
    return label if isinstance(label, tuple) else (label,) if isinstance(label, str) else ()


def to_number(cell: object) -> float | None:
    """The finite value of `1.5`, `1,5` or `15e-1`; None for anything else."""
    if not isinstance(cell, str) or not _NUMBER.fullmatch(cell):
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


def hold_out(rows: Rows, share: float, seed: int) -> tuple[Rows, Rows]:
    """Splits labelled rows into (train, held out), each in the file's order.

    Each class, or each tenth of the scores, gives about `share` of its rows. Rows with the same
    text, apart from case and spacing, stay together, and no class leaves the training side.
    """
    assert rows.labels is not None
    labels = rows.labels
    groups = _duplicates(rows)
    random.Random(seed).shuffle(groups)
    left = Counter(name for label in labels for name in _classes(label))
    strata = _strata(groups, labels, left)
    held: set[int] = set()

    def take(group: list[int]) -> bool:
        needed = Counter(name for index in group for name in _classes(labels[index]))
        if len(held) + len(group) == len(rows) or any(left[n] <= needed[n] for n in needed):
            return False
        left.subtract(needed)
        held.update(group)
        return True

    owed = 0.0  # rounding carries over, so that many small classes still give their share
    for stratum in strata:
        owed = min(max(owed, -0.5), 0.5) + share * sum(map(len, stratum))
        for group in stratum:
            if owed > len(group) / 2 and take(group):
                owed -= len(group)
    if share and not held and not any(map(take, groups)):
        raise UserError(
            f"{rows.path}: no row can be held out for evaluation, since each is the only example"
            " of a label or of a text. Add rows, or give --eval_file."
        )
    return rows.take(i for i in range(len(rows)) if i not in held), rows.take(sorted(held))


def _duplicates(rows: Rows) -> list[list[int]]:
    groups = defaultdict(list)
    for index, texts in enumerate(zip(rows.first, rows.second or [""] * len(rows), strict=True)):
        groups["\n".join(" ".join(text.casefold().split()) for text in texts)].append(index)
    return list(groups.values())


def _strata(
    groups: list[list[int]], labels: list[Any], counts: Counter[str]
) -> list[list[list[int]]]:
    """Groups by their rarest class, or by the tenth that their score is in."""
    keys: list[Any]
    if labels and isinstance(labels[0], float):
        ranks = {score: rank for rank, score in enumerate(sorted(labels))}
        keys = [ranks[score] * SCORE_STRATA // len(labels) for score in labels]
    else:
        keys = [min(_classes(label), key=counts.__getitem__, default="") for label in labels]
    strata = defaultdict(list)
    for group in groups:
        strata[keys[group[0]]].append(group)
    return [strata[key] for key in sorted(strata)]
