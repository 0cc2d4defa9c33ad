"""Local and remote paths behind one set of functions. A written file is whole or absent.

Local paths never import TensorFlow. Paths with a scheme go through `bert.files.remote`.
"""

import contextlib
import errno
import glob
import hashlib
import os
import posixpath
import secrets
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, Literal

from bert.errors import UserError
from bert.files import remote

PARTIAL = ".partial"

_discards_writes = False


def discard_writes() -> None:
    """From now on this process changes no file. Of several workers, all but one call it."""
    global _discards_writes
    _discards_writes = True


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


def read_bytes(path: str) -> bytes:
    with explained("read", path), open_binary(path) as file:
        return file.read()


def digest(path: str) -> str:
    """Of a file's contents."""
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


def make_dirs(path: str) -> None:
    if _discards_writes:
        return
    with explained("create the folder", path):
        if is_remote(path):
            remote.call("makedirs", path)
        else:
            os.makedirs(path or ".", exist_ok=True)


def remove(path: str) -> None:
    """Removes a file or a tree, if it is there."""
    if _discards_writes:
        return
    with explained("remove", path), contextlib.suppress(FileNotFoundError):
        if is_remote(path):
            remote.call("rmtree" if is_dir(path) else "remove", path)
        elif is_dir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.remove(path)


def remove_partials(folder: str) -> None:
    """Removes what killed writers left in a folder. Call it only while nobody writes there."""
    for name in list_dir(folder) if is_dir(folder) else ():
        if _is_partial(name):
            remove(posixpath.join(folder, name))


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


@contextlib.contextmanager
def atomic_writer(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and durable. Makes its folder."""
    with explained("write", path):
        if _discards_writes or is_stream(path):
            with open(os.devnull if _discards_writes else path, "wb") as file:
                yield file
            return
        target = _resolved(path)
        with _staged(target) as partial:
            with _durable_writer(partial) as file:
                yield file
            _rename(partial, target)


def write_bytes(path: str, data: bytes) -> None:
    with atomic_writer(path) as file:
        file.write(data)


def append(path: str, data: bytes) -> None:
    """Durable, but a kill may leave a part of `data`. An object store has to write it all again."""
    if _discards_writes:
        return
    if is_remote(path) or not exists(path):
        write_bytes(path, (read_bytes(path) if exists(path) else b"") + data)
        return
    with explained("write", path), _durable_writer(path, "ab") as file:
        file.write(data)


def write_folder(path: str, files: Mapping[str, bytes]) -> None:
    """Replaces a folder. The old one goes only after the new one is durable.

    If just one file differs, as when a model gets new weights, a kill leaves the old or the new.
    Otherwise it may leave none. An object store can't rename a folder: there the last file goes
    first and comes last, so make it the one without which readers refuse the folder.
    """
    if _discards_writes:
        return
    target = _resolved(path)
    names = {name for name in list_dir(target) if not _is_partial(name)} if is_dir(target) else None
    with explained("write", path), _staged(target) as new, _staged(target) as old:
        if names == files.keys():
            changed = [name for name in files if not _holds(f"{target}/{name}", files[name])]
            if len(changed) <= 1:
                for name in changed:
                    write_bytes(f"{target}/{name}", files[name])
                return
        for name, data in files.items():
            make_dirs(posixpath.dirname(f"{new}/{name}"))
            with _durable_writer(f"{new}/{name}") as file:
                file.write(data)
        if is_remote(target):
            for name in list(files)[-1:]:
                remove(f"{target}/{name}")
            remove(target)
            for name in files:
                make_dirs(posixpath.dirname(f"{target}/{name}"))
                _rename(f"{new}/{name}", f"{target}/{name}")
            return
        make_dirs(new)
        _sync_folder(new)
        try:
            if exists(target):
                os.replace(target, old)
            _rename(new, target)
        finally:
            if exists(old) and not exists(target):
                _rename(old, target)


def check_output(path: str, inputs: Iterable[str] = ()) -> None:
    """Fails now if the file `path` can't be written later, or if writing it would lose an input."""
    if _discards_writes or is_stream(path):
        return
    target = _resolved(path)
    if among(path, inputs):
        raise UserError(f"{path} is both an input and an output. Choose another output path.")
    if is_dir(path) or path.endswith("/"):
        raise UserError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    with explained("write", path), _staged(target) as probe, _durable_writer(probe) as file:
        file.write(b"\n")


def among(path: str, others: Iterable[str]) -> bool:
    return _resolved(path) in map(_resolved, others)


def is_inside(path: str, folder: str) -> bool:
    """Whether `path` is `folder`, or lies below it."""
    return f"{_resolved(path)}/".startswith(f"{_resolved(folder)}/")


def is_stream(path: str) -> bool:
    """Whether `path` is a pipe or a device, which must be written to, never replaced."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or path in ("/dev/stdout", "/dev/stderr")


def _is_partial(name: str) -> bool:
    return name.startswith(".") and name.endswith(PARTIAL)


def _holds(path: str, data: bytes) -> bool:
    """Reads no further than the first difference."""
    size = remote.CHUNK_BYTES
    with open_binary(path) as file:
        return all(file.read(size) == data[at : at + size] for at in range(0, len(data) + 1, size))


def _resolved(path: str) -> str:
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path)


@contextlib.contextmanager
def _staged(path: str) -> Iterator[str]:
    """An unused hidden name beside `path`. Whatever still has that name at the end is removed."""
    folder = path.rpartition("/")[0] if is_remote(path) else os.path.dirname(path)
    make_dirs(folder)
    partial = posixpath.join(folder, f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        yield partial
    finally:
        with contextlib.suppress(UserError):  # a leftover must not hide the first failure
            remove(partial)


@contextlib.contextmanager
def _durable_writer(path: str, mode: Literal["wb", "ab"] = "wb") -> Iterator[BinaryIO]:
    with remote.writer(path) if is_remote(path) else open(path, mode) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _rename(source: str, target: str) -> None:
    if is_remote(target):
        remote.call("rename", source, target, overwrite=True)
    else:
        os.replace(source, target)
        _sync_folder(os.path.dirname(target))


def _sync_folder(path: str) -> None:
    with contextlib.suppress(OSError):  # Windows and some network file systems can't
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
