"""A step whose loss couples its examples, as one with in-batch negatives does.

What fits one pass takes one. Otherwise the step computes every vector, gathers them from all
devices, and finds the loss's gradient for each. It then replays each micro-batch, with the same
dropout, to carry that gradient back to the weights (GradCache, Gao et al., 2021).
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Target
from bert.nn.fusion import compiled
from bert.training.feed import Data
from bert.training.step import Step

_SCORES_AT_ONCE = 1 << 22


@runtime_checkable
class CoupledData(Data, Protocol):
    """Its examples have one target, and the task gives a vector for each of that target's slots."""

    def terms(self, labels: np.ndarray, most_scores: float) -> Iterator[tuple[np.ndarray, ...]]:
        """For a step with these labels, the arguments of `loss` for each part of its sum.

        Filler's labels are zeros.
        """

    def loss(self, vectors: tf.Tensor, *term: Any) -> tf.Tensor:
        """From the vectors of the whole step."""


class CoupledStep(Step):
    def __init__(self, data: CoupledData, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.data, is_shared = data, self.replicas.count > 1
        self.replays = is_shared or bool(self.sums)
        vectors = compiled(self.vectors) if is_shared and self.engine.whole_step else self.vectors
        self._represent = self.replicas.trace(self.engine, vectors)

    def __call__(self, micro_batches: Sequence[Sequence[Batch]]) -> tuple[tf.Tensor, tf.Tensor]:
        labels = [_target(batch).labels for batch in itertools.chain(*micro_batches)]
        if not self.replays:
            (term,) = self.data.terms(labels[0], math.inf)
            return self.take(micro_batches, *term)
        with self.own_layers():
            vectors = [own for batches in micro_batches for own in self._represent(list(batches))]
        places, count = self._places(list(map(len, labels)))
        loss, gradient = self._joint(*(self._gathered(x, places, count) for x in (vectors, labels)))
        parts = (gradient[place] for place in places)
        replayed = [[_relabelled(each, next(parts)) for each in own] for own in micro_batches]
        return loss, self.take(replayed)[1]

    def vectors(self, batch: Batch) -> tf.Tensor:
        (vectors,) = self.task(batch, precision=self.engine.precision).values()
        return vectors

    def loss(self, batch: Batch, *given: tf.Tensor) -> tf.Tensor:
        if self.replays:  # the labels are the gradient
            return tf.reduce_sum(self.vectors(batch) * _target(batch).labels)
        return self.data.loss(self.vectors(batch), *given)

    def _places(self, sizes: list[int]) -> tuple[list[slice], int]:
        """Where the slots of this worker's batches lie among the step's, and how many those are."""
        workers = self.replicas.workers
        table = np.zeros((workers.count, len(sizes)), np.int32)
        table[workers.index] = sizes
        ends = np.cumsum(workers.merge(table)).reshape(table.shape)
        own = zip(ends[workers.index], sizes, strict=True)
        return [slice(end - size, end) for end, size in own], ends.max()

    def _gathered(self, parts: Sequence[Any], places: list[slice], count: int) -> np.ndarray:
        arrays = list(map(np.asarray, parts))
        whole = np.zeros((count, *arrays[0].shape[1:]), arrays[0].dtype)
        for array, place in zip(arrays, places, strict=True):
            whole[place] = array[: place.stop - place.start]  # a TPU adds filler
        return self.replicas.workers.merge(whole)

    def _joint(self, values: np.ndarray, labels: np.ndarray) -> tuple[tf.Tensor, np.ndarray]:
        """The step's loss, and its gradient for each vector."""
        vectors, loss, gradient = tf.constant(values), tf.zeros(()), np.zeros_like(values)
        for term in self.data.terms(labels, _SCORES_AT_ONCE):
            with tf.GradientTape() as tape:
                tape.watch(vectors)
                part = self.data.loss(vectors, *term)
            loss += part
            gradient += tf.convert_to_tensor(tape.gradient(part, vectors)).numpy()
        return loss, gradient


def _target(batch: Batch) -> Target:
    (target,) = batch.targets.values()
    return target


def _relabelled(batch: Batch, labels: np.ndarray) -> Batch:
    return batch._replace(targets={n: t._replace(labels=labels) for n, t in batch.targets.items()})
