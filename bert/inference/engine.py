"""An engine for callers who wait: an input of a new length must not stop to be compiled."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import LONG_ROW, Batch
from bert.nn.frozen import frozen
from bert.runtime.engine import Engine, choose_engine, mixed_precision


def prediction_engine(device: str, precision: str, max_length: int) -> Engine:
    """A CPU's engine compiles nothing, so a GPU gets that one too, with its own larger batches."""
    engine = choose_engine("CPU", precision, max_length, training=False)
    if device == "CPU":
        return _CpuEngine(**vars(engine))
    tokens = choose_engine(device, precision, max_length, training=False).batch_tokens
    return dataclasses.replace(engine, batch_tokens=tokens)


class _CpuEngine(Engine):
    """One graph, with frozen weights, takes all short rows.

    Each long size has its own graph. For one row, tracing it costs ten times what it saves.
    """

    def trace(self, function: Callable[..., Any], compile: bool = True) -> Callable[..., Any]:
        is_native = self.precision in ("float32", mixed_precision("CPU"))
        short = super().trace(frozen(is_native)(function))
        long = super().trace(function)

        def call(batches: list[Batch]) -> Any:
            rows, length = batches[0].tokens.grid.shape
            if length <= LONG_ROW:
                return short(batches)
            if rows > 1:
                return long(batches)
            tensors = tf.nest.map_structure(lambda a: a if a is None else tf.constant(a), batches)
            return function(tensors)

        return call

    def caller(self, graph: Any) -> Callable[[list[np.ndarray]], Any]:
        """One thread runs a pass's operations in turn, as handing them over takes a millisecond.

        That executor could deadlock on a loop or a branch, which would wait for a free thread.
        """
        call = super().caller(graph)
        if any(op.type.endswith(("While", "If", "Case")) for op in graph.graph.get_operations()):
            return call
        return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")(call)
