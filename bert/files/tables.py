"""CSV, TSV, JSON Lines and plain text as one kind of table. Cells stay text, as typed."""

import dataclasses
import itertools
import posixpath
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import is_json_lines, parse_objects
from bert.files.lines import read_lines
from bert.files.separated import SAMPLE_LINES, Record, read_separated

Cell = str | tuple[str, ...]  # a JSON list is a tuple
MAX_JSON_KEYS = 1000
BINARY_TABLES = ("xlsx", "xls", "ods", "parquet", "arrow", "zip")


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: tuple[str, ...]
    rows: Iterator[tuple[int, list[Any]]]  # a line number, and a stripped `Cell` for each column
    header_line: int | None = None  # JSON Lines and plain text have no header
    has_title: bool = False
    is_plain_text: bool = False


def extension(path: str) -> str:
    """In lower case and without its dot. That of a.csv.gz is csv."""
    return posixpath.splitext(path.lower().removesuffix(".gz"))[1][1:]


def is_table(path: str) -> bool:
    """Whether the name is that of a table with a header."""
    return extension(path) in ("csv", "tsv", *BINARY_TABLES)


def read_table(path: str, encoding: str = "utf-8", *, usually_bare: bool = False) -> Table:
    """Blank rows are skipped. A .txt file with no tab in its first line has the column `text`.

    With `usually_bare`, quotes in a TSV file are text unless the file shows that they are not.
    """
    kind = extension(path)
    if kind in BINARY_TABLES:
        raise UserError(f"{path}: .{kind} files can't be read. Save the table as CSV.")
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
    if kind == "txt" and "\t" not in first.strip():
        rows = ((number, [line.strip()]) for number, line in enumerate(lines(), 1) if line.strip())
        return Table(path, ("text",), rows, is_plain_text=True)
    ends_at_cr = "\r" in first  # Excel for Mac ends rows with CR, and keeps LF for inside cells
    separators = "\t,;" if kind == "tsv" else ",;\t"
    return _with_header(path, *read_separated(path, lines, separators, usually_bare=usually_bare))


def stream_table(path: str, lines: Iterator[str]) -> Table:
    """CSV or TSV that is read once and not kept, so its first lines alone decide the quoting."""
    head = list(itertools.islice(lines, SAMPLE_LINES))
    return _with_header(path, *read_separated(path, lambda: head, ",;\t", rest=lines))


def _with_header(path: str, records: Iterator[Record], has_title: bool) -> Table:
    line, names = next(records, (1, []))
    return Table(path, tuple(names), records, line, has_title)


def _json_table(path: str, lines: Iterable[str]) -> Table:
    objects = parse_objects(lines, path)
    sample = list(itertools.islice(objects, SAMPLE_LINES))
    keys = list(dict.fromkeys(key for _, record in sample for key in record))
    if len(keys) > MAX_JSON_KEYS:
        raise UserError(f"{path}: the objects' keys are over the limit of {MAX_JSON_KEYS}.")
    rows = (
        (number, [_json_cell(record.get(key)) for key in keys])
        for number, record in itertools.chain(sample, objects)
    )
    return Table(path, tuple(map(str.strip, keys)), rows)


def _json_cell(value: Any) -> Cell:
    return tuple(map(_json_text, value)) if isinstance(value, list) else _json_text(value)


def _json_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else orjson.dumps(value).decode()
