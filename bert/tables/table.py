"""Files of every format, and frames, as one kind of table, whose rows are read as needed."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from bert.errors import UserError, listed, quoted
from bert.files.formats import extension
from bert.files.frames import Source, objects_of
from bert.files.json_files import is_json_lines, json_line, parse_objects
from bert.files.lines import read_lines
from bert.files.workbook import read_sheet
from bert.tables.header import Header, HeaderTest, NumberedCells, find_header
from bert.tables.separated import SAMPLE_LINES, fitted, read_separated

Fields = dict[str, Any]  # a row's values by column, as its source has them
TextCell = str | tuple[str, ...]  # a value as text; a list is a tuple
MAX_JSON_KEYS = 1000
BINARY_TABLES = ("xlsx", "xls", "ods", "parquet", "arrow", "feather", "zip", "npz")
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: tuple[str, ...]
    rows: Iterator[tuple[int, Fields]]  # each with its line; a JSON object may lack a column
    header_line: int | None = None  # only CSV, TSV and xlsx have a header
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
        """The columns that a flag gives, with commas between them: by name, else by number."""
        names = [] if not flag else [flag] if flag in self.columns else flag.split(",")
        return [self.find(self.numbered(name) or name.strip()) for name in names]

    def numbered(self, name: str) -> str | None:
        """The third column for "3", unless a column has that name."""
        by_number = {str(number): column for number, column in enumerate(self.columns, 1)}
        return None if self.matches(name) else by_number.get(name.strip())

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
                column.append(
                    tuple(map(as_text, value)) if isinstance(value, list) else as_text(value)
                )
        return lines, cells

    def error(self, problem: str) -> UserError:
        """About the columns, with the remedy that suits the format."""
        place, advice = self.path, f"The columns are: {listed(self.columns)}."
        if self.is_plain_text:
            advice = "A .txt file is read as one text a line. Use .csv, .tsv or .jsonl for a table."
        elif self.header_line:
            place += f", line {self.header_line}"
            advice += " If that line is data, add a header above it or give --noheader."
            advice += " If it is a title, remove it."
        return UserError(f"{place}: {problem} {advice}")


def is_table(path: str) -> bool:
    """Whether the name is that of a table with a header."""
    return extension(path) in ("csv", "tsv", *BINARY_TABLES)


def is_plain_text(path: str, first_line: str) -> bool:
    return extension(path) == "txt" and "\t" not in first_line.strip()


def is_fasttext(path: str, first_line: str) -> bool:
    return extension(path) != "csv" and bool(_FASTTEXT_LABEL.match(first_line.lstrip()))


def is_numbered(name: str) -> bool:
    """Whether this is what a column is called in a table without a header."""
    return bool(re.fullmatch(r"column_\d+", name))


def open_lines(path: str, encoding: str) -> tuple[str, Iterator[str]]:
    """The first line that isn't blank, which shows the format, and all the lines."""
    if extension(path) in BINARY_TABLES:
        raise UserError(f"{path}: .{extension(path)} files can't be read. Save the table as CSV.")
    ahead, lines = itertools.tee(read_lines(path, encoding))
    return next(filter(str.strip, ahead), ""), lines


def read_table(
    source: Source,
    encoding: str = "utf-8",
    names: Collection[str] = (),
    has_header: HeaderTest = None,
    *,
    bare_tabs: bool = False,
) -> Table:
    """Blank rows are skipped. Plain text has the one column `text`, and a row for every line."""
    if table := read_structured(source, encoding, names, has_header):
        return table
    first, lines = open_lines(path := str(source), encoding)
    if not first:
        raise UserError(f"{path} is empty.")
    if is_json_lines(path, first):
        return from_objects(path, parse_objects(lines, path))
    if is_fasttext(path, first):
        return from_fasttext(path, lines)
    if is_plain_text(path, first):
        rows = ((number, {"text": line}) for number, line in enumerate(lines, 1))
        return Table(path, ("text",), rows, is_plain_text=True)
    return from_separated(path, lines, encoding, names, has_header, bare_tabs=bare_tabs)


def read_structured(
    source: Source, encoding: str, names: Collection[str], has_header: HeaderTest
) -> Table | None:
    """A frame, or a file that is not read line by line. None for any other."""
    if objects := objects_of(source, encoding):
        return from_objects(str(source), objects)
    if extension(path := str(source)) != "xlsx":
        return None
    rows = read_sheet(path)
    header = find_header(path, {"": rows[:SAMPLE_LINES]}, names, has_header)
    return _from_cells(path, header, fitted(path, iter(rows[header.line - 1 :]), header, ""))


def from_separated(
    path: str,
    lines: Iterator[str],
    encoding: str,
    names: Collection[str],
    has_header: HeaderTest = None,
    *,
    bare_tabs: bool = False,
    strips: bool = True,
) -> Table:
    """CSV or TSV, whose header is found by `names`. With `bare_tabs`, quotes in TSV are text."""
    separators = "\t,;" if extension(path) == "tsv" else ",;\t"
    header, rows = read_separated(
        path, lines, encoding, separators, names, bare_tabs, has_header, strips
    )
    return _from_cells(path, header, rows)


def _from_cells(path: str, header: Header, rows: Iterator[NumberedCells]) -> Table:
    top, columns = next(rows)
    if header.is_data:
        rows = itertools.chain([(top, columns)], rows)
        columns = [f"column_{number}" for number in range(1, len(columns) + 1)]
    keys = _distinct(columns)
    fields = ((line, dict(zip(keys, cells, strict=True))) for line, cells in rows)
    return Table(path, tuple(columns), fields, None if header.is_data else top)


def from_fasttext(path: str, lines: Iterable[str]) -> Table:
    """From lines such as `__label__good __label__cheap Lovely work`."""
    rows = (
        (n, {"text": _FASTTEXT_LABEL.sub("", line).strip(), "label": _FASTTEXT_LABEL.findall(line)})
        for n, line in enumerate(lines, 1)
        if line.strip()
    )
    return Table(path, ("text", "label"), rows)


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


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else json_line(value).decode().rstrip()
