"""`tf.train.Example` messages, without the seconds that importing TensorFlow takes.

protobuf parses them, since other programs may order and pack fields as they like. numpy writes
them a batch at a time, since protobuf would take longer than all the rest of making the data.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bert.ragged import Ragged

# The part of tensorflow/core/example/feature.proto that holds numbers. Label 3 is "repeated".
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Floats" field { name: "value" number: 1 label: 3 type: TYPE_FLOAT } }
message_type { name: "Integers" field { name: "value" number: 1 label: 3 type: TYPE_INT64 } }
message_type { name: "Feature" field { name: "floats" number: 2 type_name: "Floats" }
                               field { name: "integers" number: 3 type_name: "Integers" } }
message_type { name: "Entry" field { name: "name" number: 1 type: TYPE_STRING }
                             field { name: "feature" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "entries" number: 1 label: 3 type_name: "Entry" } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_ABSENT = 256  # fills the columns that a row's shorter varints leave unused


def parse_example(message: bytes) -> dict[str, Any]:
    """Each feature's sequence of numbers. Bytes that are no example have no features."""
    from google.protobuf.message import DecodeError

    try:
        entries = _example_class().FromString(message).features.entries
    except DecodeError:
        return {}
    return {item.name: item.feature.integers.value or item.feature.floats.value for item in entries}


@functools.cache
def _example_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory, text_format

    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Example"]


class _Wire(NamedTuple):
    blocks: list[np.ndarray]  # each [rows, columns] of bytes and _ABSENT, to be set side by side
    sizes: np.ndarray  # [rows]


def serialize_examples(features: Mapping[str, np.ndarray]) -> Ragged:
    """The bytes of a message for each row. A feature is [rows, n] floats, or integers >= 0."""
    entries = []
    for name, values in features.items():
        if values.dtype.kind == "f":
            feature = _field(2, _field(1, _raw(np.ascontiguousarray(values, "<f4").view(np.uint8))))
        else:
            feature = _field(3, _field(1, _varints(values)))
        key = _field(1, _constant(name.encode(), len(values)))
        entries.append(_field(1, key, _field(2, feature)))
    example = _field(1, *entries)
    table = np.concatenate(example.blocks, axis=1, dtype=np.uint16)
    return Ragged.from_lengths(table.astype(np.uint8)[table != _ABSENT], example.sizes)


def _field(number: int, *parts: _Wire) -> _Wire:
    """A length-delimited field: its tag, its size, then the parts."""
    sizes = np.sum([part.sizes for part in parts], axis=0)
    parts = (_constant(bytes([number << 3 | 2]), len(sizes)), _varints(sizes[:, None]), *parts)
    blocks = [block for part in parts for block in part.blocks]
    return _Wire(blocks, np.sum([part.sizes for part in parts], axis=0))


def _varints(numbers: np.ndarray) -> _Wire:
    """Seven bits to a byte, lowest first; the eighth says that more follow."""
    digits, sizes = [], np.full(len(numbers), numbers.shape[1])
    absent = np.zeros(numbers.shape, bool)
    while not absent.all():
        more = numbers > 127
        digits.append(numbers.astype(np.uint8) | more * np.uint8(128) | absent * np.uint16(_ABSENT))
        sizes += np.count_nonzero(more, axis=1)
        numbers, absent = numbers >> 7, ~more
    return _Wire([np.stack(digits, axis=2).reshape(len(numbers), -1)], sizes)


def _constant(data: bytes, rows: int) -> _Wire:
    return _raw(np.broadcast_to(np.frombuffer(data, np.uint8), (rows, len(data))))


def _raw(table: np.ndarray) -> _Wire:
    return _Wire([table], np.full(len(table), table.shape[1]))
