"""An array in a file. It is read rather than mapped, since mapped pages count as memory in use."""

from dataclasses import dataclass

import numpy as np

from bert.files import storage
from bert.ragged import Ragged


@dataclass(frozen=True)
class DiskArray:
    path: str
    dtype: np.dtype
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, step = span.indices(self.length)
        return self.read(np.array([start]), np.array([stop - start])).values[::step]

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.read(indices, np.ones_like(indices)).values

    def read(self, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
        """Row i is `self[starts[i] : starts[i] + lengths[i]]`."""
        size, data = self.dtype.itemsize, bytearray()
        with storage.explained("read", self.path), storage.open_binary(self.path) as file:
            for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
                file.seek(start * size)
                data += file.read(length * size)
        return Ragged.from_lengths(np.frombuffer(data, self.dtype), lengths)
