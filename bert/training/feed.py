"""Which examples a step gets. The seed and the step alone decide, so resuming replays nothing."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from bert.ahead import map_ahead
from bert.batch import Batch, Examples, Shapes, make_batch
from bert.corpus.permutation import permute
from bert.ragged import Ragged
from bert.runtime.replicas import Replicas

_STEPS_AHEAD = 4


class Data(Protocol):
    """Indexable training examples. Fine-tuning data that differs at each draw sets `varies`.

    It may give the `length_deviation` of its examples, by which steps are padded less.
    """

    @property
    def fingerprint(self) -> str: ...

    @property
    def mean_length(self) -> float: ...

    def __len__(self) -> int: ...

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        """`keys` holds a random uint32 for each, for data that differs each time it is drawn."""


@dataclass(frozen=True)
class Feed:
    data: Data
    shapes: Shapes
    seed: int
    batch_size: int
    micro_batches: int
    replicas: Replicas
    most_tokens: float = math.inf  # in one pass, where rows of many windows could exceed it
    states: Ragged | None = None  # each example's after the frozen layers, if they are kept

    @property
    def accumulates(self) -> bool:
        return self.micro_batches > 1 or self._uneven_lengths is not None

    @cached_property
    def _uneven_lengths(self) -> np.ndarray | None:
        """Each example's tokens, if a few long ones could overfill a micro-batch."""
        data = self.data
        if not isinstance(data, Examples) or len(data.sequence_lengths) == len(data):
            return None
        lengths = data.ids.lengths
        return None if self._fits(self.batch_size * lengths.max()) else lengths

    def _fits(self, tokens: int) -> bool:
        return self.shapes.round_up(tokens + 1) <= self.most_tokens

    def batches(self, step: int) -> list[list[Batch]]:
        """A step's micro-batches, each with a batch for each of this worker's devices."""
        epochs, places = np.divmod(
            step * self.batch_size + np.arange(self.batch_size), len(self.data)
        )
        indices = np.concatenate(
            [
                permute(places[epochs == e], len(self.data), (self.seed, e))
                for e in np.unique(epochs)
            ]
        )
        keys = np.random.default_rng((self.seed, step, 1)).integers(2**32, size=self.batch_size)
        return [
            [
                make_batch(self._draw(indices[part], keys[part]), self.shapes, keys[part])
                for part in self.replicas.own(np.array_split(share, self.replicas.count))
            ]
            for planned in np.array_split(np.arange(self.batch_size), self.micro_batches)
            for share in self._fitting(planned, indices)
        ]

    def of_rows(self, rows: np.ndarray) -> "Feed":
        """A feed of only these examples."""
        states = None if self.states is None else self.states.take(rows)
        return replace(self, data=self.data.draw(rows, rows), states=states)

    def _draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        examples = self.data.draw(indices, keys)
        return (
            examples if self.states is None else replace(examples, states=self.states.take(indices))
        )

    def _fitting(self, share: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
        """`share`, halved until each device's part of it fits."""
        lengths, count = self._uneven_lengths, self.replicas.count
        if lengths is None or len(share) <= count:
            return [share]
        if self._fits(max(part.sum() for part in np.array_split(lengths[indices[share]], count))):
            return [share]
        return [part for half in np.array_split(share, 2) for part in self._fitting(half, indices)]

    def prefetch(self, steps: range) -> Iterator[list[list[Batch]]]:
        return map_ahead(ThreadPoolExecutor(1), self.batches, steps, _STEPS_AHEAD)
