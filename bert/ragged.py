"""Rows of unequal length in one flat array, so that no Python loop runs over tokens."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


def ranges(starts: ArrayLike, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, end to end."""
    firsts = np.cumsum(lengths) - lengths
    return np.repeat(starts - firsts, lengths) + np.arange(lengths.sum())


def decimals(values: ArrayLike) -> Any:
    """Python floats that print as the float32 values do: 0.9, and not 0.8999999761581421."""
    return np.asarray(values, np.float32).astype(str).astype(float).tolist()


def blocks(shape: Sequence[int]) -> Iterator[slice]:
    """An array's rows, about a quarter of a million cells at a time."""
    step = max(2**18 // math.prod(shape[1:]), 1)
    return (slice(start, start + step) for start in range(0, shape[0], step))


@dataclass(frozen=True)
class Ragged:
    values: np.ndarray  # [total, ...]; may be memory-mapped, or `Flags`
    bounds: np.ndarray  # [rows + 1]; row i is values[bounds[i] : bounds[i + 1]]

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: ArrayLike) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_rows(cls, rows: Sequence[Any], dtype: DTypeLike = np.int32) -> Self:
        values = np.fromiter(itertools.chain.from_iterable(rows), dtype)
        return cls.from_lengths(values, np.fromiter(map(len, rows), np.int64, len(rows)))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> Self:
        values = np.concatenate([part.values for part in parts])
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    @property
    def row_of_value(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.lengths)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.bounds[row] : self.bounds[row + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Where in `values` the given rows lie."""
        return ranges(self.bounds[rows], self.bounds[rows + 1] - self.bounds[rows])

    def take(self, rows: np.ndarray) -> "Ragged":
        return self.slices(rows, 0, self.bounds[rows + 1] - self.bounds[rows])

    def slices(self, rows: np.ndarray, starts: ArrayLike, lengths: np.ndarray) -> "Ragged":
        """Row i of the result is `self[rows[i]][starts[i] : starts[i] + lengths[i]]`."""
        values = self.values[ranges(self.bounds[rows] + starts, lengths)]
        return Ragged.from_lengths(values, lengths)

    def padded(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows as [rows, width] with zeros after each, and where their values are."""
        mask = np.arange(width) < self.lengths[:, None]
        table = np.zeros(mask.shape, self.values.dtype)
        table[mask] = self.values
        return table, mask

    def with_values(self, values: np.ndarray) -> "Ragged":
        return Ragged(values, self.bounds)


@dataclass(frozen=True)
class Flags:
    """A float32 table of zeros and ones that stores only the ones. Indexing gives whole rows."""

    columns: Ragged  # of each row's ones
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns), self.width

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self.columns)))
        ones, table = self.columns.take(rows), np.zeros((len(rows), self.width), np.float32)
        table[ones.row_of_value, ones.values] = 1
        return table
