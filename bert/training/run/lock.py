"""Keeps a second process out of a run's folder. A killed one leaves nothing to remove by hand.

On a file system that is a lock, which the system frees. An object store has none, so there it is a
lease: the holder keeps rewriting a file, and a newcomer watches whether that file still changes.
"""

import contextlib
import itertools
import logging
import os
import posixpath
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator

import filelock

from bert.errors import UserError
from bert.files import storage, writing

logger = logging.getLogger(__name__)

RENEWAL_SECONDS = 10.0
_RENEWALS_TO_WATCH = 3


@contextlib.contextmanager
def locked(folder: str) -> Iterator[Callable[[], None]]:
    """Gives a function to call before writing, which fails if the folder has been lost since."""
    path = posixpath.join(folder, ".lock")
    if storage.is_remote(folder):
        with _leased(folder, path) as confirm:
            yield confirm
        return
    if os.path.islink(path) or (os.path.exists(path) and os.path.getsize(path)):
        raise _foreign(path)
    lock = filelock.FileLock(path, timeout=0)
    with storage.explained("lock", folder):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise _taken(folder) from None
    held = os.stat(path)

    def confirm_file() -> None:
        if not (os.path.exists(path) and os.path.samestat(held, os.stat(path))):
            raise UserError(f"{folder} was deleted or moved during the run. Start again.")

    try:
        yield confirm_file
    finally:
        lock.release()


@contextlib.contextmanager
def _leased(folder: str, path: str) -> Iterator[Callable[[], None]]:
    def read() -> bytes:
        return storage.read_bytes(path) if storage.exists(path) else b""

    def write() -> None:  # always of one size, since TensorFlow caches an object's for 5 seconds
        writing.write_bytes(path, b"%s %012d" % (token, next(renewals)))

    def confirm() -> None:
        if not read().startswith(token):
            raise _taken(folder)

    def renew() -> None:
        while not released.wait(RENEWAL_SECONDS):
            with contextlib.suppress(UserError):  # the trainer's own `confirm` reports it
                confirm()
                write()

    token, renewals, released = secrets.token_hex(8).encode(), itertools.count(), threading.Event()
    if found := read():
        if not re.fullmatch(rb"[0-9a-f]{16} \d{12}", found):
            raise _foreign(path)
        seconds = _RENEWALS_TO_WATCH * RENEWAL_SECONDS
        logger.info(f"Waiting {seconds:.0f} s to see whether another process still uses {folder}.")
        time.sleep(seconds)
        if read() not in (found, b""):
            raise _taken(folder)
    write()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield confirm
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(UserError):
            confirm()
            writing.remove(path)


def _taken(folder: str) -> UserError:
    return UserError(f"Another process is training in {folder}.")


def _foreign(path: str) -> UserError:
    return UserError(f"{path} is not the lock of a run. Move it out of that folder.")
