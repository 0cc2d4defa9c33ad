"""A seeded, stratified share of a file's rows to evaluate on, with no text of the others."""

import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, Generic, Protocol, Self, TypeVar

from bert.errors import UserError

Row = TypeVar("Row")

_SCORE_STRATA = 10


class Divisible(Protocol):
    """A file's rows. A label is a class, a tuple of classes or a score."""

    @property
    def path(self) -> str: ...

    @property
    def texts(self) -> list[str]: ...

    @property
    def labels(self) -> list[Any] | None: ...

    def __len__(self) -> int: ...

    def take(self, indices: Iterable[int]) -> Self: ...


SomeRows = TypeVar("SomeRows", bound=Divisible)


@dataclasses.dataclass(frozen=True)
class Split(Generic[Row]):
    """Rows of any kind as `Divisible`, with a text and a label for each."""

    path: str
    rows: list[Row]
    texts: list[str]
    labels: list[Any]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Iterable[int]) -> Self:
        chosen, columns = list(indices), (self.rows, self.texts, self.labels)
        picked: list[Any] = [[column[index] for index in chosen] for column in columns]
        return type(self)(self.path, *picked)


def classes_of(label: Any) -> tuple[str, ...]:
    return label if isinstance(label, tuple) else (label,) if isinstance(label, str) else ()


def folded(text: str) -> str:
    """Texts count as the same if they differ only in case and spacing."""
    return " ".join(text.casefold().split())


def hold_out(rows: SomeRows, share: float, seed: int) -> tuple[SomeRows, SomeRows]:
    """Splits labelled rows into (train, held out), each in the file's order.

    Each class, or each tenth of the scores, gives about `share` of its rows. Rows with the same
    text, apart from case and spacing, stay together, and no class leaves the training side.
    """
    assert rows.labels is not None
    labels = rows.labels
    groups = _duplicates(rows.texts)
    random.Random(seed).shuffle(groups)
    left = Counter(name for label in labels for name in classes_of(label))
    strata = _strata(groups, labels, left)
    held: set[int] = set()

    def take(group: list[int]) -> bool:
        needed = Counter(name for index in group for name in classes_of(labels[index]))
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


def can_hold_out(rows: Divisible) -> bool:
    try:
        return bool(hold_out(rows, 0.5, seed=0))
    except UserError:
        return False


def folds(rows: Divisible, count: int, seed: int) -> list[list[int]]:
    """The rows' indices in so many parts, each with its share of every class. Twins share one."""
    assert rows.labels is not None
    groups = _duplicates(rows.texts)
    if len(groups) < count:
        raise UserError(
            f"{rows.path} has {len(groups)} different texts, too few for {count} folds."
        )
    random.Random(seed).shuffle(groups)
    counts = Counter(name for label in rows.labels for name in classes_of(label))
    dealt = [group for stratum in _strata(groups, rows.labels, counts) for group in stratum]
    return [sorted(i for group in dealt[first::count] for i in group) for first in range(count)]


def _duplicates(texts: list[str]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, text in enumerate(texts):
        groups[folded(text)].append(index)
    return list(groups.values())


def _strata(
    groups: list[list[int]], labels: list[Any], counts: Counter[str]
) -> list[list[list[int]]]:
    """Groups by their rarest class, or by the tenth that their score is in."""
    keys: list[Any]
    if labels and isinstance(labels[0], float):
        ranks = {score: rank for rank, score in enumerate(sorted(labels))}
        keys = [ranks[score] * _SCORE_STRATA // len(labels) for score in labels]
    else:
        keys = [min(classes_of(label), key=counts.__getitem__, default="") for label in labels]
    strata = defaultdict(list)
    for group in groups:
        strata[keys[group[0]]].append(group)
    return [strata[key] for key in sorted(strata)]
