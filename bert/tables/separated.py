"""CSV and TSV. The header shows the separator. Below a lone name, commas and semicolons are text.

After the header every row must fit it, so a wrong reading ends in an error, never in shifted
columns.
"""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Literal

from bert.errors import UserError
from bert.files.lines import MAX_LINE_CHARACTERS
from bert.tables.header import Header, NumberedCells, find_header, width

Quoting = Literal["quoted", "bare", "unsure"]  # the last is quoted, until that would join rows
SAMPLE_LINES = 1000
QUOTED_CELL = r'"(?:[^"]++|"")*+"'
_NO_SEPARATOR = "\uffff"  # Unicode promises that it is no character
_CELL = rf'(?: *+{QUOTED_CELL}|[^"\t]*+)'
_WRITTEN_ROW = re.compile(rf"{_CELL}(?:\t{_CELL})*+")


def read_separated(
    path: str,
    lines: Callable[[], Iterable[str]],
    separators: str,
    names: Collection[str],
    *,
    rest: Iterable[str] = (),
    bare_tabs: bool = False,
) -> Iterator[NumberedCells]:
    """The header and then the rows.

    `lines` is called several times. `rest` follows them, is read once, and decides nothing.
    """
    sample = list(itertools.islice(lines(), SAMPLE_LINES))
    header = header_of(path, sample, separators, names)
    start, first = header.line, sample[header.line - 1]
    separator = (
        header.separator if len(header.cells) > 1 or header.separator == "\t" else _NO_SEPARATOR
    )
    quoting: Quoting = "quoted"
    if header.separator == "\t" and not re.fullmatch(r'(?:"[^"\t]*"\t*)++', first.strip()):
        below = itertools.islice(lines(), start - 1, None)
        if bare_tabs or not _is_quoted(below, goes_on=bool(rest) and len(sample) == SAMPLE_LINES):
            quoting = "bare"
        elif len(header.cells) > 1:
            quoting = "unsure"
    top = split_rows(
        path,
        sample[start - 1 :],
        separator,
        "bare" if quoting == "bare" else "quoted",
        strict=False,
    )
    sizes = Counter(len(cells) for _, cells in top if any(cells))
    below = itertools.islice(itertools.chain(lines(), rest), start - 1, None)
    records = split_rows(path, below, separator, quoting, start=start)
    return _fitted(path, records, separator, max(sizes, key=sizes.__getitem__, default=0))


def header_of(path: str, sample: list[str], separators: str, names: Collection[str]) -> Header:
    """In a TSV file that is not quoted, a stray quote must not hide the rows that follow."""
    is_bare = not _is_quoted(sample, goes_on=len(sample) == SAMPLE_LINES)
    sample = [line if line.strip(separators) else "" for line in sample]
    readings = {}
    for separator in separators:
        has_tabs = separator == "\t" and any("\t" in line for line in sample)
        quoting: Quoting = "bare" if has_tabs and is_bare else "quoted"
        readings[separator] = list(split_rows(path, sample, separator, quoting, strict=False))
    return find_header(path, readings, names)


def split_rows(
    path: str,
    lines: Iterable[str],
    separator: str,
    quoting: Quoting,
    *,
    strict: bool = True,
    start: int = 1,
) -> Iterator[NumberedCells]:
    """Every row, blank ones too, with its cells stripped."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    reader = csv.reader(
        ((last := line).replace("\r", " ") + "\n" for line in lines),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quoting == "bare" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )
    number = start
    try:
        for cells in reader:
            following = start + reader.line_num
            if quoting == "unsure" and following > number + 1 and _may_be_several(cells):
                raise UserError(
                    f"{path}, line {number}: a quote opens here and closes on line {following - 1},"
                    " so these lines may be one row or several. If they are one, put quotes around"
                    " the header's names. If not, put both of those cells in quotes, and write"
                    ' their own quotes twice ("").'
                )
            yield number, [cell.strip() for cell in cells] if last.strip() else []
            number = following
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a quoted cell doesn't end properly ({error}). Put the whole"
            ' cell in quotes, and write each quote inside it twice ("").'
        ) from None


def _is_quoted(lines: Iterable[str], goes_on: bool) -> bool:
    """Whether each quote of a TSV file is where a program that quotes cells would put it."""
    is_open = 0
    for line in lines:
        if '"' in line:
            line = '"' * is_open + line
            is_open = line.count('"') % 2
            if not _WRITTEN_ROW.fullmatch(line + '"' * is_open):
                return False
    return goes_on or not is_open


def _may_be_several(cells: list[str]) -> bool:
    """Whether two of a row's lines have the tabs of a whole row each."""
    lines = "\t".join(cells).split("\n")
    return sum(line.count("\t") == len(cells) - 1 for line in lines) > 1


def _fitted(
    path: str, records: Iterator[NumberedCells], separator: str, usual: int
) -> Iterator[NumberedCells]:
    """The `usual` count of cells is not the header's if only one of them ends in a separator."""
    start, header = next(records, (1, []))
    size = width(header)
    yield start, header[:size]
    remedy = f"put quotes around a text that holds {separator!r} or a line break"
    remedy = "remove any tab or line break inside a text" if separator == "\t" else remedy
    for number, cells in records:
        if not any(cells) and (cells != [""] or size > 1):  # a lone "" is an empty text
            continue
        if len(cells) not in (len(header), usual) or len(cells) < size or any(cells[size:]):
            raise UserError(
                f"{path}, line {number}: {len(cells)} cells, but line {start} has {size}. Give each"
                f" row one cell for each column: {remedy}. If line {start} is a title, remove it."
            )
        yield number, cells[:size]
