"""Writes records as they come: as JSON, as a table, or their vectors as one array."""

import contextlib
import io
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import BinaryIO, TypeVar

import numpy as np
from tqdm import tqdm

from bert.ahead import chunked
from bert.errors import UserError
from bert.files import storage, writing
from bert.files.arrow import load_pyarrow
from bert.files.display import visible_json
from bert.files.formats import extension
from bert.files.json_files import json_line
from bert.tables.table import BINARY_TABLES, Fields
from bert.tables.writers import WRITERS, Write

logger = logging.getLogger(__name__)

Chunk = TypeVar("Chunk", bound=Sized)
STANDARD_OUTPUT = ("-", "/dev/stdout")
LOG_SECONDS = 30


def is_array(path: str) -> bool:
    return extension(path) == "npy"


def check_output(path: str, inputs: Iterable[str | None]) -> None:
    kind = path.lower().rpartition(".")[2] if "." in path else ""
    if kind in (*BINARY_TABLES, "gz") and kind not in WRITERS:
        raise UserError(f"{path}: .{kind} files can't be written. Choose .jsonl.")
    if kind == "parquet":
        load_pyarrow(path)
    if path not in STANDARD_OUTPUT:
        writing.check_output(path, filter(None, inputs))


def count_rows(path: str, rows: Iterable[Fields]) -> int:
    """Finds a bad row, or one that the output's format can't hold, before the work."""
    if (kind := extension(path)) not in ("xlsx", "parquet"):
        return sum(1 for _ in rows)
    count = 0
    with WRITERS[kind](path, io.BytesIO()) as write:
        for chunk in chunked(rows, len, 100_000, 2048):
            write(chunk)
            count += len(chunk)
    return count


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
        elif open_table := WRITERS.get(extension(path)):
            yield stack.enter_context(open_table(path, file))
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
