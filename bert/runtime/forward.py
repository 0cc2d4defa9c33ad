"""The one forward loop, for evaluation, prediction and features alike."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from bert.ahead import map_ahead
from bert.bars import progress_bar
from bert.batch import LONG_ROW, Batch, Examples, make_batch
from bert.nn.fusion import compiled
from bert.ragged import Ragged
from bert.runtime.engine import Engine
from bert.runtime.forks import check_not_forked
from bert.runtime.replicas import Replicas
from bert.runtime.task import Task


class Forward:
    """Runs a task on examples, in batches of similar length. `batch_size` caps their examples.

    Each example goes to one of the `replicas`, and every worker gets all the results.
    """

    def __init__(
        self,
        task: Task,
        engine: Engine,
        batch_size: int | None = None,
        replicas: Replicas | None = None,
    ) -> None:
        def outputs(batch: Batch) -> dict[str, tf.Tensor]:
            return task.outputs(task(batch, precision=engine.precision), batch)

        self.engine, self.batch_size, self.replicas = engine, batch_size, replicas or Replicas()
        compiles = engine.whole_step and self.replicas.count > 1
        self._outputs = self.replicas.trace(engine, compiled(outputs) if compiles else outputs)

    def __call__(self, examples: Examples, progress: str | None = None) -> dict[str, Any]:
        """The task's outputs, each as `Ragged` with a row for each example, in their order."""
        check_not_forked()
        targets, examples = examples.targets, examples.divided(self.engine.batch_tokens)
        results: dict[str, Any] = {}
        with progress_bar(
            desc=progress, total=len(examples), hidden=not progress, leave=False
        ) as bar:
            for part, outputs in itertools.chain.from_iterable(self._passes(examples)):
                results = results or {n: _blank(outputs[n], targets[n].positions) for n in outputs}
                for name, tensors in outputs.items():
                    places = examples.targets[name].positions.places(part)
                    for rows, tensor in zip(
                        *map(tf.nest.flatten, (results[name], tensors)), strict=True
                    ):
                        rows.values[places] = tensor.numpy()[: len(places)]
                bar.update(len(part) * self.replicas.workers.count)
        merge = self.replicas.workers.merge
        return tf.nest.map_structure(lambda rows: rows.with_values(merge(rows.values)), results)

    def _passes(self, examples: Examples) -> Iterator[list[tuple[np.ndarray, Any]]]:
        """For each pass, the examples and outputs of each of this worker's devices."""
        replicas, count, groups = self.replicas, self.replicas.count, self._groups(examples)

        def run(group: np.ndarray) -> list[tuple[np.ndarray, Any]]:
            parts = replicas.own([group[first::count] for first in range(count)])
            batches = [make_batch(examples.take(part), self.engine.shapes) for part in parts]
            return list(zip(parts, self._outputs(batches), strict=True))

        # A second pass fills the gaps that one leaves on the cores, where memory allows.
        overlaps = count == 1 and len(groups) > 1 and examples.ids.lengths.max() <= LONG_ROW
        passes = map_ahead(ThreadPoolExecutor(2), run, groups, 2) if overlaps else map(run, groups)
        for done in passes:
            replicas.workers.between_batches()
            yield done

    def _groups(self, examples: Examples) -> list[np.ndarray]:
        """A batch for each replica. The longest go first, so too little memory shows at once."""
        lengths, replicas = examples.ids.lengths, self.replicas.count
        if examples.source is not None:
            lengths = np.maximum(lengths, examples.source.ids.lengths)
        order = np.argsort(-lengths, kind="stable")
        ends = np.cumsum(lengths[order])
        groups, start = [], 0
        while start < len(order):
            room = ends[start] - lengths[order[start]] + replicas * self.engine.batch_tokens
            count = max(int(np.searchsorted(ends, room)) - start, replicas)
            groups.append(order[start : start + min(count, replicas * (self.batch_size or count))])
            start += len(groups[-1])
        return groups


def _blank(tensors: Any, positions: Ragged) -> Any:
    """Room for these outputs at every position."""

    def zeros(tensor: tf.Tensor) -> Ragged:
        shape = len(positions.values), *tensor.shape[1:]
        return positions.with_values(np.zeros(shape, tensor.dtype.as_numpy_dtype))

    return tf.nest.map_structure(zeros, tensors)
