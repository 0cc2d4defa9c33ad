"""TensorFlow's checkpoint files: a `.data` file of raw tensors, and an `.index` table into it.

TensorFlow reads them. We write them, because its `SaveV2` needs all tensors in memory at once,
which for a model and its Adam slots is three more copies of the weights, and does not sync.
"""

import contextlib
import struct
from collections.abc import Iterable, Iterator

import google_crc32c
import numpy as np

from bert.checkpoints.tensors import DamagedCheckpointError, Stored
from bert.files import writing

_TABLE_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)


def open_bundle(prefix: str) -> Stored:
    import tensorflow as tf

    @contextlib.contextmanager
    def blaming(path: str) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, RuntimeError, ValueError, IndexError, TypeError) as error:
            raise DamagedCheckpointError(
                f"{path} is damaged or missing ({str(error).rstrip('.')}). "
                "Copy it again, or use another checkpoint."
            ) from error

    with blaming(f"{prefix}.index"):
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        shapes = {name: tuple(shape) for name, shape in reader.get_variable_to_shape_map().items()}
        if not shapes:
            raise ValueError("it lists no tensors")

    def read(name: str) -> np.ndarray:
        with blaming(f"{prefix}.data-*"):  # TensorFlow verifies each tensor's checksum
            return reader.get_tensor(name)

    return Stored(dict(sorted(shapes.items())), read)


def write_bundle(prefix: str, tensors: Iterable[tuple[str, np.ndarray]]) -> None:
    """The index is written last: a checkpoint exists once its index does."""
    import tensorflow as tf
    from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

    entries = {b"": BundleHeaderProto(num_shards=1, version={"producer": 1}).SerializeToString()}
    offset = 0
    with writing.atomic_writer(f"{prefix}.data-00000-of-00001") as file:
        for name, array in tensors:
            data = array.tobytes()
            file.write(data)
            entries[name.encode()] = BundleEntryProto(
                dtype=tf.as_dtype(array.dtype).as_datatype_enum,
                shape=tf.TensorShape(array.shape).as_proto(),
                offset=offset,
                size=len(data),
                crc32c=_masked_crc(data),
            ).SerializeToString()
            offset += len(data)
        file.flush()
        writing.remove(f"{prefix}.index")  # an older index must not describe the new data
    writing.write_bytes(f"{prefix}.index", _table(entries))


def _table(entries: dict[bytes, bytes]) -> bytes:
    """A LevelDB table: one block of entries, an empty block of metadata, an index and a footer."""
    table = bytearray()

    def add_block(items: dict[bytes, bytes]) -> bytes:
        block, starts = bytearray(), []
        for key, value in sorted(items.items()):
            starts.append(len(block))
            block += _varints(0, len(key), len(value)) + key + value
        starts = starts or [0]
        block += struct.pack(f"<{len(starts) + 1}I", *starts, len(starts))
        handle = _varints(len(table), len(block))
        block += b"\0"  # not compressed
        table.extend(block + struct.pack("<I", _masked_crc(bytes(block))))
        return handle

    entries_handle = add_block(entries)
    footer = add_block({}) + add_block({max(entries): entries_handle})
    return bytes(table) + footer.ljust(40, b"\0") + _TABLE_MAGIC


def _varints(*numbers: int) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
