"""A TensorFlow function as an ONNX model.

tf2onnx translates the graph. The weights stay out of it until the end: it would copy them many
times, and could not hold more than 2 GB.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import orjson
import tensorflow as tf
from tf2onnx import optimizer, tfonnx

OPSET = 18
_STORED = "onnx_weights"
_CLEAN_UPS = {
    "identities": optimizer.IdentityOptimizer,
    "constants": optimizer.ConstFoldOptimizer,
    "duplicates": optimizer.MergeDuplicatedNodesOptimizer,  # each layer makes the same masks
    "casts": optimizer.BackToBackOptimizer,
}


def operator(name: str, inputs: Sequence[Any], shape: Any, dtype: Any, **attributes: Any) -> Any:
    """An ONNX operator that TensorFlow lacks. It travels as a call of Python that is never made."""
    token = orjson.dumps([name, attributes])
    (output,) = tf.raw_ops.PyFuncStateless(input=inputs, token=token, Tout=[dtype])
    output.set_shape(shape)
    return output


def stored(name: str, values: np.ndarray) -> tf.Tensor:
    """A weight that only the ONNX model has."""
    tensor = tf.raw_ops.Placeholder(dtype=values.dtype, shape=values.shape, name=name)
    tensor.graph.add_to_collection(_STORED, (tensor.name, values))
    return tensor


def to_onnx(
    function: Callable[..., Mapping[str, tf.Tensor]], inputs: Sequence[tf.TensorSpec]
) -> onnx.ModelProto:
    """Inputs have the names of their specs, and outputs those of their keys, in order."""
    results: dict[str, str] = {}

    def named(*tensors: tf.Tensor) -> None:
        results.update({tf.identity(each).name: name for name, each in function(*tensors).items()})

    traced = tf.function(named, autograph=False).get_concrete_function(*inputs)
    given = {each.name: spec.name for each, spec in zip(traced.inputs, inputs, strict=False)}
    weights = _weights(traced)
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    handlers = {"PyFuncStateless": _restore_operator, "ReadVariableOp": _read_weight}
    graph = tfonnx.process_tf_graph(
        traced.graph,
        opset=OPSET,
        custom_op_handlers={name: (handler, []) for name, handler in handlers.items()},
        input_names=[*given, *weights],
        output_names=list(results),
        tensors_to_rename=given | results,
    )
    graph = optimizer.optimize_graph(graph, catch_errors=False, optimizers=_CLEAN_UPS)
    model = graph.make_model("", graph_name="bert")
    del model.opset_import[1:]
    for domain in {node.domain for node in model.graph.node} - {""}:
        model.opset_import.add(domain=domain, version=1)
    del model.graph.input[len(inputs) :]
    read = {name for node in model.graph.node for name in node.input}
    for name in filter(read.__contains__, weights):
        values = onnx.numpy_helper.from_array(np.asarray(weights[name]), name)
        model.graph.initializer.add().CopyFrom(values)
    return model


def _weights(traced: Any) -> dict[str, Any]:
    """By the name of the tensor that stands for each."""
    variables = {id(each.handle): each for each in traced.variables}
    captured = {own.name: variables.get(id(outer), outer) for outer, own in traced.graph.captures}
    return captured | dict(traced.graph.get_collection(_STORED))


def _restore_operator(graph: Any, node: Any, *unused: Any) -> None:
    name, attributes = orjson.loads(node.get_attr_value("token"))
    node.domain, _, node.type = name.rpartition(":")
    node.attr.clear()
    for name, value in attributes.items():
        node.set_attr(name, value)


def _read_weight(graph: Any, node: Any, *unused: Any) -> None:
    node.type = "Identity"
    graph.copy_dtype(node.output[0], node.input[0])
    graph.copy_shape(node.output[0], node.input[0])
