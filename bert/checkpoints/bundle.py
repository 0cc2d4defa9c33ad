"""TensorFlow's checkpoint files: a `.data` file of raw tensors, and an `.index` table into it.

TensorFlow reads them. We write them, because its `SaveV2` needs all tensors in memory at once,
which for a model and its Adam slots is three more copies of the weights, and does not sync.
"""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from bert.checkpoints.index_table import table_values, write_table
from bert.checkpoints.tensors import DamagedCheckpointError, Stored
from bert.files import storage, writing
from bert.files.checksum import masked_crc
from bert.files.json_files import MAX_SETTINGS_BYTES


def open_bundle(prefix: str) -> Stored:
    import tensorflow as tf

    @contextlib.contextmanager
    def blaming(path: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # TensorFlow and protobuf raise errors of many kinds
            raise DamagedCheckpointError(
                f"{path} is damaged or missing ({str(error).rstrip('.')}). "
                "Copy it again, or use another checkpoint."
            ) from error

    with blaming(f"{prefix}.index"):
        _check_entries(storage.read_bytes(f"{prefix}.index", MAX_SETTINGS_BYTES))
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        shapes = {name: tuple(shape) for name, shape in reader.get_variable_to_shape_map().items()}
        types = reader.get_variable_to_dtype_map()
        if not shapes:
            raise ValueError("it lists no tensors")

    def read(name: str) -> np.ndarray:
        with blaming(f"{prefix}.data-*"):  # TensorFlow verifies each tensor's checksum
            if not (types[name].is_floating or types[name].is_integer):
                raise ValueError(f"{name} holds no numbers")
            return reader.get_tensor(name)

    return Stored(dict(sorted(shapes.items())), read)


def _check_entries(index: bytes) -> None:
    """TensorFlow's reader aborts the process on a bad entry whose checksum is right."""
    from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto

    for value in itertools.islice(table_values(index), 1, None):  # after the header
        entry = BundleEntryProto.FromString(value)
        axes = [axis.size for axis in entry.shape.dim]
        if min(axes, default=0) < 0 or len(axes) > 32 or math.prod(filter(None, axes)) > 2**40:
            raise ValueError(f"a tensor has the shape {axes[:32]}")
        if entry.dtype >= 100:  # a reference, which only a graph can hold
            raise ValueError(f"a tensor has the type {entry.dtype}")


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
                crc32c=masked_crc(data),
            ).SerializeToString()
            offset += len(data)
        file.flush()
        writing.remove(f"{prefix}.index")  # an older index must not describe the new data
    writing.write_bytes(f"{prefix}.index", write_table(entries))
