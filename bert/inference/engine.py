"""An engine for callers who wait: an input of a new length must not stop to be compiled."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert.batch import LONG_ROW, Batch
from bert.training.engine import Engine, choose_engine


def prediction_engine(device: str, precision: str, max_length: int) -> Engine:
    """A CPU's engine compiles nothing, so a GPU gets that one too, with its own larger batches."""
    engine = choose_engine("CPU", precision, max_length, training=False)
    if device == "CPU":
        return _EagerForOneLongRow(**vars(engine))
    tokens = choose_engine(device, precision, max_length, training=False).batch_tokens
    return dataclasses.replace(engine, batch_tokens=tokens)


class _EagerForOneLongRow(Engine):
    """Each long size has its own graph, which takes ten times as long to trace as it saves."""

    def trace(self, function: Callable[..., Any], compile: bool = True) -> Callable[..., Any]:
        graph = super().trace(function, compile)

        def call(batches: list[Batch]) -> Any:
            rows, length = batches[0].tokens.grid.shape
            if rows > 1 or length <= LONG_ROW:
                return graph(batches)
            tensors = tf.nest.map_structure(lambda a: a if a is None else tf.constant(a), batches)
            return function(tensors)

        return call
