"""The one forward loop, for evaluation, prediction and features alike."""

import numpy as np
from tqdm import tqdm

from bert.batch import Batch, Examples, make_batch
from bert.ragged import Ragged
from bert.training.engine import Engine
from bert.training.task import Task


class Forward:
    """Runs a task on examples, in batches of similar length. `batch_size` caps their examples."""

    def __init__(self, task: Task, engine: Engine, batch_size: int | None = None) -> None:
        def outputs(batches: list[Batch]) -> dict[str, np.ndarray]:
            (batch,) = batches
            return task.outputs(task(batch, precision=engine.precision), batch)

        self.engine, self.batch_size, self._outputs = engine, batch_size, engine.trace(outputs)

    def __call__(self, examples: Examples, progress: str | None = None) -> dict[str, Ragged]:
        """Each target's outputs, with a row for each example, in the examples' order."""
        results: dict[str, Ragged] = {}
        hidden = None if progress else True  # None shows the bar on a terminal only
        with tqdm(desc=progress, total=len(examples), disable=hidden, leave=False) as bar:
            for indices in self._batches(examples.ids.lengths):
                batch = make_batch(examples.take(indices), self.engine.shapes)
                for name, tensor in self._outputs([batch]).items():
                    values, positions = tensor.numpy(), examples.targets[name].positions
                    if name not in results:
                        shape = (len(positions.values), *values.shape[1:])
                        results[name] = positions.with_values(np.empty(shape, values.dtype))
                    places = positions.places(indices)
                    results[name].values[places] = values[: len(places)]
                bar.update(len(indices))
        return results

    def _batches(self, lengths: np.ndarray) -> list[np.ndarray]:
        """The longest go first, so that too little memory shows at once."""
        order = np.argsort(-lengths, kind="stable")
        ends = np.cumsum(lengths[order])
        batches, start = [], 0
        while start < len(order):
            room = ends[start] - lengths[order[start]] + self.engine.batch_tokens
            count = max(int(np.searchsorted(ends, room)) - start, 1)
            batches.append(order[start : start + min(count, self.batch_size or count)])
            start += len(batches[-1])
        return batches
