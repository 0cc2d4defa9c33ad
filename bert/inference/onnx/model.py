"""A task as `model.onnx`, with the inputs that Optimum's export of its family has."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf

from bert.checkpoints.layout import ONNX_FILE, ONNX_WEIGHTS
from bert.inference.onnx.operators import FLOAT32, int8_stand_ins
from bert.inference.onnx.tracing import to_onnx
from bert.nn.stand_ins import replacing
from bert.runtime.calibration import use_int8
from bert.runtime.task import Task

_INPUTS = "input_ids", "attention_mask", "token_type_ids"  # in the order of `Task.serve`
_AXES = "batch_size", "sequence_length"
_MOST_BYTES = 2_000_000_000  # a protocol buffer holds 2 GiB, and the graph needs some
_SHAPE_BYTES = 1024  # smaller constants may be shapes, which must stay in the graph


def write_onnx(task: Task, folder: Path, int8: bool) -> None:
    config, marks_second = task.start.config, task.start.tokenizer.second_segment
    has_segments = config.type_vocab_size and (config.family.onnx_segments or marks_second)
    specs = [tf.TensorSpec((None, None), tf.int64, n) for n in _INPUTS[: 3 if has_segments else 2]]

    def serve(ids: tf.Tensor, mask: tf.Tensor, types: tf.Tensor = None) -> dict[str, tf.Tensor]:
        # A tokenizer.json may mark a second text that the model was trained to read as segment 0.
        if types is None or not marks_second:
            types = tf.zeros_like(ids)
        return task.serve_onnx(*(tf.cast(each, tf.int32) for each in (ids, mask, types)))

    with contextlib.ExitStack() as stack:
        if int8:
            stack.callback(use_int8(task.model, task.start, trains=True).reverse)
        stack.enter_context(replacing(int8_stand_ins() if int8 else FLOAT32))
        model = to_onnx(serve, specs)
    for value in *model.graph.input, *model.graph.output:
        for axis, name in zip(value.type.tensor_type.shape.dim, _AXES, strict=False):
            if not axis.dim_value:
                axis.dim_param = name
    sizes = [len(each.raw_data) for each in model.graph.initializer]
    for weight, size in zip(model.graph.initializer, sizes, strict=True):
        if sum(sizes) > _MOST_BYTES and size > _SHAPE_BYTES:
            onnx.external_data_helper.set_external_data(weight, ONNX_WEIGHTS)
    onnx.save(model, folder / ONNX_FILE)


def load_onnx(folder: Path) -> Callable[[Sequence[np.ndarray]], dict[str, np.ndarray]]:
    """A function from the inputs of `Task.serve` to named outputs."""
    session = onnxruntime.InferenceSession(folder / ONNX_FILE, providers=["CPUExecutionProvider"])
    inputs = [each.name for each in session.get_inputs()]
    outputs = [each.name for each in session.get_outputs()]

    def run(arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        feed = {name: each.astype(np.int64) for name, each in zip(inputs, arrays, strict=False)}
        return dict(zip(outputs, session.run(outputs, feed), strict=True))

    return run
