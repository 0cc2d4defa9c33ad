"""TensorFlow's and Keras's private names. If a release drops one, a plainer way takes its place."""

import pkgutil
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
