"""One file that `torch.save` wrote, read without PyTorch.

A pickle describes each tensor as a view of a storage, and the storages' bytes lie outside it:

    since PyTorch 1.6   a zip file of data.pkl, and data/KEY for each storage
    before              five pickles, and then each storage after its length
"""

import io
import math
import os
import struct
import threading
import weakref
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from bert.checkpoints.pickles import RefusedError, as_dict, read_pickle
from bert.checkpoints.tensors import DamagedCheckpointError, Shape, Stored, blaming
from bert.errors import UserError, quoted

MAX_PICKLE_BYTES = 2_000_000  # a tensor takes about 150
_MAX_VALUES_PER_BYTE = 4  # as if each float32 weight were tied to 15 others
_MAGIC = 0x1950A86A20F9469CFC6C
_CHUNK_BYTES = 1 << 20
_FLOATS = {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": ml_dtypes.bfloat16}
_OTHERS = {"Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "?"}


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: np.dtype
    count: int


@dataclass(frozen=True)
class _Tensor:
    storage: _Storage
    offset: int  # this and the strides count values, not bytes
    shape: Shape
    strides: Shape

    @property
    def span(self) -> int:
        """How many values lie from its first to its last."""
        steps = ((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return 1 + sum(steps) if all(self.shape) else 0


@dataclass
class _Extent:
    """Where a storage's bytes are in the file."""

    start: int
    size: int
    checksum: int | None = None  # while it is yet to be verified


def open_pytorch(path: str, local_path: str) -> Stored:
    try:
        with blaming(path):
            reader = _TorchFile(path, local_path)
    except DamagedCheckpointError as error:
        if not isinstance(error.__cause__, RefusedError):
            raise
        raise UserError(
            f"{path} {error.__cause__}. Only an uncompressed dict of plain tensors is read, so "
            "no code runs. If you trust the model, load it in transformers and call "
            "save_pretrained()."
        ) from None
    return Stored({name: tensor.shape for name, tensor in reader.tensors.items()}, reader.read)


class _TorchFile:
    def __init__(self, path: str, local_path: str) -> None:
        self.path, self.lock = path, threading.Lock()
        self.file = open(local_path, "rb")  # noqa: SIM115  (for as long as the reader lives)
        weakref.finalize(self, self.file.close)
        self.size = os.fstat(self.file.fileno()).st_size
        self.storages: dict[str, _Storage] = {}
        self.extents: dict[str, _Extent] = {}
        state = self._read_zip() if self._bytes(0, 2) == b"PK" else self._read_older()
        self.tensors = {n: value for n, value in dict.items(state) if isinstance(value, _Tensor)}
        for key, storage in self.storages.items():
            if self.extents[key].size != storage.count * storage.dtype.itemsize:
                raise ValueError(f"storage {quoted(key)} is not of the size that it states")
            self._check_inside(self.extents[key].start, self.extents[key].size)
        self._check_inside(0, sum(self.extents[key].size for key in self.storages))
        # With strides of 0 or shared storage, a small file could stand for a model of any size.
        allowed = _MAX_VALUES_PER_BYTE * self.size
        for name, tensor in self.tensors.items():
            allowed -= max(span := tensor.span, math.prod(filter(None, tensor.shape)))
            if allowed < 0 or (span and tensor.offset + span > tensor.storage.count):
                raise ValueError(f"{quoted(name)} has more values than are stored for it")

    def read(self, name: str) -> np.ndarray:
        tensor = self.tensors[name]
        dtype, extent = tensor.storage.dtype, self.extents[tensor.storage.key]
        if dtype.kind in "iub":
            raise UserError(
                f"{self.path}: {name} has type {dtype}. Use a model that isn't quantized."
            )
        with blaming(self.path), self.lock:
            self._verify(extent, name)
            start = extent.start + tensor.offset * dtype.itemsize
            data = self._bytes(start, tensor.span * dtype.itemsize)
            strides = [step * dtype.itemsize for step in tensor.strides]
            return np.ndarray(tensor.shape, dtype, data, strides=strides)

    def _verify(self, extent: _Extent, name: str) -> None:
        """Once, and in pieces, since all of a model's tensors may share one storage."""
        if extent.checksum is None:
            return
        checksum, end = 0, extent.start + extent.size
        for start in range(extent.start, end, _CHUNK_BYTES):
            checksum = zlib.crc32(self._bytes(start, min(_CHUNK_BYTES, end - start)), checksum)
        if checksum != extent.checksum:
            raise ValueError(f"{quoted(name)} does not match its checksum")
        extent.checksum = None

    def _read_zip(self) -> Any:
        members = {}
        with zipfile.ZipFile(self.file) as archive:
            has_checksums = any(each.CRC for each in archive.infolist())  # they can be turned off
            for member in archive.infolist():
                name = member.filename.partition("/")[2]
                if name in ("data.pkl", "byteorder") or name.startswith("data/"):
                    if member.compress_type != zipfile.ZIP_STORED:
                        raise RefusedError("is compressed")
                    archive.open(member).close()  # compares the two headers that it has
                    lengths = struct.unpack("<HH", self._bytes(member.header_offset + 26, 4))
                    start = member.header_offset + 30 + sum(lengths)
                    checksum = member.CRC if has_checksums else None
                    members[name] = _Extent(start, member.file_size, checksum)

        def small(name: str) -> bytearray:
            self._verify(members[name], name)
            return self._bytes(members[name].start, min(members[name].size, MAX_PICKLE_BYTES))

        if "byteorder" in members and small("byteorder") != b"little":
            raise RefusedError("is not little-endian")
        self.extents = {name.removeprefix("data/"): each for name, each in members.items()}
        return read_pickle(io.BytesIO(small("data.pkl")), _NAMES, self._storage)

    def _read_older(self) -> Any:
        head = io.BytesIO(self._bytes(0, min(self.size, MAX_PICKLE_BYTES)))
        if head.getvalue()[:1] != b"\x80" or read_pickle(head, _NAMES, self._storage) != _MAGIC:
            raise ValueError("torch.save did not write it")
        _version, _system, state, keys = (
            read_pickle(head, _NAMES, self._storage) for _ in range(4)
        )
        start = head.tell()
        for key in as_dict((key, None) for key in keys):
            size = (
                int.from_bytes(self._bytes(start, 8), "little") * self.storages[key].dtype.itemsize
            )
            self.extents[key] = _Extent(start + 8, size)
            start += 8 + size
        return state

    def _storage(
        self, _: Any, dtype: Any, key: Any, device: Any, count: Any, view: Any = None
    ) -> _Storage:
        if view is not None:
            raise RefusedError("has views of storages, as PyTorch wrote them before 0.4")
        if not isinstance(key, str) or not isinstance(dtype, np.dtype):
            raise ValueError("a storage has no key or no type")
        storage = _Storage(key, dtype, *_counts([count]))
        if self.storages.setdefault(key, storage) != storage:
            raise ValueError(f"storage {quoted(key)} has two types or sizes")
        return storage

    def _bytes(self, start: int, size: int) -> bytearray:
        self._check_inside(start, size)
        self.file.seek(start)
        if self.file.readinto(data := bytearray(size)) != size:
            raise ValueError("it has been cut short")
        return data

    def _check_inside(self, start: int, size: int) -> None:
        if not 0 <= start <= self.size - size:
            raise ValueError("it is shorter than its contents")


def _counts(values: Any) -> Shape:
    if len(values) > 32 or not all(type(each) is int and 0 <= each < 2**63 for each in values):
        raise ValueError("a size, stride or offset is not a count")
    return tuple(values)


def _tensor(
    storage: Any,
    offset: Any,
    shape: Any,
    strides: Any,
    trains: Any = False,
    hooks: Any = None,
    flags: Any = None,
) -> _Tensor:
    if flags:  # such as that its values are negated
        raise RefusedError("has a tensor with flags that change its values")
    if not isinstance(storage, _Storage):
        raise ValueError("a tensor has no storage")
    return _Tensor(storage, _counts([offset])[0], _counts(shape), _counts(strides))


def _ordered_dict(pairs: Any = None) -> dict[str, Any]:
    """Python 2 gave it a list. That is emptied, so that no file can copy a long one many times."""
    result = as_dict(pairs or ())
    list.clear(pairs or [])
    return result


_NAMES = {
    "collections.OrderedDict": _ordered_dict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, trains, hooks: tensor,
    **{f"torch.{name}Storage": np.dtype(kind) for name, kind in (_FLOATS | _OTHERS).items()},
}
