"""What a column of labels means: one class, several, or a score. Doubt is an error."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from bert.errors import UserError, quoted
from bert.files.tables import Cell
from bert.tasks.classification.rows import to_number

logger = logging.getLogger(__name__)

SEPARATORS = ",;|"
MAX_PLAIN_CLASSES = 20  # more whole numbers than this may be amounts
_PRINTED_LIST = re.compile(r"""\[(['"].*['"]|[\d, ]*)\]""")  # as pandas writes a list to CSV


def guess_problem_type(
    path: str, lines: Sequence[int], cells: Sequence[Cell], named_as_score: bool
) -> str:
    def doubt(cell: str, readings: str, other_type: str, usual: str = "single_label") -> UserError:
        return UserError(
            f"{path}, line {lines[cells.index(cell)]}: {quoted(cell)} may be {readings}. Say which"
            f" with --problem_type={usual} or --problem_type={other_type}."
        )

    values = [cell for cell in dict.fromkeys(cells) if isinstance(cell, str) and cell]
    if any(isinstance(cell, tuple) for cell in cells) or all(map(_PRINTED_LIST.fullmatch, values)):
        return "multi_label"
    numbers = {cell: number for cell in values if (number := to_number(cell)) is not None}
    fractions = [cell for cell, number in numbers.items() if number % 1]
    separator = usual_separator(values)
    joined = [cell for cell in values if separator in cell]
    if fractions and 2 * len(numbers) > len(values):
        as_labels = sum(cell.rpartition(",")[2] in numbers for cell in joined)
        if 2 * as_labels > len(joined) and not named_as_score:
            raise doubt(joined[0], "a score or several labels", "multi_label", "regression")
        return "regression"
    if len(numbers) == len(values):
        is_sparse = len(values) > MAX_PLAIN_CLASSES and 4 * len(values) > len(cells)
        if is_sparse or (named_as_score and len(values) > MAX_PLAIN_CLASSES):
            raise doubt(values[0], "a class or an amount", "regression")
        return "single_label"
    # In a multi-label column, the parts of one cell turn up in other cells too.
    uses = Counter(part for cell in values for part in set(_parts(cell, separator)))
    parts = {part for cell in joined for part in _parts(cell, separator)}
    shared = {part for part in parts if uses[part] > 1}
    if 2 * len(shared) > len(parts):
        return "multi_label"
    for cell in joined:
        if shared.intersection(_parts(cell, separator)):
            raise doubt(cell, "one label or several", "multi_label")
    return "single_label"


def usual_separator(cells: Sequence[Cell]) -> str:
    return max(SEPARATORS, key=lambda separator: sum(separator in cell for cell in cells))


def _parts(cell: Cell, separator: str) -> list[str]:
    if isinstance(cell, str) and _PRINTED_LIST.fullmatch(cell):
        cell = tuple(part.strip("'\"") for part in re.findall(r"'[^']*'|\"[^\"]*\"|\d+", cell))
    parts = cell.split(separator) if isinstance(cell, str) else cell
    return [unicodedata.normalize("NFC", part.strip()) for part in parts if part.strip()]


def to_classes(path: str, lines: Sequence[int], cells: Sequence[Cell]) -> list[str]:
    classes = []
    for line, cell in zip(lines, cells, strict=True):
        if not cell:
            raise UserError(f"{path}, line {line}: the label is empty. Add one, or remove the row.")
        if isinstance(cell, tuple):
            raise UserError(
                f"{path}, line {line}: the label is a list, which needs --problem_type=multi_label."
            )
        classes.append(unicodedata.normalize("NFC", cell))
    _warn_of_lookalikes(path, lines, [(name,) for name in classes])
    return classes


def to_label_sets(
    path: str, lines: Sequence[int], cells: Sequence[Cell], separator: str
) -> list[tuple[str, ...]]:
    """An empty cell is a row with no label."""
    label_sets = []
    for line, cell in zip(lines, cells, strict=True):
        parts = _parts(cell, separator)
        label_sets.append(tuple(dict.fromkeys(parts)))
        if len(parts) > len(label_sets[-1]) and all(to_number(part) in (0, 1) for part in parts):
            raise UserError(
                f"{path}, line {line}: {quoted(cell)} is a vector of flags. List the labels' names."
            )
    _warn_of_lookalikes(path, lines, label_sets)
    return label_sets


def from_flags(
    path: str, lines: Sequence[int], names: Sequence[str], columns: Sequence[Sequence[Cell]]
) -> list[tuple[str, ...]]:
    """Label sets from one column of 0 and 1 for each label."""
    meanings = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
    label_sets = []
    for line, *cells in zip(lines, *columns, strict=True):
        flags = [meanings.get(str(cell).lower()) for cell in cells]
        if None in flags:
            raise UserError(
                f"{path}, line {line}: {quoted(cells[flags.index(None)])} is neither 0 nor 1, as"
                " cells must be when --label_column names several columns."
            )
        label_sets.append(tuple(name for name, flag in zip(names, flags, strict=True) if flag))
    return label_sets


def _warn_of_lookalikes(path: str, lines: Sequence[int], labels: Sequence[Sequence[str]]) -> None:
    first_lines: dict[str, int] = {}
    for line, names in zip(lines, labels, strict=True):
        for name in names:
            first_lines.setdefault(name, line)
    spellings: dict[str, str] = {}
    for name, line in first_lines.items():
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".\0").removesuffix(".0")
        if (other := spellings.setdefault(plain, name)) != name:
            logger.warning(
                "%s, line %d: label %s and label %s on line %d count as different classes.",
                *(path, line, quoted(name), quoted(other), first_lines[other]),
            )
