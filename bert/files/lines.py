"""Bytes become text here and nowhere else: in the encoding given, with no guessing."""

import gzip
import io
from collections.abc import Iterator

from bert.errors import UserError
from bert.files import storage

MAX_LINE_CHARACTERS = 100_000_000


def read_lines(
    path: str, encoding: str = "utf-8", *, limit: int = MAX_LINE_CHARACTERS
) -> Iterator[str]:
    """Streams a file, or a .gz file, without its BOM and line ends.

    Lines end at LF or CRLF, as `wc -l` counts them. CR ends lines only in a file without any LF.
    """
    with storage.explained("read", path), storage.open_binary(path) as file:
        data = gzip.GzipFile(fileobj=file) if path.lower().endswith(".gz") else file
        try:
            text = io.TextIOWrapper(data, encoding, newline="\n")
        except LookupError:
            raise UserError(f"--encoding={encoding}: there is no such text encoding.") from None
        number = 1
        try:
            while line := text.readline(limit + 1):
                if len(line) > limit:
                    raise UserError(
                        f"{path}, line {number}: it is over the limit of {limit:,} characters."
                    )
                if number == 1:
                    if line.count("\0") > len(line) // 4:  # UTF-16 without a BOM, or binary data
                        raise UnicodeError("NUL bytes")
                    line = line.removeprefix("\ufeff")
                    if not line.endswith("\n"):
                        yield from line.removesuffix("\r").split("\r") if line else ()
                        return
                yield line.rstrip("\r\n")
                number += 1
        except UnicodeError as error:
            found = str(error)
            if isinstance(error, UnicodeDecodeError):  # text is decoded a chunk ahead of the lines
                number += error.object[: error.start].decode(error.encoding, "ignore").count("\n")
                found = f"byte 0x{error.object[error.start]:02x}"
            raise UserError(
                f"{path}, line {number}: this is not {encoding} text ({found}). Save the file as"
                " UTF-8, or name its encoding, as in --encoding=cp1252 or --encoding=utf-16."
            ) from None


def count_checked_lines(path: str, encoding: str) -> int | None:
    """Reads a file through, so that a bad line shows before the long work. None for a pipe."""
    return None if storage.is_stream(path) else sum(1 for _ in read_lines(path, encoding))
