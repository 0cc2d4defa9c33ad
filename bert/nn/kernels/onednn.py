"""oneDNN's dense and norm kernels. TensorFlow has them, but exports no function for them."""

import platform
from typing import Any

import tensorflow as tf

from bert.nn.kernels import private

_DENSE, _NORM = "_MklNativeFusedMatMul", "_MklLayerNorm"
_Value = tf.compat.v1.AttrValue
_ACTIVATIONS = {
    "gelu": [b"GeluApproximate"],
    "gelu_erf": [b"GeluExact"],
    "relu": [b"Relu"],
    "tanh": [b"Tanh"],
    "linear": [],
}


def is_available() -> bool:
    is_enabled = private("tensorflow.python.util._pywrap_util_port:IsMklEnabled", lambda: False)
    find = private("tensorflow.python.framework.op_def_registry:get", lambda name: None)
    return platform.machine() == "x86_64" and is_enabled() and all(map(find, (_DENSE, _NORM)))


def dense(hidden: tf.Tensor, kernel: tf.Tensor, bias: Any, activation: str) -> tf.Tensor:
    return _kernel(
        _DENSE,
        [hidden, kernel, tf.zeros(kernel.shape[1]) if bias is None else bias],
        num_args=_Value(i=1),
        fused_ops=_Value(list={"s": [b"BiasAdd", *_ACTIVATIONS[activation]]}),
        is_filter_const=_Value(b=True),
        _kernel=_Value(s=b"MklNameChangeOp"),
    )


def norm(hidden: tf.Tensor, gamma: tf.Tensor, beta: Any, epsilon: float) -> tf.Tensor:
    inputs = [hidden, gamma, tf.zeros(gamma.shape) if beta is None else beta]
    return _kernel(_NORM, inputs, epsilon=_Value(f=epsilon))


def _kernel(name: str, inputs: list[tf.Tensor], **attributes: Any) -> tf.Tensor:
    graph, dtype = tf.compat.v1.get_default_graph(), inputs[0].dtype
    attributes["T"] = _Value(type=dtype.as_datatype_enum)
    inputs = [tf.cast(each, dtype) for each in inputs]
    return graph.create_op(name, inputs, name=name[1:], attrs=attributes).outputs[0]
