"""CSV and TSV, with the separator, the header and the quoting found from the file.

After the header every row must fit it, so a wrong reading ends in an error, never in shifted
columns.
"""

import csv
import dataclasses
import itertools
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from bert.errors import UserError
from bert.files.lines import MAX_LINE_CHARACTERS

logger = logging.getLogger(__name__)

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells
Quoting = Literal["quoted", "bare", "unsure"]  # the last is quoted, until that would join rows
SAMPLE_LINES = 1000
MAX_TITLE_ROWS = 10


@dataclasses.dataclass(frozen=True)
class _Layout:
    separator: str
    line: int
    header: list[str]
    has_title: bool
    usual_width: int  # more or less than the header's when only one of them ends in a separator
    merit: tuple[bool, int]  # the highest header that all rows fit wins; else, the most rows


def read_separated(
    path: str,
    lines: Callable[[], Iterable[str]],
    separators: str,
    *,
    rest: Iterable[str] = (),
    usually_bare: bool = False,
) -> tuple[Iterator[Record], bool]:
    """The header and then the rows, and whether a title was skipped.

    `lines` is called several times. `rest` follows them, is read once, and decides nothing.
    """
    sample = list(itertools.islice(lines(), SAMPLE_LINES))
    layouts = [_layout(path, sample, separator, "quoted") for separator in separators]
    layout = max([*layouts, _layout(path, sample, "\t", "bare")], key=lambda each: each.merit)
    if layout.has_title:
        logger.info("%s: line %d is the header; the rest above is a title.", path, layout.line)

    def rows(quoting: Quoting, rest: Iterable[str] = ()) -> Iterator[Record]:
        below = itertools.islice(itertools.chain(lines(), rest), layout.line - 1, None)
        records = split_rows(path, below, layout.separator, quoting, start=layout.line)
        return _fitted(path, records, layout)

    def tab_quoting() -> Quoting:
        """Some programs quote cells and others (GLUE) don't. Take the reading that fits."""
        if not any('"' in line for line in lines()):
            return "unsure"
        with_quotes = _reach(rows("quoted"))
        without = _reach(rows("bare"), enough=with_quotes)
        if with_quotes != without:
            return "quoted" if with_quotes > without else "bare"
        return "bare" if usually_bare and not any('""' in line for line in lines()) else "unsure"

    has_quoted_names = re.fullmatch(r'(?:"[^"\t]*"\t*)++', sample[layout.line - 1].strip())
    is_quoted = layout.separator != "\t" or has_quoted_names
    return rows("quoted" if is_quoted else tab_quoting(), rest), layout.has_title


def split_rows(
    path: str,
    lines: Iterable[str],
    separator: str,
    quoting: Quoting,
    *,
    strict: bool = True,
    start: int = 1,
) -> Iterator[Record]:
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
            is_joined = quoting == "unsure" and following > number + 1
            if is_joined and "".join(cells).count(separator) >= len(cells) - 1:
                raise UserError(
                    f"{path}, line {number}: a quote opens here and closes on line {following - 1},"
                    " so these lines may be one row or several. If they are one, put quotes around"
                    " the header's names. If not, put this cell in quotes, and write its own quote"
                    ' twice ("").'
                )
            yield number, [cell.strip() for cell in cells] if last.strip() else []
            number = following
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a quoted cell doesn't end properly ({error}). Put the whole"
            ' cell in quotes, and write each quote inside it twice ("").'
        ) from None


def _layout(path: str, sample: list[str], separator: str, quoting: Quoting) -> _Layout:
    records = list(split_rows(path, sample, separator, quoting, strict=False))
    if len(sample) == SAMPLE_LINES and len(records) > 1:
        records.pop()  # the sample may end inside it
    start = _header_index([len(_trimmed(cells)) for _, cells in records])
    line, header = records[start]
    widths = Counter(len(cells) for _, cells in records[start:] if any(cells))
    usual_width = max(widths, key=widths.__getitem__, default=0)
    has_title = any(any(cells) for _, cells in records[:start])
    fitting = sum(
        widths[width] for width in {len(header), usual_width} if min(width, len(header)) > 1
    )
    merit = (
        (True, -line) if 1 < fitting == widths[len(header)] == widths.total() else (False, fitting)
    )
    return _Layout(separator, line, header, has_title, usual_width, merit)


def _header_index(widths: list[int]) -> int:
    """Skips a title: narrower rows above a blank one, or lone cells above a wider table."""
    filled = [index for index, width in enumerate(widths) if width]
    top = filled[: MAX_TITLE_ROWS + 1]
    for index in top:
        above = max(widths[:index], default=0)
        below = [widths[row] for row in filled if row >= index]
        is_table = 2 * sum(width > above for width in below) > len(below)
        if 0 < above < widths[index] and is_table and (above == 1 or not widths[index - 1]):
            return index
    return top[0] if top else 0


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _fitted(path: str, records: Iterable[Record], layout: _Layout) -> Iterator[Record]:
    width = len(_trimmed(layout.header))
    for number, cells in records:
        if not any(cells) and (cells != [""] or width > 1):  # a lone "" is an empty text
            continue
        is_usual = len(cells) in (len(layout.header), layout.usual_width)
        if not is_usual or len(cells) < width or any(cells[width:]):
            raise UserError(
                f"{path}, line {number}: {len(cells)} cells, but the header on line {layout.line}"
                f" names {width}. Give each row one cell for each column, and put quotes around a"
                f" text that holds {layout.separator!r} or a line break."
            )
        yield number, cells[:width]


def _reach(rows: Iterator[Record], enough: float = math.inf) -> float:
    """The last line that a reading gets through, or the first beyond `enough`."""
    line = 0
    try:
        for line, _ in rows:
            if line > enough:
                return line
    except UserError:
        return line
    return math.inf
