"""oneDNN's whole-layer kernels, for a model on a CPU whose weights never change.

Its product then rearranges a matrix once, which otherwise takes as long as multiplying a sentence
by it. TensorFlow chooses these kernels only for constants, and copying weights into a graph costs
seconds. So inside `frozen()` the layers ask for them by name.
"""

import contextlib
import contextvars
import platform
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

_Value = tf.compat.v1.AttrValue
_ACTIVATIONS = {
    "gelu": [b"GeluApproximate"],
    "gelu_erf": [b"GeluExact"],
    "relu": [b"Relu"],
    "tanh": [b"Tanh"],
    "linear": [],
}
_frozen = contextvars.ContextVar("frozen", default=False)


@contextlib.contextmanager
def frozen(enabled: bool) -> Iterator[None]:
    """Around the tracing of a graph, which then keeps a copy of the weights that it first sees."""
    token = _frozen.set(enabled and platform.machine() == "x86_64" and IsMklEnabled())
    try:
        yield
    finally:
        _frozen.reset(token)


def is_frozen() -> bool:
    return _frozen.get()


def working_type(values: tf.Tensor) -> tf.DType:
    """For what a softmax or a norm reads. These kernels widen it themselves, without a copy."""
    return values.dtype if is_frozen() else tf.float32


def dense(hidden: tf.Tensor, kernel: tf.Tensor, bias: Any, activation: str) -> tf.Tensor:
    return _kernel(
        "_MklNativeFusedMatMul",
        [hidden, kernel, tf.zeros(kernel.shape[1]) if bias is None else bias],
        num_args=_Value(i=1),
        fused_ops=_Value(list={"s": [b"BiasAdd", *_ACTIVATIONS[activation]]}),
        is_filter_const=_Value(b=True),
        _kernel=_Value(s=b"MklNameChangeOp"),
    )


def norm(hidden: tf.Tensor, gamma: tf.Tensor, beta: Any, epsilon: float) -> tf.Tensor:
    inputs = [hidden, gamma, tf.zeros(gamma.shape) if beta is None else beta]
    return _kernel("_MklLayerNorm", inputs, epsilon=_Value(f=epsilon))


def _kernel(name: str, inputs: list[tf.Tensor], **attributes: Any) -> tf.Tensor:
    graph, dtype = tf.compat.v1.get_default_graph(), inputs[0].dtype
    attributes["T"] = _Value(type=dtype.as_datatype_enum)
    inputs = [tf.cast(each, dtype) for each in inputs]
    return graph._create_op_internal(name, inputs, name=name[1:], attrs=attributes).outputs[0]
