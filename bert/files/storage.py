"""Finds and reads files, local and remote alike. `bert.files.writing` changes them.

Local paths never import TensorFlow. Paths with a scheme go through `bert.files.remote`.
"""

import contextlib
import errno
import glob
import hashlib
import os
import posixpath
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from bert.errors import UserError
from bert.files import remote


def is_remote(path: str) -> bool:
    return "://" in path


@contextlib.contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turns a failure of the system, or of gzip, into `Cannot <action> <path>: <cause>.`"""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            cause = "the disk is full. Free some space and run the command again"
        raise UserError(f"Cannot {action} {path}: {cause.rstrip('.')}.") from error


def open_binary(path: str) -> BinaryIO:
    with explained("read", path):
        return remote.open_binary(path) if is_remote(path) else open(path, "rb")


def read_bytes(path: str, limit: int | None = None) -> bytes:
    with explained("read", path), open_binary(path) as file:
        data = file.read(-1 if limit is None else limit + 1)
    if limit is not None and len(data) > limit:
        raise UserError(f"{path} is over the limit of {limit:,} bytes for such a file.")
    return data


def digest(path: str) -> str:
    """A short hash of a file's contents."""
    with explained("read", path), open_binary(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]  # type: ignore[call-overload]


def exists(path: str) -> bool:
    with explained("reach", path):
        return remote.call("exists", path) if is_remote(path) else os.path.exists(path)


def is_dir(path: str) -> bool:
    with explained("reach", path):
        return remote.call("isdir", path) if is_remote(path) else os.path.isdir(path)


def list_dir(path: str) -> list[str]:
    """The names in a folder, sorted."""
    with explained("list", path):
        names = remote.call("listdir", path) if is_remote(path) else os.listdir(path)
    return sorted(name.rstrip("/") for name in names)


def expand_patterns(comma_separated: str) -> list[str]:
    """The files that each name, glob or folder stands for: once each, without hidden ones."""
    files: list[str] = []
    for pattern in filter(None, map(str.strip, comma_separated.split(","))):
        pattern = os.path.expanduser(pattern)  # shells leave the ~ in --flag=~/file
        found = [file for path in _matches(pattern) for file in _files_under(path)]
        if not found:
            raise UserError(f"No file matches {pattern}.")
        files += found
    if not files:
        raise UserError(f'"{comma_separated}" names no file.')
    return list(dict.fromkeys(files))


def _matches(pattern: str) -> list[str]:
    if exists(pattern):
        return [pattern]
    with explained("list", pattern):
        if is_remote(pattern):
            return sorted(remote.call("glob", pattern))
        return sorted(glob.glob(pattern, recursive=True))


def _files_under(path: str) -> list[str]:
    if not is_dir(path):
        return [path]
    names = [name for name in list_dir(path) if not name.startswith(".")]
    return [file for name in names for file in _files_under(posixpath.join(path, name))]


def among(path: str, others: Iterable[str]) -> bool:
    return resolved(path) in map(resolved, others)


def is_inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder`, or lies below it."""
    return f"{resolved(path)}/".startswith(f"{resolved(folder)}/")


def is_stream(path: str) -> bool:
    """Whether `path` is a pipe or a device, which must be written to, never replaced."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or path in ("/dev/stdout", "/dev/stderr")


def resolved(path: str) -> str:
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path)
