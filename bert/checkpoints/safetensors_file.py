"""One safetensors file, with a checksum for each tensor that we write."""

import json
import zlib
from collections.abc import Iterable
from typing import Any, cast

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
import orjson
import safetensors

from bert.checkpoints.tensors import Stored, blaming
from bert.errors import UserError

# Kept in the weights' own header: another program that saves the model again drops them.
_CHECKSUMS = "bert_toolkit_crc32"


def serialized(arrays: Iterable[tuple[str, np.ndarray]]) -> bytes:
    """The header's length, a JSON header, and the raw tensors.

    The library's writer needs every array at once besides its output, and orders the metadata at
    random, so that equal models would give different files.
    """
    data, checksums = bytearray(), {}
    header: dict[str, Any] = {}
    for name, array in arrays:
        offsets = len(data), len(data) + array.nbytes
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        checksums[name] = zlib.crc32(array.data)
        data += array.data
    header["__metadata__"] = {"format": "pt", _CHECKSUMS: json.dumps(checksums)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    data[:0] = len(text).to_bytes(8, "little") + text
    return cast(bytes, data)


def open_safetensors(path: str, local_path: str) -> Stored:
    """With `pread`: a memory map would keep the whole file in the process's resident memory."""
    with blaming(path):
        file: Any = safetensors.safe_open(local_path, "numpy", backend="pread")
        shapes = {n: tuple(file.get_slice(n).get_shape()) for n in file.keys()}  # noqa: SIM118
        recorded = orjson.loads((file.metadata() or {}).get(_CHECKSUMS, "null"))
        checksums = {name: recorded and recorded[name] for name in shapes}

    def read(name: str) -> np.ndarray:
        if (dtype := file.get_slice(name).get_dtype()) not in ("F64", "F32", "F16", "BF16"):
            raise UserError(f"{path}: {name} has type {dtype}. Use a model that isn't quantized.")
        with blaming(path):
            array = file.get_tensor(name)
            if checksums[name] is not None and zlib.crc32(array.data) != checksums[name]:
                raise ValueError(f"{name} does not match its checksum")
        return array

    return Stored(shapes, read)
