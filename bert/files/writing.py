"""Every change to a file, local or remote. A written file is whole or absent."""

import contextlib
import os
import posixpath
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, Literal

from bert.errors import UserError
from bert.files import remote, storage
from bert.files.storage import exists, explained, is_dir, is_remote, list_dir

PARTIAL = ".partial"
_PARTIAL_NAME = re.compile(r"\.[0-9a-f]{16}\.partial")


def make_dirs(path: str) -> None:
    with explained("create the folder", path):
        if is_remote(path):
            remote.call("makedirs", path)
        else:
            os.makedirs(path or ".", exist_ok=True)


def remove(path: str) -> None:
    """Removes a file, if it is there."""
    with explained("remove", path), contextlib.suppress(FileNotFoundError):
        remote.call("remove", path) if is_remote(path) else os.remove(path)


def remove_partials(folder: str) -> None:
    """Removes what killed writers left in a folder. Call it only while nobody writes there."""
    for name in list_dir(folder) if is_dir(folder) else ():
        if _PARTIAL_NAME.fullmatch(name):
            remove(posixpath.join(folder, name))


@contextlib.contextmanager
def atomic_writer(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and durable. Makes its folder."""
    with explained("write", path):
        if storage.is_stream(path):
            with open(path, "wb") as file:
                yield file
            return
        target = storage.resolved(path)
        with _staged(target) as partial:
            with _durable_writer(partial) as file:
                yield file
            _rename(partial, target)


def write_bytes(path: str, data: bytes) -> None:
    with atomic_writer(path) as file:
        file.write(data)


def append(path: str, data: bytes) -> None:
    """Durable, but a kill may leave a part of `data`. An object store has to write it all again."""
    if is_remote(path) or not exists(path):
        write_bytes(path, (storage.read_bytes(path) if exists(path) else b"") + data)
        return
    with explained("write", path), _durable_writer(path, "ab") as file:
        file.write(data)


def write_folder(path: str, files: Mapping[str, bytes], stale: Iterable[str] = ()) -> None:
    """Writes files that belong together, removes the `stale` ones, and touches no other.

    Nothing changes until all the new files are durable. If several differ, the last file goes first
    and comes last, so make it the one without which readers refuse the folder.
    """
    paths = {storage.resolved(posixpath.join(path, name)): data for name, data in files.items()}
    changed = [each for each, data in paths.items() if not holds(each, data)]
    doomed = [posixpath.join(path, name) for name in stale]
    if len(changed) + len(doomed) > 1:
        last = list(paths)[-1]
        changed, doomed = [*(each for each in changed if each != last), last], [last, *doomed]
    with explained("write", path), contextlib.ExitStack() as stack:
        partials = {each: stack.enter_context(_staged(each)) for each in changed}
        for each, partial in partials.items():
            with _durable_writer(partial) as file:
                file.write(paths[each])
        for each in doomed:
            remove(each)
        for each, partial in partials.items():
            _rename(partial, each)


def check_output(path: str, inputs: Iterable[str] = ()) -> None:
    """Fails now if the file `path` can't be written later, or if writing it would lose an input."""
    if storage.is_stream(path):
        return
    target = storage.resolved(path)
    check_not_input(path, inputs, "Choose another output path.")
    if is_dir(path) or path.endswith("/"):
        raise UserError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    with explained("write", path), _staged(target) as probe, _durable_writer(probe) as file:
        file.write(b"\n")


def check_not_input(path: str, inputs: Iterable[str], remedy: str) -> None:
    if storage.among(path, inputs):
        raise UserError(f"{path} is both an input and an output. {remedy}")


def holds(path: str, data: bytes) -> bool:
    """Whether `path` is a file of just these bytes. Reads no further than the first difference."""
    if not exists(path) or is_dir(path):
        return False
    size = remote.CHUNK_BYTES
    with storage.open_binary(path) as file:
        return all(file.read(size) == data[at : at + size] for at in range(0, len(data) + 1, size))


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
