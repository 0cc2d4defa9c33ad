"""Parquet and Arrow files, through pyarrow, which is an extra."""

import contextlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from bert.errors import UserError
from bert.files import storage
from bert.files.formats import extension

EXTENSIONS = ("parquet", "arrow", "feather")
BATCH_ROWS = 1024


def load_pyarrow(path: str) -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"{path}: this needs pyarrow. Run: pip install pyarrow") from None
    return pyarrow


def read_rows(path: str) -> Iterator[dict[str, Any]]:
    with _opened(path) as (schema, batches):
        if len(set(schema.names)) < len(schema.names):
            raise UserError(f"{path}: two columns have the same name. Rename one.")
        for batch in batches:
            yield from batch.to_pylist()


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Iterator[Any]]]:
    pyarrow = load_pyarrow(path)
    with storage.explained("read", path), storage.open_binary(path) as file:
        try:
            yield _batches(pyarrow, path, file)
        except (pyarrow.ArrowException, UnicodeError, OverflowError) as error:
            kind = extension(path)
            raise UserError(f"{path} can't be read as a .{kind} file: {error}") from None


def _batches(pyarrow: Any, path: str, file: BinaryIO) -> tuple[Any, Iterator[Any]]:
    if extension(path) == "parquet":
        table = pyarrow.parquet.ParquetFile(file)
        return table.schema_arrow, table.iter_batches(BATCH_ROWS)
    is_stream = file.read(6) != b"ARROW1"  # Hugging Face's datasets are saved as streams
    file.seek(0)
    if is_stream:
        return (table := pyarrow.ipc.open_stream(file)).schema, iter(table)
    table = pyarrow.ipc.open_file(file)
    return table.schema, map(table.get_batch, range(table.num_record_batches))
