"""CSV, TSV, JSON Lines and plain text as one kind of table. Cells stay text, as typed."""

import dataclasses
import itertools
import posixpath
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import is_json_lines, json_line, parse_objects
from bert.files.lines import read_lines
from bert.tables.header import NumberedCells
from bert.tables.separated import SAMPLE_LINES, read_separated

Cell = str | tuple[str, ...]  # a JSON list is a tuple
MAX_JSON_KEYS = 1000
BINARY_TABLES = ("xlsx", "xls", "ods", "parquet", "arrow", "zip", "npz")
SEPARATORS = ",;\t"


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: tuple[str, ...]
    rows: Iterator[tuple[int, list[Any]]]  # a line number, and a stripped `Cell` for each column
    header_line: int | None = None  # JSON Lines and plain text have no header
    is_plain_text: bool = False


def extension(path: str) -> str:
    """In lower case and without its dot. That of a.csv.gz is csv."""
    return posixpath.splitext(path.lower().removesuffix(".gz"))[1][1:]


def is_table(path: str) -> bool:
    """Whether the name is that of a table with a header."""
    return extension(path) in ("csv", "tsv", *BINARY_TABLES)


def is_plain_text(path: str, first_line: str) -> bool:
    return extension(path) == "txt" and "\t" not in first_line.strip()


def read_table(
    path: str, encoding: str = "utf-8", names: Collection[str] = (), *, bare_tabs: bool = False
) -> Table:
    """Blank rows are skipped. Plain text has the one column `text`, and a row for every line.

    The header is found by any of `names`. With `bare_tabs`, quotes in a TSV file are text.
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
    if is_plain_text(path, first):
        rows = ((number, [line.strip()]) for number, line in enumerate(lines(), 1))
        return Table(path, ("text",), rows, is_plain_text=True)
    ends_at_cr = "\r" in first  # Excel for Mac ends rows with CR, and keeps LF for inside cells
    separators = "\t,;" if kind == "tsv" else SEPARATORS
    return _with_header(path, read_separated(path, lines, separators, names, bare_tabs=bare_tabs))


def stream_table(path: str, lines: Iterator[str], names: Collection[str] = ()) -> Table:
    """CSV or TSV that is read once and not kept, so its first lines alone decide the quoting."""
    head = list(itertools.islice(lines, SAMPLE_LINES))
    return _with_header(path, read_separated(path, lambda: head, SEPARATORS, names, rest=lines))


def _with_header(path: str, records: Iterator[NumberedCells]) -> Table:
    line, names = next(records)
    return Table(path, tuple(names), records, line)


def _json_table(path: str, lines: Iterable[str]) -> Table:
    """Keys that differ only in case are one column, unless an object has both."""
    objects = parse_objects(lines, path)
    sample = list(itertools.islice(objects, SAMPLE_LINES))
    keys: dict[str, str] = {}  # each with its folded form
    spellings: dict[str, str] = {}
    for _, record in sample:
        for key in record:
            if key not in keys and spellings.setdefault(_folded(key), key) in record:
                keys[key] = _folded(key)
    if len(keys) > MAX_JSON_KEYS:
        raise UserError(f"{path}: the objects' keys are over the limit of {MAX_JSON_KEYS}.")

    def cells(record: dict[str, Any]) -> list[Cell]:
        others = {_folded(key): value for key, value in record.items() if key not in keys}
        return [_json_cell(record.get(key, others.get(folded))) for key, folded in keys.items()]

    rows = ((number, cells(record)) for number, record in itertools.chain(sample, objects))
    return Table(path, tuple(map(str.strip, keys)), rows)


def _folded(key: str) -> str:
    return key.strip().casefold()


def _json_cell(value: Any) -> Cell:
    return tuple(map(_json_text, value)) if isinstance(value, list) else _json_text(value)


def _json_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else json_line(value).decode().rstrip()
