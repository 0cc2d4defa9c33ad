"""The original's pretraining TFRecords, written in batches and read in any order.

A record is its length, a checksum of that, a `tf.train.Example`, and a checksum of that. The index
keeps the offset of every eighth record, so it takes one byte a record.
"""

import array
import functools
import hashlib
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from bert.corpus.example_proto import parse_example, serialize_examples
from bert.errors import UserError
from bert.files import storage
from bert.files.checksum import masked_crc

_HEADER, _FOOTER = 12, 4
_STRIDE = 8
_MAX_RECORD_BYTES = 1 << 24


class RecordArrays(NamedTuple):
    """N records, padded with zeros to S tokens and P predictions. All but the weights are int32."""

    input_ids: np.ndarray  # [N, S]
    input_mask: np.ndarray  # [N, S]
    segment_ids: np.ndarray  # [N, S]
    masked_lm_positions: np.ndarray  # [N, P]
    masked_lm_ids: np.ndarray  # [N, P]
    masked_lm_weights: np.ndarray  # [N, P], float32
    next_sentence_labels: np.ndarray  # [N, 1]; 1 means random


def encode_records(features: RecordArrays) -> list[bytes]:
    """Each row's record. A file is any number of them, end to end."""
    examples = serialize_examples(features._asdict())
    data, bounds = examples.values.tobytes(), examples.bounds.tolist()
    messages = map(data.__getitem__, map(slice, bounds, bounds[1:]))
    return list(map(frame, messages))


def frame(message: bytes) -> bytes:
    return _header(len(message)) + message + _checksum(message)


class Records:
    """The records of all files that match comma-separated patterns, numbered in order.

    Opening checks each file's framing and first record; `take` checks every record that it reads.
    """

    def __init__(self, patterns: str) -> None:
        self.paths = storage.expand_patterns(patterns)
        self._offsets, counts = zip(*map(_index, self.paths), strict=True)
        self._bounds = np.cumsum([0, *counts])
        if not len(self):
            raise UserError(f"{patterns}: there are no records in it.")

        firsts = np.unique(self._bounds)[:-1]
        self._first, first = next(self._examples(firsts[:1]))
        self.max_seq_length = len(first["input_ids"])
        self.max_predictions_per_seq = len(first["masked_lm_ids"])

        # Offsets depend on the tokens, so they identify the data without reading all of it.
        digest = hashlib.sha256()
        for part in (self._bounds, *self._offsets, *self.take(firsts)):
            digest.update(part.tobytes())
        self.fingerprint = digest.hexdigest()[:16]

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def take(self, indices: np.ndarray) -> RecordArrays:
        widths = [self.max_seq_length] * 3 + [self.max_predictions_per_seq] * 3 + [1]
        tables = (np.empty((len(indices), width)) for width in widths)
        columns = RecordArrays(*tables)._asdict()
        order = np.argsort(indices)
        examples = self._examples(np.asarray(indices)[order])
        for row, (place, example) in zip(order, examples, strict=True):
            for name, column in columns.items():
                if len(example[name]) != column.shape[1]:
                    raise UserError(
                        f"{place}: {name} has length {len(example[name])}, but {self._first} "
                        f"calls for {column.shape[1]}. Use records that were all made with the "
                        "same --max_seq_length and --max_predictions_per_seq."
                    )
                column[row] = example[name]
        for name, column in columns.items():
            if len(bad := np.argwhere(~((column >= 0) & (column < 2**31)))):
                row, at = bad[0]
                place, _ = next(self._examples(np.asarray(indices)[[row]]))
                raise UserError(f"{place}: {name} holds {column[row, at]:g}. Make the file again.")
            columns[name] = column.astype(np.float32 if "weights" in name else np.int32)
        return RecordArrays(**columns)

    def _examples(self, ascending: np.ndarray) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each record's name for messages, such as "a.tfrecord, record 3", and its features."""
        if len(ascending) and not 0 <= ascending[0] <= ascending[-1] < len(self):
            raise IndexError(f"There are {len(self)} records.")
        files = np.searchsorted(self._bounds, ascending, side="right") - 1
        for file in np.unique(files):
            with storage.open_binary(self.paths[file]) as stream:
                for number in (ascending[files == file] - self._bounds[file]).tolist():
                    place = f"{self.paths[file]}, record {number + 1}"
                    stream.seek(self._offsets[file][number // _STRIDE])
                    for _ in range(number % _STRIDE):
                        stream.seek(_length(stream.read(_HEADER)) + _FOOTER, os.SEEK_CUR)
                    yield place, _read_example(stream, place)


def _read_example(stream: BinaryIO, place: str) -> dict[str, Any]:
    message = stream.read(max(_length(stream.read(_HEADER)), 0))
    if stream.read(_FOOTER) != _checksum(message):
        raise UserError(f"{place} is corrupt: its checksum is wrong. Copy or make the file again.")
    example = parse_example(message)
    if missing := [name for name in RecordArrays._fields if not example.get(name)]:
        raise UserError(
            f"{place} is not a pretraining record: it lacks {', '.join(missing)}. "
            "Make records with `bert create_pretraining_data`."
        )
    return example


def _index(path: str) -> tuple[array.array, int]:
    """The offset of every `_STRIDE`th record in a file, and how many records it has."""
    offsets, count, offset = array.array("q"), 0, 0
    with storage.open_binary(path) as stream:
        size = stream.seek(0, os.SEEK_END)
        while offset < size:
            stream.seek(offset)
            length = _length(stream.read(_HEADER))
            if length < 0:
                break
            if count % _STRIDE == 0:
                offsets.append(offset)
            count += 1
            offset += _HEADER + length + _FOOTER
    if size and not count:
        raise UserError(
            f"{path} is not an uncompressed TFRecord file with records of at most 16 MB. "
            "To turn text into records, run `bert create_pretraining_data`."
        )
    if offset != size:
        raise UserError(
            f"{path}, record {count + (offset < size)} is cut short or corrupt. "
            "Copy or make the file again."
        )
    return offsets, count


@functools.lru_cache(4096)
def _length(header: bytes) -> int:
    """The length that a header states, or -1 if it is no header."""
    length = int.from_bytes(header[:8], "little")
    return length if length <= _MAX_RECORD_BYTES and header == _header(length) else -1


@functools.lru_cache(4096)
def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _checksum(packed)


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", masked_crc(data))
