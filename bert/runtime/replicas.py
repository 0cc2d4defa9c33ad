"""The devices that share a batch, on this machine and on others. Each runs the same function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from bert.batch import FILLER, Batch
from bert.nn.fusion import fusing
from bert.runtime.engine import Engine
from bert.runtime.workers import Workers

Part = TypeVar("Part")


@dataclass(frozen=True)
class Replicas:
    """By default, one device."""

    strategy: tf.distribute.Strategy = field(default_factory=tf.distribute.get_strategy)
    workers: Workers = field(default_factory=Workers)
    one_program: bool = False  # a TPU's cores run one program, with one set of shapes

    @property
    def count(self) -> int:
        return self.strategy.num_replicas_in_sync

    def own(self, parts: Sequence[Part]) -> Sequence[Part]:
        """Of a part for each replica, this worker's."""
        local = self.count // self.workers.count
        return parts[self.workers.index * local :][:local]

    def run(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        """The result on each of this worker's devices."""
        if self.count == 1:  # even the default strategy is not for several threads
            return (function(*arguments),)
        options = tf.distribute.RunOptions(experimental_enable_dynamic_batch_size=False)
        results = self.strategy.run(function, arguments, options=options)
        return self.strategy.experimental_local_results(results)

    def trace(self, engine: Engine, function: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
        """`function` of one batch, as a graph that takes a batch for each of this worker's devices.

        With several devices, XLA compiles only the parts of it that the caller has marked.
        """

        def on_devices(batches: list[Batch], *others: Any) -> tuple[Any, ...]:
            if self.count == 1:
                return self.run(function, *batches, *others)
            own = self.strategy.experimental_distribute_values_from_function(
                lambda context: batches[context.replica_id_in_sync_group % len(batches)]
            )
            in_thread = fusing(engine.fuses)(function)  # each replica is traced in its own
            return self.run(in_thread, own, *others)

        if not self.one_program:
            return engine.trace(on_devices, compile=self.count == 1)
        graph = tf.function(on_devices, autograph=False)  # traced for each set of shapes
        return lambda batches, *others: graph(_padded_alike(batches), *others)


def _padded_alike(items: Sequence[Any], name: str = "") -> list[Any]:
    """Batches of whole rows, or one field of each, with filler added up to the largest."""
    first = items[0]
    if first is None:
        return list(items)
    if isinstance(first, np.ndarray):
        largest = max(items, key=len)
        filler = np.full_like(largest, FILLER if name == "sequence" else 0)
        if name in ("grid", "leaders"):  # filler points at itself
            filler.flat = np.arange(filler.size)
        return [np.concatenate([item, filler[len(item) :]]) for item in items]
    if isinstance(first, dict):
        values = {key: _padded_alike([item[key] for item in items]) for key in first}
        return [{key: values[key][index] for key in first} for index in range(len(items))]
    fields = map(_padded_alike, zip(*items, strict=True), first._fields)
    return list(map(type(first), *fields))
