"""The one rule for where a table starts, in users' tables, GLUE's files and CoNLL's columns.

The header is the first row near the top that names a wanted column, or else the first row. Names
decide, since widths can't tell a title above a table from one column of sentences with commas.
"""

import dataclasses
import functools
import logging
from collections.abc import Collection, Mapping

from bert.errors import UserError, quoted

logger = logging.getLogger(__name__)

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells
MAX_TITLE_ROWS = 10


@dataclasses.dataclass(frozen=True)
class Header:
    """A row that may be the header, as one separator splits the file."""

    separator: str
    line: int
    cells: list[str]
    name_count: int
    above: list[Record]
    below: list[Record]

    @property
    def fit(self) -> float:
        """The share of the rows below that have its columns."""
        size = width(self.cells)
        fits = [width(cells) <= size <= len(cells) for _, cells in self.below]
        return sum(fits) / len(fits) if fits else 1


def width(cells: list[str]) -> int:
    """Without the empty cells that a spreadsheet adds at the end."""
    return next((size for size in range(len(cells), 0, -1) if cells[size - 1]), 0)


def find_header(
    path: str, readings: Mapping[str, list[Record]], names: Collection[str], least: int = 1
) -> Header:
    """`readings` has the first rows under each separator. A header holds `least` of `names`."""
    rows = _top_rows(readings, {name.strip().casefold() for name in names})
    named = [row for row in rows if row.name_count >= least and _stands_out(row, rows)]
    if not named:
        return rows[0]
    header = named[0]
    for row in named[1:2]:  # a title such as "Review" is a name too
        is_next = len(row.above) == len(header.above) + 1
        if is_next and row.name_count == width(row.cells) > header.name_count:
            header = row
    _skip_title(path, header)
    return header


def _top_rows(readings: Mapping[str, list[Record]], names: set[str]) -> list[Header]:
    """Each is split by the separator that brings out names, else by tabs, else by what fits."""
    ways: dict[int, list[Header]] = {}
    for separator, records in readings.items():
        rows = [(line, cells) for line, cells in records if any(cells)] or [(1, [])]
        for index, (line, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
            count = len(names.intersection(map(str.casefold, cells)))
            row = Header(separator, line, cells, count, rows[:index], rows[index + 1 :])
            ways.setdefault(line, []).append(row)

    def merit(row: Header) -> tuple[int, bool, bool, float]:
        splits = len(row.cells) > 1
        return row.name_count, splits, splits and row.separator == "\t", splits and row.fit

    best = [max(ways[line], key=merit) for line in sorted(ways)]
    return [row for row in best if any(row.cells)] or best


def _stands_out(row: Header, rows: list[Header]) -> bool:
    """One name may be a row's text or label, unless what is above is narrower or set apart."""
    above = [each for each in rows if each.line < row.line]
    if width(row.cells) > 1 and row.fit <= 0.5:
        return False
    if row.name_count > 1 or not above:
        return True
    is_apart = row.line > above[-1].line + 1 and len(above) == 1
    return max(width(each.cells) for each in above) < width(row.cells) + is_apart


def _skip_title(path: str, header: Header) -> None:
    """No row goes unseen: one that is like those below is refused, and the others are quoted."""
    for line, cells in header.above:
        is_full = width(cells) == width(header.cells) > 1
        if is_full and any(
            a and a == b for _, row in header.below for a, b in zip(cells, row, strict=False)
        ):
            raise UserError(
                f"{path}, line {line}: this looks like data, but line {header.line} looks like the"
                " header. Move the header to the top, or remove the lines above it."
            )
        _note(path, line, " ".join(filter(None, cells)), header.line)


@functools.cache  # a file is opened several times
def _note(path: str, line: int, title: str, header_line: int) -> None:
    logger.warning(
        f"{path}, line {line}: skipping {quoted(title)} above the header on line {header_line}."
    )
