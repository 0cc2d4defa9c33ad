"""XLA for the work between matrix products.

On a CPU, oneDNN has the best products and XLA the best everything else. So the work between two
products is a `fused` function: compiled once for all layers, and recomputed in the backward pass
rather than stored. Outside `fusing()` it is a plain function, as whole-step XLA and exports want.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bert.nn.kernels import allow_retracing, optimization_barrier, xla_context

_NAN_BITS = np.uint32(0x7FC00000)
_fusing = contextvars.ContextVar("fusing", default=False)
_between_products = contextvars.ContextVar("between_products", default=False)


@contextlib.contextmanager
def fusing(enabled: bool = True) -> Iterator[None]:
    token = _fusing.set(enabled)
    try:
        yield
    finally:
        _fusing.reset(token)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under XLA, with any fused functions that it calls inlined."""

    @functools.wraps(function)
    def inlining(*inputs: Any, **constants: Any) -> Any:
        token = _between_products.set(_fusing.get())
        try:
            return fusing(False)(function)(*inputs, **constants)
        finally:
            _between_products.reset(token)

    return allow_retracing(tf.function(inlining, jit_compile=True, autograph=False))


def cast(values: tf.Tensor, dtype: Any) -> tf.Tensor:
    """`tf.cast` for fused functions. XLA's own rounding to bfloat16 halves a CPU loop's width."""
    source = values.dtype
    if not _between_products.get() or {source, tf.as_dtype(dtype)} != {tf.float32, tf.bfloat16}:
        return tf.cast(values, dtype)
    convert = _rounded if source == tf.float32 else lambda v: tf.cast(v, dtype)
    return tf.custom_gradient(lambda v: (convert(v), lambda up: cast(up, source)))(values)


def _rounded(values: tf.Tensor) -> tf.Tensor:
    """To the nearest bfloat16, and to the even one of two."""
    bits, half = tf.bitcast(values, tf.uint32), tf.constant(16, tf.uint32)
    is_odd = tf.bitwise.bitwise_and(tf.bitwise.right_shift(bits, half), 1)
    bits = tf.where(tf.math.is_nan(values), _NAN_BITS, bits + 0x7FFF + is_odd)
    return tf.bitcast(tf.cast(tf.bitwise.right_shift(bits, half), tf.uint16), tf.bfloat16)


def fusable(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, compiled inside `fusing()`. It is for work that needs no gradient."""
    under_xla = compiled(function)

    @functools.wraps(function)
    def call(*inputs: Any, **constants: Any) -> Any:
        if not _fusing.get():
            return function(*inputs, **constants)
        return under_xla(*_map_tensors(tf.convert_to_tensor, inputs), **constants)

    return call


def fused(
    function: Callable[..., tf.Tensor], also_in_xla: bool = False
) -> Callable[..., tf.Tensor]:
    """Positional arguments are nests of tensors or None; keyword arguments are constants.

    `also_in_xla` recomputes it in a step that is compiled whole too, to save memory there.
    """
    forward = compiled(function)

    @compiled
    def backward(inputs: Any, upstream: tf.Tensor, **constants: Any) -> list[tf.Tensor]:
        if also_in_xla:
            inputs, upstream = _disguised((inputs, upstream))
        with tf.GradientTape() as tape:
            tape.watch(_floats(inputs))
            output = function(*inputs, **constants)
        return tape.gradient(output, _floats(inputs), upstream, unconnected_gradients="zero")

    @functools.wraps(function)
    def call(*inputs: Any, **constants: Any) -> tf.Tensor:
        if not (_fusing.get() or (also_in_xla and xla_context())):
            return function(*inputs, **constants)
        inputs = _map_tensors(tf.convert_to_tensor, inputs)

        @tf.custom_gradient
        def recomputing(*_: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            # Hidden from the tape, which would otherwise keep every intermediate result.
            unwatched = _map_tensors(tf.stop_gradient, inputs)
            output = forward(*unwatched, **constants)
            return output, lambda upstream: backward(unwatched, upstream, **constants)

        return recomputing(*_floats(inputs))

    return call


def _disguised(nest: Any) -> Any:
    """Hides where tensors come from, or XLA would reuse the forward pass and not recompute."""
    held = iter(optimization_barrier(*(item for item in tf.nest.flatten(nest) if item is not None)))
    return _map_tensors(lambda item: tf.ensure_shape(next(held), item.shape), nest)


def _floats(nest: Any) -> list[tf.Tensor]:
    return [item for item in tf.nest.flatten(nest) if item is not None and item.dtype.is_floating]


def _map_tensors(function: Callable[[Any], tf.Tensor], nest: Any) -> Any:
    return tf.nest.map_structure(lambda item: None if item is None else function(item), nest)
