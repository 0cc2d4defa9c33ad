"""Writes records as a table: CSV, TSV, xlsx, Parquet or a JSON array."""

import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import orjson

from bert.errors import UserError, counted, quoted
from bert.files.arrow import load_pyarrow
from bert.files.display import spreadsheet_cell
from bert.files.frames import Spelt
from bert.files.json_files import json_line
from bert.tables.table import Fields

logger = logging.getLogger(__name__)

Write = Callable[[Iterable[Fields]], None]
EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS = 1_048_576, 16_384, 32_767


def _flat(record: Fields) -> Fields:
    """With a column for each label's score."""
    if not isinstance(scores := record.get("scores"), dict):
        return record
    others = {name: value for name, value in record.items() if name != "scores"}
    return others | {f"scores.{label}": score for label, score in scores.items()}


def _rows(records: Iterable[Fields], columns: list[str]) -> Iterator[list[Any]]:
    """The first record of all fills `columns`, which are then the first row."""
    for record in map(_flat, records):
        if not columns:
            columns += record
            yield columns
        if extra := record.keys() - columns:
            raise UserError(
                f'The key "{min(extra)}" is not in the first row, so a table has no column for '
                "it. Write to a .jsonl file."
            )
        yield [record.get(name) for name in columns]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json_line(value).decode().rstrip()


@contextlib.contextmanager
def _separated(path: str, file: BinaryIO, separator: str) -> Iterator[Write]:
    columns: list[str] = []
    escaped = 0

    def cell(value: Any) -> str | None:
        nonlocal escaped
        if not isinstance(value, str):
            return None if value is None else _text(value)
        escaped += (safe := spreadsheet_cell(value)) != value
        return safe

    def write(records: Iterable[Fields]) -> None:
        rows = (map(cell, row) for row in _rows(records, columns))
        csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
        file.write(text.getvalue().encode())

    yield write
    if escaped:
        logger.warning(
            f"{path}: {counted(escaped, 'cell')} gained an apostrophe, so that no "
            "spreadsheet takes the text for a formula. A .jsonl file keeps texts exact."
        )


@contextlib.contextmanager
def _workbook(path: str, file: BinaryIO) -> Iterator[Write]:
    import xlsxwriter

    columns: list[str] = []
    numbers, packed = itertools.count(), io.BytesIO()

    def check(count: int, limit: int, things: str) -> None:
        if count > limit:
            raise UserError(f"{path}: Excel holds only {limit:,} {things}. Choose .csv or .jsonl.")

    def put(row: int, column: int, value: Any) -> None:
        if isinstance(value, int | float) and abs(value) < 1e15:  # Excel keeps 15 digits
            sheet.write(row, column, value)
        elif value is not None:
            text = _text(value)
            where = f"characters in a cell, and row {row} has more in {quoted(columns[column])}"
            check(len(text.encode("utf-16-le")) // 2, EXCEL_CHARACTERS, where)
            if text.startswith("<r>"):  # XlsxWriter would take it for its own markup
                sheet.write_rich_string(row, column, "<", "r", text[2:])
            else:
                sheet.write_string(row, column, text)

    def write(records: Iterable[Fields]) -> None:
        for values, row in zip(_rows(records, columns), numbers, strict=False):
            check(row, EXCEL_ROWS - 1, "rows below a header")
            check(len(values), EXCEL_COLUMNS, "columns")
            for column, value in enumerate(values):
                put(row, column, value)

    with tempfile.TemporaryDirectory() as folder:
        settings = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        with xlsxwriter.Workbook(packed, settings) as book:
            sheet = book.add_worksheet()
            yield write
    file.write(packed.getbuffer())


@contextlib.contextmanager
def _parquet(path: str, file: BinaryIO) -> Iterator[Write]:
    """Written at the end, since a column's type may show only in its last row."""
    pyarrow, parts = load_pyarrow(path), []

    def simple(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(simple, value))
        if isinstance(value, dict):
            return {name: simple(item) for name, item in value.items()}
        if dataclasses.is_dataclass(value):  # such as an entity
            return orjson.loads(json_line(value))
        return value.original if isinstance(value, Spelt) else value

    def write(records: Iterable[Fields]) -> None:
        rows = list(map(_flat, records))
        names = dict.fromkeys(name for row in rows for name in row)
        parts.append(pyarrow.table({n: [simple(row.get(n)) for row in rows] for n in names}))

    try:
        yield write
        table = pyarrow.concat_tables(parts or [pyarrow.table({})], promote_options="permissive")
        pyarrow.parquet.write_table(table, file)
    except (pyarrow.ArrowException, OverflowError) as error:
        raise UserError(
            f"{path}: Parquet needs one type for each column ({error}). Write to a .jsonl file."
        ) from None


@contextlib.contextmanager
def _json_array(path: str, file: BinaryIO) -> Iterator[Write]:
    marks = itertools.chain([b"\n"], itertools.repeat(b",\n"))
    file.write(b"[")
    yield lambda records: file.writelines(next(marks) + json_line(r).rstrip() for r in records)
    file.write(b"\n]\n")


WRITERS: dict[str, Callable[[str, BinaryIO], contextlib.AbstractContextManager[Write]]] = {
    "csv": functools.partial(_separated, separator=","),
    "tsv": functools.partial(_separated, separator="\t"),
    "xlsx": _workbook,
    "parquet": _parquet,
    "json": _json_array,
}
