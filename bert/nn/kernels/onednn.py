"""oneDNN's dense, norm and int8 kernels. TensorFlow has them, but exports no functions."""

import functools
import platform
from typing import Any

import tensorflow as tf

from bert.nn.kernels import private

_DENSE, _NORM, _INT8 = "_MklNativeFusedMatMul", "_MklLayerNorm", "_QuantizedMatMul"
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
    has_kernels = all(map(find, (_DENSE, _NORM, _INT8)))
    return platform.machine() == "x86_64" and is_enabled() and has_kernels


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


def int8_product(
    a: tf.Tensor, b: tf.Tensor, dtype: tf.DType, transpose_b: bool = False, packs: bool = False
) -> tf.Tensor:
    """`a @ b`, summed in int32. With `packs`, the graph keeps the first `b` that it sees."""
    if tf.executing_eagerly():
        return _int8_trace(tuple(b.shape), dtype, transpose_b)(a, b)
    columns = b.shape[0 if transpose_b else 1]
    # A scale of 1. Each other scale, even at another address, would get a kernel of its own.
    limits = [tf.constant(-127.0), tf.constant(127.0)] * 2
    inputs = [tf.bitcast(a, tf.qint8), tf.bitcast(b, tf.qint8), tf.zeros(columns), *limits]
    types = {"T1": tf.qint8, "T2": tf.qint8, "Tbias": tf.float32, "U": dtype, "Tout": dtype}
    attributes = {
        **{name: _Value(type=each.as_datatype_enum) for name, each in types.items()},
        **dict.fromkeys(("Tdevice_inputs", "Tdevice_outputs"), _Value(list={})),
        "Thost_inputs": _Value(list={"type": [each.dtype.as_datatype_enum for each in inputs]}),
        "Thost_outputs": _Value(list={"type": [dtype.as_datatype_enum]}),
        "fused_ops": _Value(list={"s": [b"BiasAdd", b"Dequantize"]}),
        "transpose_b": _Value(b=transpose_b),
        "is_weight_const": _Value(b=packs),
    }
    graph = tf.compat.v1.get_default_graph()
    (product,) = graph.create_op(_INT8, inputs, name=_INT8[1:], attrs=attributes).outputs
    product.set_shape([a.shape[0], columns])
    return product


@functools.cache
def _int8_trace(shape: tuple[int, ...], dtype: tf.DType, transpose_b: bool) -> Any:
    product = functools.partial(int8_product, dtype=dtype, transpose_b=transpose_b)
    signature = [tf.TensorSpec((None, None), tf.int8), tf.TensorSpec(shape, tf.int8)]
    return tf.function(product, input_signature=signature, autograph=False)


def _kernel(name: str, inputs: list[tf.Tensor], **attributes: Any) -> tf.Tensor:
    graph, dtype = tf.compat.v1.get_default_graph(), inputs[0].dtype
    attributes["T"] = _Value(type=dtype.as_datatype_enum)
    inputs = [tf.cast(each, dtype) for each in inputs]
    return graph.create_op(name, inputs, name=name[1:], attrs=attributes).outputs[0]
