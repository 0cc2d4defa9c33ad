"""Finds the header of a table, and with it the separator. Titles may stand above it:

    Survey results, May     skipped, and quoted in the log
    text;label              the header, since it holds usual names; so ; is the separator
    Good, very good;1       a row

Names decide, because widths can't tell a title from one column of sentences with commas.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Collection, Mapping

from bert.errors import UserError, quoted

logger = logging.getLogger(__name__)

NumberedCells = tuple[int, list[str]]  # the line on which a row starts, and its cells
HeaderTest = Callable[[list[str]], bool] | None  # given the first row; None is always true
MAX_TITLE_ROWS = 10


@dataclasses.dataclass(frozen=True)
class Header:
    """A row that may be the header, as one separator splits the file."""

    separator: str
    line: int
    cells: list[str]
    name_count: int
    above: list[NumberedCells]
    below: list[NumberedCells]
    is_data: bool = False  # the table has no header, and this is its first row


def width(cells: list[str]) -> int:
    """Without the empty cells that a spreadsheet adds at the end."""
    return next((size for size in range(len(cells), 0, -1) if cells[size - 1]), 0)


def find_header(
    path: str,
    readings: Mapping[str, list[NumberedCells]],
    names: Collection[str],
    has_header: HeaderTest = None,
    least: int = 1,
) -> Header:
    """The first row with two of `names`, else with one if `least` allows, else the first row.

    `readings` has the file's first rows as each separator splits them.
    """
    if has_header and not has_header((first := find_header(path, readings, ())).cells):
        return dataclasses.replace(first, is_data=True)
    wanted = {name.strip().casefold() for name in names}
    candidates = []
    for separator, reading in readings.items():
        rows = [(line, cells) for line, cells in reading if any(cells)]
        for at, (line, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
            count = len(wanted.intersection(map(str.casefold, cells)))
            candidates.append(Header(separator, line, cells, count, rows[:at], rows[at + 1 :]))

    def merit(row: Header) -> tuple[float, ...]:
        size, splits = width(row.cells), len(row.cells) > 1
        fits = [width(cells) <= size <= len(cells) for _, cells in row.below] or [True]
        fit = sum(fits) / len(fits)
        # One name may as well be a row's text or label, unless the rows above are narrower.
        needed = least if all(width(cells) < size for _, cells in row.above) else 2
        is_named = row.name_count >= needed and (size == 1 or fit > 0.5)
        separator_merit = row.name_count, splits, splits and row.separator == "\t", splits * fit
        return is_named * min(row.name_count, 2), -row.line, *separator_merit

    header = max(candidates, key=merit, default=Header(",", 1, [], 0, [], []))
    for line, cells in header.above:
        pairs = (pair for _, row in header.below for pair in zip(cells, row, strict=False))
        is_like_a_row = any(a and (a == b or a.casefold() in wanted) for a, b in pairs)
        if is_like_a_row and width(cells) == width(header.cells):
            raise UserError(
                f"{path}, line {line}: this looks like data, but line {header.line}"
                " looks like the header. Move the header to the top, or remove the lines above it."
            )
        _log_title(path, line, " ".join(filter(None, cells)), header.line)
    return header


@functools.cache  # a file is opened several times
def _log_title(path: str, line: int, title: str, header_line: int) -> None:
    logger.warning(
        f"{path}, line {line}: skipping {quoted(title)} above the header on line {header_line}."
    )
