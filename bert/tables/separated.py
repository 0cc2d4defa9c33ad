"""CSV and TSV. The header shows the separator. Below a lone name, commas and semicolons are text.

After the header every row must fit it, so a wrong reading ends in an error, never in shifted
columns.
"""

import csv
import functools
import itertools
import logging
import re
import statistics
from collections.abc import Collection, Iterable, Iterator
from typing import Literal

from bert.errors import UserError, quoted
from bert.files import storage
from bert.files.lines import MAX_LINE_CHARACTERS, read_lines
from bert.tables.header import Header, HeaderTest, NumberedCells, find_header, width

logger = logging.getLogger(__name__)

Quoting = Literal["quoted", "bare", "unsure"]  # unsure: quoted, but an error if that joins rows
SAMPLE_LINES = 1000
QUOTED_CELL = r'"(?:[^"]++|"")*+"'
_NO_SEPARATOR = "\uffff"  # Unicode promises that it is no character
_CELL = rf'(?: *+{QUOTED_CELL}|[^"\t]*+)'
_QUOTED_HEADER = re.compile(r'(?:"[^"\t]*"\t*)++')
_WRITTEN_ROW = re.compile(rf"{_CELL}(?:\t{_CELL})*+")


def read_separated(
    path: str,
    lines: Iterator[str],
    encoding: str,
    separators: str,
    names: Collection[str],
    bare_tabs: bool,
    has_header: HeaderTest,
    strips: bool = True,
) -> tuple[Header, Iterator[NumberedCells]]:
    """The rows start with the header. In a pipe, the first lines alone decide the quoting."""
    sample = list(itertools.islice(lines, SAMPLE_LINES))
    has_more = len(sample) == SAMPLE_LINES
    is_stream = storage.is_stream(path)
    whole: Iterable[str] = sample if is_stream else read_lines(path, encoding)
    lines = itertools.chain(sample, lines)
    if "\r" in next(filter(str.strip, sample), ""):  # Excel for Mac: CR ends rows, LF is in cells
        sample, whole, lines = list(_split_at_cr(sample)), _split_at_cr(whole), _split_at_cr(lines)

    # In a TSV file that is not quoted, a stray quote must not hide the rows that follow.
    is_bare = any("\t" in line for line in sample) and not _is_quoted(sample, has_more)
    top = [line if line.strip(separators) else "" for line in sample[:SAMPLE_LINES]]
    readings = {
        mark: list(
            split_rows(
                path, top, mark, "bare" if is_bare and mark == "\t" else "quoted", strict=False
            )
        )
        for mark in separators
    }
    header = find_header(path, readings, names, has_header)
    separator, skipped, is_wide = header.separator, header.line - 1, len(header.cells) > 1

    quoting: Quoting = "quoted"
    if separator != "\t":
        separator = separator if is_wide else _NO_SEPARATOR
    elif not _QUOTED_HEADER.fullmatch(sample[skipped].strip()):
        below = itertools.islice(whole, skipped, None)
        if bare_tabs or not _is_quoted(below, is_stream and has_more):
            quoting = "bare"
        elif is_wide:
            quoting = "unsure"
    lines = itertools.islice(lines, skipped, None)
    rows = split_rows(path, lines, separator, quoting, start=header.line, strips=strips)
    return header, fitted(path, rows, header, separator)


def with_long_cells(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """The csv module's limit on a cell is global, so it is raised only while a row is read."""
    while True:
        limit = csv.field_size_limit(MAX_LINE_CHARACTERS)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        yield cells


def split_rows(
    path: str,
    lines: Iterable[str],
    separator: str,
    quoting: Quoting,
    *,
    strict: bool = True,
    start: int = 1,
    strips: bool = True,
) -> Iterator[NumberedCells]:
    """Every row, blank ones too. Spaces around a cell matter only where offsets count them."""
    reader = csv.reader(
        ((last := line).replace("\r", " ") + "\n" for line in lines),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quoting == "bare" else csv.QUOTE_MINIMAL,
        skipinitialspace=strips,
        strict=strict,
    )
    number = start
    try:
        for cells in with_long_cells(reader):
            following = start + reader.line_num
            if quoting == "unsure" and following > number + 1 and _may_be_several(cells):
                raise UserError(
                    f"{path}, line {number}: a quote opens here and closes on line {following - 1},"
                    " so these lines may be one row or several. If they are one, put quotes around"
                    " the header's names. If not, put both of those cells in quotes, and write"
                    ' their own quotes twice ("").'
                )
            yield (
                number,
                [cell.strip() if strips else cell for cell in cells] if last.strip() else [],
            )
            number = following
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a quoted cell doesn't end properly ({error}). Put the whole"
            ' cell in quotes, and write each quote inside it twice ("").'
        ) from None


def _split_at_cr(lines: Iterable[str]) -> Iterator[str]:
    return (part for line in lines for part in line.split("\r"))


def _is_quoted(lines: Iterable[str], has_more: bool) -> bool:
    """Whether each quote of a TSV file is where a program that quotes cells would put it."""
    is_open = 0
    for line in lines:
        if '"' in line:
            line = '"' * is_open + line
            is_open = line.count('"') % 2
            if not _WRITTEN_ROW.fullmatch(line + '"' * is_open):
                return False
    return has_more or not is_open


def _may_be_several(cells: list[str]) -> bool:
    """Whether two of a row's lines have the tabs of a whole row each."""
    lines = "\t".join(cells).split("\n")
    return sum(line.count("\t") == len(cells) - 1 for line in lines) > 1


def fitted(
    path: str, records: Iterator[NumberedCells], header: Header, separator: str
) -> Iterator[NumberedCells]:
    """Refuses a row that doesn't fit. Rows may end in a spare separator if that is usual."""
    usual = statistics.mode([len(header.cells), *(len(cells) for _, cells in header.below)])
    start, first = next(records, (1, []))
    size = len(first) if header.is_data else width(first)
    yield start, first[:size]
    may_spill = len(first) > size > 1 and _ends_in_the_text(header.below, size)
    remedy = f"put quotes around a text that holds {separator!r} or a line break"
    remedy = "remove any tab or line break inside a text" if separator == "\t" else remedy
    remedy = remedy if separator else "name every column that holds a value"
    for number, cells in records:
        if not any(cells) and (cells != [""] or size > 1):  # a lone "" is an empty text
            continue
        if may_spill and separator == "," and len(cells) == len(first) and any(cells[size:]):
            cells[size - 1 :] = [", ".join(filter(None, cells[size - 1 :]))]
            _log_spill(path, first[size - 1])
        elif len(cells) not in (len(first), usual) or len(cells) < size or any(cells[size:]):
            count = width(cells) if any(cells[size:]) and not separator else len(cells)
            raise UserError(
                f"{path}, line {number}: {count} cells, but line {start} has {size}. Give each"
                f" row one cell for each column: {remedy}. If line {start} is a title, remove it."
            )
        yield number, cells[:size]


def _ends_in_the_text(rows: list[NumberedCells], size: int) -> bool:
    """Whether most rows fit, and only their last cell is prose: no other can have been split."""
    fitting = [cells[:size] for _, cells in rows if width(cells) == size]
    is_prose = [any(cell.count(" ") > 1 for cell in cells) for cells in zip(*fitting, strict=True)]
    return 2 * len(fitting) > len(rows) and is_prose == [False] * (size - 1) + [True]


@functools.cache  # once for each file
def _log_spill(path: str, column: str) -> None:
    logger.warning(f"{path}: cells without a column name are read as the rest of {quoted(column)}.")
