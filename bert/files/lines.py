"""Reads text files as lines, in the encoding given. It never guesses one."""

import gzip
import io
from collections.abc import Iterator

from bert.errors import UserError
from bert.files import storage

MAX_LINE_CHARACTERS = 100_000_000


def read_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    """Streams a file, or a .gz file, without its BOM and line ends.

    Lines end at LF or CRLF, as `wc -l` counts them. CR ends lines only in a file without any LF.
    """
    limit = MAX_LINE_CHARACTERS
    for number, line in enumerate(read_pieces(path, encoding, limit + 2), 1):
        if len(line) > limit:
            raise UserError(f"{path}, line {number}: it is over the limit of {limit:,} characters.")
        if number == 1 and not line.endswith("\n"):
            yield from line.removesuffix("\r").split("\r")
        else:
            yield line.rstrip("\r\n")


def read_pieces(path: str, encoding: str | None, size: int) -> Iterator[str]:
    """The lines with their ends, in pieces of `size` at most.

    `encoding` is what --encoding says, or None for a file that is always UTF-8, such as a config.
    """
    with storage.explained("read", path), storage.open_binary(path) as file:
        data = gzip.GzipFile(fileobj=file) if path.lower().endswith(".gz") else file
        try:
            text = io.TextIOWrapper(data, encoding or "utf-8", newline="\n")
        except LookupError:
            raise UserError(f"--encoding={encoding}: there is no such text encoding.") from None
        number = 1
        try:
            piece = text.readline(size)
            if piece.count("\0") > len(piece) // 4:  # UTF-16 without a BOM, or binary data
                raise UnicodeError("NUL bytes")
            piece = piece.removeprefix("\ufeff")
            while piece:
                yield piece
                number += piece[-1] == "\n"
                piece = text.readline(size)
        except UnicodeError as error:
            found = str(error)
            if isinstance(error, UnicodeDecodeError):  # text is decoded a chunk ahead of the lines
                number += error.object[: error.start].decode(error.encoding, "ignore").count("\n")
                found = f"byte 0x{error.object[error.start]:02x}"
            remedy = ", or name its encoding, as in --encoding=cp1252 or --encoding=utf-16"
            raise UserError(
                f"{path}, line {number}: this is not {text.encoding} text ({found}). Save the file"
                f" as UTF-8{remedy if encoding else ''}."
            ) from None


def count_checked_lines(path: str, encoding: str) -> int | None:
    """Reads a file through, so that a bad line shows before the long work. None for a pipe."""
    return None if storage.is_stream(path) else sum(1 for _ in read_lines(path, encoding))
