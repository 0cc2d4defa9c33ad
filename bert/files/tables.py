"""CSV, TSV, JSON Lines and plain text as one kind of table. Cells stay text, as typed.

The separator and the header come from the first rows. After that every row must fit the header, so
a wrong reading ends in an error, never in shifted columns.
"""

import csv
import dataclasses
import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import orjson

from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import is_json_lines, parse_objects
from bert.files.lines import MAX_LINE_CHARACTERS, read_lines

logger = logging.getLogger(__name__)

Cell = str | tuple[str, ...]  # a JSON list is a tuple
Record = tuple[int, list[str]]  # the line on which a row starts, and its cells
SAMPLE_LINES = 1000
MAX_TITLE_ROWS = 10
MAX_JSON_KEYS = 1000
BINARY_TABLES = ("xlsx", "xls", "ods", "parquet", "arrow", "zip")


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: tuple[str, ...]
    rows: Iterator[tuple[int, list[Any]]]  # a line number, and a stripped `Cell` for each column
    header_line: int | None = None  # JSON Lines and plain text have no header
    is_plain_text: bool = False


def read_table(path: str, encoding: str = "utf-8") -> Table:
    """Blank rows are skipped. A .txt file with no tab in its first line has the column `text`."""
    extension = path.lower().removesuffix(".gz").rpartition(".")[2]
    if extension in BINARY_TABLES:
        raise UserError(f"{path}: .{extension} files can't be read. Save the table as CSV.")
    piped = list(read_lines(path, encoding)) if storage.is_stream(path) else None

    def lines() -> Iterable[str]:
        source = read_lines(path, encoding) if piped is None else piped
        return (part for line in source for part in line.split("\r")) if ends_at_cr else source

    ends_at_cr = False
    first = next(filter(str.strip, lines()), None)
    if first is None:
        raise UserError(f"{path} is empty.")
    if is_json_lines(path, first):
        return _json_table(path, lines())
    if extension == "txt" and "\t" not in first.strip():
        rows = ((number, [line.strip()]) for number, line in enumerate(lines(), 1) if line.strip())
        return Table(path, ("text",), rows, is_plain_text=True)
    ends_at_cr = "\r" in first  # Excel for Mac ends rows with CR, and keeps LF for inside cells
    return _separated_table(path, lines, "\t,;" if extension == "tsv" else ",;\t")


def stream_table(path: str, lines: Iterator[str]) -> Table:
    """CSV or TSV that is read once and not kept, so its first lines alone decide the quoting."""
    head = list(itertools.islice(lines, SAMPLE_LINES))
    return _separated_table(path, lambda: head, ",;\t", lines)


def _json_table(path: str, lines: Iterable[str]) -> Table:
    objects = parse_objects(lines, path)
    sample = list(itertools.islice(objects, SAMPLE_LINES))
    keys = list(dict.fromkeys(key for _, record in sample for key in record))
    if len(keys) > MAX_JSON_KEYS:
        raise UserError(f"{path}: the objects' keys are over the limit of {MAX_JSON_KEYS}.")

    def rows() -> Iterator[tuple[int, list[Cell]]]:
        for number, record in itertools.chain(sample, objects):
            try:
                yield number, [_json_cell(record.get(key)) for key in keys]
            except orjson.JSONEncodeError:
                raise UserError(f"{path}, line {number}: a cell is nested too deeply.") from None

    return Table(path, tuple(map(str.strip, keys)), rows())


def _json_cell(value: Any) -> Cell:
    return tuple(map(_json_text, value)) if isinstance(value, list) else _json_text(value)


def _json_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else orjson.dumps(value).decode()


def _separated_table(
    path: str, lines: Callable[[], Iterable[str]], separators: str, rest: Iterable[str] = ()
) -> Table:
    sample = list(itertools.islice(lines(), SAMPLE_LINES))
    layout = max((_layout(path, sample, each) for each in separators), key=lambda it: it.merit)
    if layout.title_rows:
        logger.info("%s: line %d is the header; the rest above is a title.", path, layout.line)

    def rows(quoted: bool, rest: Iterable[str] = ()) -> Iterator[Record]:
        below = itertools.islice(itertools.chain(lines(), rest), layout.line - 1, None)
        records = _records(path, below, layout.separator, quoted=quoted, start=layout.line)
        return _fitted(path, itertools.islice(records, 1, None), layout)

    # Some programs quote TSV cells and others (GLUE) don't. Take the reading that fits the file.
    quoted = True
    if layout.separator == "\t" and not sample[layout.line - 1].startswith('"'):
        with_quotes, without = _reach(rows(True)), _reach(rows(False))
        quoted = with_quotes >= without
        if not quoted and with_quotes[0] == math.inf:
            logger.warning("%s: quotes that span lines are read as text, a row a line.", path)
    return Table(path, tuple(_trimmed(layout.header)), rows(quoted, rest), layout.line)


def _records(
    path: str,
    lines: Iterable[str],
    separator: str,
    *,
    quoted: bool,
    strict: bool = True,
    start: int = 1,
) -> Iterator[Record]:
    """Every row, blank ones too, with its cells stripped."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    reader = csv.reader(
        ((last := line).replace("\r", " ") + "\n" for line in lines),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    number = start
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells] if last.strip() else []
            number = start + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{path}, line {number}: a quoted cell doesn't end properly ({error}). Put the whole"
            ' cell in quotes, and write each quote inside it twice ("").'
        ) from None


@dataclasses.dataclass(frozen=True)
class _Layout:
    separator: str
    line: int
    header: list[str]
    title_rows: int
    usual_width: int  # more or less than the header's when only one of them ends in a separator
    merit: tuple[bool, int]  # the highest header that all rows fit wins; else, the most rows


def _layout(path: str, sample: list[str], separator: str) -> _Layout:
    records = list(_records(path, sample, separator, quoted=True, strict=False))
    if len(sample) == SAMPLE_LINES and len(records) > 1:
        records.pop()  # the sample may end inside it
    start = _header_index([len(_trimmed(cells)) for _, cells in records])
    line, header = records[start]
    widths = Counter(len(cells) for _, cells in records[start:] if any(cells))
    usual_width = max(widths, key=widths.__getitem__, default=0)
    title_rows = sum(any(cells) for _, cells in records[:start])
    fitting = sum(
        widths[width] for width in {len(header), usual_width} if min(width, len(header)) > 1
    )
    merit = (
        (True, -line) if 1 < fitting == widths[len(header)] == widths.total() else (False, fitting)
    )
    return _Layout(separator, line, header, title_rows, usual_width, merit)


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


def _reach(rows: Iterator[Record]) -> tuple[float, int]:
    """The last line that a reading gets through, and its rows. Stray quotes merge rows."""
    line = count = 0
    try:
        for line, _ in rows:  # noqa: B007
            count += 1
    except UserError:
        return line, count
    return math.inf, count
