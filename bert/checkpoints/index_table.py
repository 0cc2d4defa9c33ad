"""The LevelDB table that a checkpoint's `.index` file is, without compression.

A block is its entries, where they start, and a checksum. The footer points to an index block, whose
values point to the others.
"""

import io
import struct
from collections.abc import Iterator

from bert.files.checksum import masked_crc

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER, _LONGEST_KEY = 48, 1000


def read_table(table: bytes) -> dict[bytes, bytes]:
    """Damage is a `ValueError`."""
    if not table.endswith(_MAGIC):
        raise ValueError("it is not a whole checkpoint index")
    footer = io.BytesIO(table[-_FOOTER:])
    _varint(footer), _varint(footer)  # the place of the metadata, of which there is none
    handles = (io.BytesIO(value) for _, value in _block_entries(table, footer))
    return dict(entry for handle in handles for entry in _block_entries(table, handle))


def _block_entries(table: bytes, handle: io.BytesIO) -> Iterator[tuple[bytes, bytes]]:
    start = _varint(handle)
    end = start + _varint(handle)
    if table[end : end + 5] != b"\0" + struct.pack("<I", masked_crc(table[start : end + 1])):
        raise ValueError("its checksum is wrong")
    end -= 4 * (int.from_bytes(table[end - 4 : end], "little") + 1)
    block, key = io.BytesIO(table[start:end]), b""
    while block.tell() < end - start:
        shared, own, size = (_varint(block) for _ in range(3))
        key = (key[:shared] + block.read(own))[:_LONGEST_KEY]  # it starts as the one before
        yield key, block.read(size)


def _varint(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 56, 7):
        (byte,) = stream.read(1)
        number |= (byte & 0x7F) << shift
        if byte <= 0x7F:
            return number
    raise ValueError("a size in it is too large")


def write_table(entries: dict[bytes, bytes]) -> bytes:
    """One block of entries, an empty block of metadata, an index and a footer."""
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
        table.extend(block + struct.pack("<I", masked_crc(bytes(block))))
        return handle

    entries_handle = add_block(entries)
    footer = add_block({}) + add_block({max(entries): entries_handle})
    return bytes(table) + footer.ljust(_FOOTER - len(_MAGIC), b"\0") + _MAGIC


def _varints(*numbers: int) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)
