"""Writes records as they come: as JSON Lines, as a table, or their vectors as one array."""

import contextlib
import csv
import io
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, BinaryIO, TypeVar

import numpy as np
from tqdm import tqdm

from bert.errors import UserError, counted
from bert.files import storage, writing
from bert.files.display import spreadsheet_cell, visible_json
from bert.files.formats import extension
from bert.files.json_files import json_line
from bert.tables.table import BINARY_TABLES, Fields

logger = logging.getLogger(__name__)

Chunk = TypeVar("Chunk", bound=Sized)
Write = Callable[[Iterable[Fields]], None]
STANDARD_OUTPUT = ("-", "/dev/stdout")
LOG_SECONDS = 30
SEPARATORS = {"csv": ",", "tsv": "\t"}


def is_array(path: str) -> bool:
    return extension(path) == "npy"


def check_output(path: str, inputs: Iterable[str | None]) -> None:
    if (kind := path.lower().rpartition(".")[2]) in (*BINARY_TABLES, "gz") and "." in path:
        raise UserError(f"{path}: .{kind} files can't be written. Choose .jsonl.")
    if path not in STANDARD_OUTPUT:
        writing.check_output(path, filter(None, inputs))


@contextlib.contextmanager
def writer(path: str, width: int | None) -> Iterator[Write]:
    """A file appears once it is complete. `width` is that of each record's `embedding`, if any."""
    with contextlib.ExitStack() as stack:
        is_standard = path in STANDARD_OUTPUT  # to open it again would empty a file under `>>`
        file = (
            sys.stdout.buffer if is_standard else stack.enter_context(writing.atomic_writer(path))
        )
        if is_array(path):
            if width is None:
                raise UserError(f"{path}: a .npy file holds vectors. Add --pooling, or use .jsonl.")
            yield stack.enter_context(_array(file, width))
        elif separator := SEPARATORS.get(extension(path)):
            yield (table := _TableWriter(file, separator)).write
            if table.escaped:
                logger.warning(
                    f"{path}: {counted(table.escaped, 'cell')} gained an apostrophe, so that no "
                    "spreadsheet takes the text for a formula. A .jsonl file keeps texts exact."
                )
        else:
            yield lambda records: _json_lines(file, records)


def with_progress(chunks: Iterable[Chunk], total: int | None, path: str) -> Iterator[Chunk]:
    """Shows a bar on a terminal, unless the results go there too. A log gets a line at times."""
    is_crowded = path in STANDARD_OUTPUT and sys.stdout.isatty()
    done, logged = 0, time.monotonic()
    with tqdm(total=total, unit="row", disable=is_crowded or None, leave=False) as bar:
        for chunk in chunks:
            yield chunk
            done += len(chunk)
            bar.update(len(chunk))
            if not sys.stderr.isatty() and time.monotonic() - logged >= LOG_SECONDS:
                logger.info(f"{done:,} of {total:,} rows." if total else f"{done:,} rows so far.")
                logged = time.monotonic()


def _json_lines(file: BinaryIO, records: Iterable[Fields]) -> None:
    lines = map(json_line, records)
    with storage.explained("write", "the results"):
        file.writelines(map(visible_json, lines) if file.isatty() else lines)
        file.flush()  # a program at the other end of a pipe may be waiting for them


@contextlib.contextmanager
def _array(file: BinaryIO, width: int) -> Iterator[Write]:
    """The count is known only at the end. The format leaves room in its header for any."""

    def header(rows: int) -> int:
        file.seek(0)
        fields = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        np.lib.format.write_array_header_1_0(file, fields)
        return file.tell()

    start = header(0)
    yield lambda records: file.writelines(record["embedding"].data for record in records)
    header((file.tell() - start) // (4 * width))


class _TableWriter:
    """The first record's keys are the columns. `scores` has one for each label; lists are JSON."""

    def __init__(self, file: BinaryIO, separator: str) -> None:
        self.file, self.text, self.escaped = file, io.StringIO(), 0
        self.rows: csv.DictWriter[str] = csv.DictWriter(self.text, [], delimiter=separator)

    def write(self, records: Iterable[Fields]) -> None:
        for record in records:
            scores = record.pop("scores") if isinstance(record.get("scores"), dict) else {}
            record |= {f"scores.{label}": score for label, score in scores.items()}
            if not self.rows.fieldnames:
                self.rows.fieldnames = list(record)
                self.rows.writerow({name: self._cell(name) for name in record})
            if extra := record.keys() - self.rows.fieldnames:
                raise UserError(
                    f'The key "{min(extra)}" is not in the first row, so a table has no column for '
                    "it. Write to a .jsonl file."
                )
            self.rows.writerow({name: self._cell(value) for name, value in record.items()})
        self.file.write(self.text.getvalue().encode())
        self.text.seek(0)
        self.text.truncate()

    def _cell(self, value: Any) -> str | None:
        if not isinstance(value, str):
            return None if value is None else json_line(value).decode().rstrip()
        cell = spreadsheet_cell(value)
        self.escaped += cell != value
        return cell
