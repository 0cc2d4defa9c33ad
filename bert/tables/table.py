"""CSV, TSV, JSON Lines and plain text as one kind of table, whose rows are read as needed."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from bert.errors import UserError, listed, quoted
from bert.files.formats import extension
from bert.files.frames import Source, objects_of
from bert.files.json_files import is_json_lines, json_line, parse_objects
from bert.files.lines import read_lines
from bert.tables.separated import SAMPLE_LINES, read_separated

Fields = dict[str, Any]  # a row's values by column, as its source has them
TextCell = str | tuple[str, ...]  # a value as text; a list is a tuple
MAX_JSON_KEYS = 1000
BINARY_TABLES = ("xlsx", "xls", "ods", "parquet", "arrow", "feather", "zip", "npz")


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: tuple[str, ...]
    rows: Iterator[tuple[int, Fields]]  # each with its line; a JSON object may lack a column
    header_line: int | None = None  # JSON Lines and plain text have no header
    is_plain_text: bool = False

    def matches(self, name: str) -> list[str]:
        """The columns of this name, in any case unless one has it exactly."""
        alike = [column for column in self.columns if _folded(column) == _folded(name)]
        return [column for column in alike if column == name] or alike

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        if not (found := self.matches(name)):
            raise self.error(f"no column is named {quoted(name)}.")
        if len(found) > 1:
            raise UserError(
                f"{self.path}: {len(found)} columns are named {quoted(name)}. Rename one."
            )
        return found[0]

    def named(self, flag: str | None) -> list[str]:
        """The columns that a flag names: one, or several with commas between them."""
        names = [] if not flag else [flag] if flag in self.columns else flag.split(",")
        return [self.find(name.strip()) for name in names]

    def cells(
        self, rows: Iterable[tuple[int, Fields]]
    ) -> tuple[list[int], dict[str, list[TextCell]]]:
        """The lines of these rows, and each column's cells as text."""
        lines: list[int] = []
        cells: dict[str, list[TextCell]] = {name: [] for name in self.columns}
        for line, fields in rows:
            lines.append(line)
            for name, column in cells.items():
                value = fields.get(name)
                column.append(tuple(map(_text, value)) if isinstance(value, list) else _text(value))
        return lines, cells

    def error(self, problem: str) -> UserError:
        """About the columns, with the remedy that suits the format."""
        place, advice = self.path, f"The columns are: {listed(self.columns)}."
        if self.is_plain_text:
            advice = "A .txt file is read as one text a line. Use .csv, .tsv or .jsonl for a table."
        elif self.header_line:
            place += f", line {self.header_line}"
            advice += " If that line is data, add a header above it. If it is a title, remove it."
        return UserError(f"{place}: {problem} {advice}")


def is_table(path: str) -> bool:
    """Whether the name is that of a table with a header."""
    return extension(path) in ("csv", "tsv", *BINARY_TABLES)


def is_plain_text(path: str, first_line: str) -> bool:
    return extension(path) == "txt" and "\t" not in first_line.strip()


def open_lines(path: str, encoding: str) -> tuple[str, Iterator[str]]:
    """The first line that isn't blank, which shows the format, and all the lines."""
    if extension(path) in BINARY_TABLES:
        raise UserError(f"{path}: .{extension(path)} files can't be read. Save the table as CSV.")
    ahead, lines = itertools.tee(read_lines(path, encoding))
    return next(filter(str.strip, ahead), ""), lines


def read_table(
    source: Source, encoding: str = "utf-8", names: Collection[str] = (), *, bare_tabs: bool = False
) -> Table:
    """Blank rows are skipped. Plain text has the one column `text`, and a row for every line."""
    path = str(source)
    if objects := objects_of(source, encoding):
        return from_objects(path, objects)
    first, lines = open_lines(path, encoding)
    if not first:
        raise UserError(f"{path} is empty.")
    if is_json_lines(path, first):
        return from_objects(path, parse_objects(lines, path))
    if is_plain_text(path, first):
        rows = ((number, {"text": line}) for number, line in enumerate(lines, 1))
        return Table(path, ("text",), rows, is_plain_text=True)
    return from_separated(path, lines, encoding, names, bare_tabs=bare_tabs)


def from_separated(
    path: str,
    lines: Iterator[str],
    encoding: str,
    names: Collection[str],
    *,
    bare_tabs: bool = False,
) -> Table:
    """CSV or TSV, whose header is found by `names`. With `bare_tabs`, quotes in TSV are text."""
    separators = "\t,;" if extension(path) == "tsv" else ",;\t"
    rows = read_separated(path, lines, encoding, separators, names, bare_tabs)
    header_line, columns = next(rows)
    keys = _distinct(columns)
    fields = ((line, dict(zip(keys, cells, strict=True))) for line, cells in rows)
    return Table(path, tuple(columns), fields, header_line)


def from_objects(
    path: str, rows: Iterator[tuple[int, Fields]], sample: int = SAMPLE_LINES
) -> Table:
    """The keys of the first `sample` objects are the columns.

    Keys that differ only in case are one column, unless an object has both.
    """
    head = list(itertools.islice(rows, sample))
    columns: dict[str, None] = {}
    spellings: dict[str, str] = {}
    for _, fields in head:
        columns |= {
            key: None for key in fields if spellings.setdefault(_folded(key), key) in fields
        }
    if len(columns) > MAX_JSON_KEYS:
        raise UserError(f"{path}: the objects' keys are over the limit of {MAX_JSON_KEYS}.")

    def column_of(key: str, fields: Fields) -> str:
        column = key if key in columns else spellings.get(_folded(key), key)
        return key if column in fields else column

    respelt = (
        (line, {column_of(key, fields): value for key, value in fields.items()})
        for line, fields in itertools.chain(head, rows)
    )
    return Table(path, tuple(columns), respelt)


def _distinct(names: Sequence[str]) -> list[str]:
    """A name that repeats gains its column's number, so that no column is lost."""
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        while name in distinct:
            name += f"_{number}"
        distinct[name] = None
    return list(distinct)


def _folded(name: str) -> str:
    return name.strip().casefold()


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else json_line(value).decode().rstrip()
