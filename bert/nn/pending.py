"""Joins all the work between two int8 products into one call of XLA, for prediction.

A product's outputs are `Pending`. So is the result of a `joinable` function that reads them, such
as the residual sum and its norm. The next product computes the whole chain as it quantizes.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from bert.nn.frozen import frozen
from bert.nn.fusion import compiled, fusing


class Pending:
    """A call that waits until something reads it. Its result is shaped like its first input.

    `kept` results are read again later, so the chain that computes one also stores it.
    """

    def __init__(
        self, function: Callable[..., Any], *inputs: Any, kept: bool = False, **constants: Any
    ) -> None:
        self.function, self.inputs, self.kept, self.constants = function, inputs, kept, constants
        self.shape, self.dtype = inputs[0].shape, inputs[0].dtype
        self.value: Any = None

    def compute(self) -> Any:
        if self.value is None:
            kept: list[Pending] = []
            self.value, values = fusing()(_compute)(_planned(self, kept))
            for each, value in zip(kept, values, strict=True):
                each.value = value
        return self.value


tf.register_tensor_conversion_function(Pending, lambda pending, *_, **__: pending.compute())


def joinable(function: Callable[..., tf.Tensor]) -> Callable[..., Any]:
    """`function` waits with any of its inputs that is waiting."""

    @functools.wraps(function)
    def call(*inputs: Any, **constants: Any) -> Any:
        if any(isinstance(each, Pending) for each in inputs):
            return Pending(function, *inputs, kept=True, **constants)
        return function(*inputs, **constants)

    return call


class _Call(NamedTuple):
    """A chain as plain data. Equal chains share their compiled code, in whichever layer."""

    function: Callable[..., Any]
    inputs: list[Any]
    kept: bool
    constants: dict[str, Any]


def _planned(item: Any, kept: list[Pending]) -> Any:
    if not isinstance(item, Pending):
        return item
    if item.value is not None:
        return item.value
    inputs = [_planned(each, kept) for each in item.inputs]
    kept += [item] * item.kept
    return _Call(item.function, inputs, item.kept, item.constants)


@compiled
@frozen(False)  # XLA has none of oneDNN's kernels
def _compute(chain: _Call) -> tuple[Any, list[Any]]:
    kept = []

    def result(item: Any) -> Any:
        if not isinstance(item, _Call):
            return item
        value = item.function(*map(result, item.inputs), **item.constants)
        kept.extend([value] * item.kept)
        return value

    return result(chain), kept
