"""`tf.io.gfile`, made to behave like local files: real binary streams, and `OSError`.

On gs:// an object appears whole when its file is closed, even if the writer failed half-way, and a
rename is a copy and a delete of each object. So `writing` writes under another name there too.
"""

import contextlib
import errno
import io
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO

CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def _gfile(path: str) -> Iterator[Any]:
    import tensorflow as tf

    scheme = path.partition("://")[0]
    if scheme not in tf.io.gfile.get_registered_schemes():
        raise OSError(f"{scheme}:// is not supported. Use a local path, a mounted bucket or gs://")
    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, "No such file or directory") from error
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def call(function: str, path: str, *arguments: str, **keywords: bool) -> Any:
    """Calls `tf.io.gfile.<function>`."""
    with _gfile(path) as gfile:
        return getattr(gfile, function)(path, *arguments, **keywords)


class _Reader(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self.name = path
        with _gfile(path) as gfile:
            self._file = gfile.GFile(path, "rb")
            self._size = self._file.size()  # a GFile opens lazily; this finds a missing one now

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _gfile(self.name):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        with _gfile(self.name):
            return self._file.read()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _gfile(self.name):
            self._file.seek(offset + (0, self._file.tell(), self._size)[whence])
            return self._file.tell()


def open_binary(path: str) -> BinaryIO:
    return io.BufferedReader(_Reader(path), CHUNK_BYTES)


@contextlib.contextmanager
def writer(path: str) -> Iterator[Any]:
    """A local file, so that it can seek, which is uploaded if the block succeeds."""
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        with _gfile(path) as gfile, gfile.GFile(path, "wb") as upload:
            upload.write(b"")  # or an empty file would never be created
            shutil.copyfileobj(file, upload, CHUNK_BYTES)
