"""TensorFlow's and Keras's private names. If a release drops one, a plainer way takes its place."""

import itertools
import pkgutil
from collections.abc import Callable
from typing import Any

import keras


def private(name: str, fallback: Any) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return fallback


# Code written for XLA also runs outside it, but computes the padding too.
xla_context = private("tensorflow:__internal__.get_enclosing_xla_context", lambda: True)
optimization_barrier = private(
    "tensorflow.compiler.tf2xla.python.xla:optimization_barrier", lambda *tensors: tensors
)
_eager_context = private("tensorflow.python.eager.context:context_safe", lambda: None)
_eager_tensor = private("tensorflow.python.framework.constant_op:convert_to_eager_tensor", None)


def direct_call(graph: Any) -> Callable[[list[Any]], Any]:
    """Calls a concrete function with a flat list of arrays, half a millisecond sooner."""
    if not (_eager_tensor and _eager_context() and hasattr(graph, "_call_flat")):
        return lambda arrays: graph(*arrays)
    types = [each.dtype for each in graph.inputs]

    def call(arrays: list[Any]) -> Any:
        tensors = map(_eager_tensor, arrays, itertools.repeat(_eager_context()), types)
        return graph._call_flat(list(tensors), graph.captured_inputs)

    return call


def allow_retracing(function: Any) -> Any:
    """Stops TensorFlow's warning, for a `tf.function` that is meant to be traced for each shape."""
    function._omit_frequent_tracing_warning = True
    return function


def has_started() -> bool:
    """Whether TensorFlow has started its threads. False if there is no way to tell."""
    return getattr(_eager_context(), "_initialized", False)


def accept_lists(layer: keras.layers.Layer) -> None:
    """Lets a positional argument of its `call` be a Python list, such as ids or a mask."""
    layer._allow_non_tensor_positional_args = True


def forget_weight(layer: keras.layers.Layer, name: str) -> None:
    if hasattr(layer, "_untrack_variable"):
        layer._untrack_variable(getattr(layer, name))
    else:
        delattr(layer, name)  # also collects garbage, which takes seconds for a model
