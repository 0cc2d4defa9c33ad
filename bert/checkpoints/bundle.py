"""TensorFlow's checkpoint files: a `.data` file of raw tensors, and an `.index` table into it.

TensorFlow's reader takes a path for a glob, so it misses `run[v1]/`, and it aborts the process on a
forged entry. Its writer needs all tensors in memory at once, and does not sync.
"""

import math
from collections.abc import Iterable

import numpy as np

from bert.checkpoints.index_table import read_table, write_table
from bert.checkpoints.tensors import Stored, blaming
from bert.files import storage, writing
from bert.files.checksum import masked_crc
from bert.files.json_files import MAX_SETTINGS_BYTES

DATA, INDEX = ".data-00000-of-00001", ".index"


def open_bundle(prefix: str) -> Stored:
    import tensorflow as tf
    from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

    with blaming(prefix + INDEX):
        table = read_table(storage.read_bytes(prefix + INDEX, MAX_SETTINGS_BYTES))
        shards = BundleHeaderProto.FromString(table.pop(b"")).num_shards
        entries = {name.decode(): BundleEntryProto.FromString(v) for name, v in table.items()}
        shapes = {name: tuple(axis.size for axis in e.shape.dim) for name, e in entries.items()}
        if not shapes:
            raise ValueError("it lists no tensors")
        for axes in shapes.values():
            if min(axes, default=0) < 0 or len(axes) > 32 or math.prod(filter(None, axes)) > 2**40:
                raise ValueError(f"a tensor has the shape {axes[:32]}")

    def read(name: str) -> np.ndarray:
        entry = entries[name]
        path = f"{prefix}.data-{entry.shard_id:05}-of-{shards:05}"
        with blaming(f"{prefix}.data-*"), storage.open_binary(path) as file:
            if not ((dtype := tf.as_dtype(entry.dtype)).is_floating or dtype.is_integer):
                raise ValueError(f"{name} holds no numbers")
            if not 0 < entry.size <= file.seek(0, 2) - entry.offset:
                raise ValueError(f"{name} is not in it")
            file.seek(entry.offset)
            if masked_crc(data := file.read(entry.size)) != entry.crc32c:
                raise ValueError(f"{name} does not match its checksum")
            return np.frombuffer(data, dtype.as_numpy_dtype).reshape(shapes[name])

    return Stored(dict(sorted(shapes.items())), read)


def write_bundle(prefix: str, tensors: Iterable[tuple[str, np.ndarray]]) -> None:
    """The index is written last: a checkpoint exists once its index does."""
    import tensorflow as tf
    from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

    entries = {b"": BundleHeaderProto(num_shards=1, version={"producer": 1}).SerializeToString()}
    offset = 0
    with writing.atomic_writer(prefix + DATA) as file:
        for name, array in tensors:
            data = array.tobytes()
            file.write(data)
            entries[name.encode()] = BundleEntryProto(
                dtype=tf.as_dtype(array.dtype).as_datatype_enum,
                shape=tf.TensorShape(array.shape).as_proto(),
                offset=offset,
                size=len(data),
                crc32c=masked_crc(data),
            ).SerializeToString()
            offset += len(data)
        file.flush()
        writing.remove(prefix + INDEX)  # an older index must not describe the new data
    writing.write_bytes(prefix + INDEX, write_table(entries))
