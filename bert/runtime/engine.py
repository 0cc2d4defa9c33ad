"""The one policy for speed: precision, where XLA compiles, and how coarsely shapes round up."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import LONG_ROW, Batch, Shapes
from bert.config import BertConfig
from bert.errors import UserError
from bert.nn.fusion import fusing
from bert.nn.kernels import direct_call, onednn
from bert.runtime.cpu import BFLOAT16, INT8, cpu_features

_SECONDS_WORTH_COMPILING = 1.5
_CPU_BYTES, _GPU_BYTES = 3e9, 10e9
LEEWAY = 1.5  # passes hold `most_tokens` on average, and one may hold this much more


@dataclass(frozen=True)
class Engine:
    precision: str  # of the hidden states
    whole_step: bool  # XLA compiles a whole pass
    fuses: bool  # XLA compiles only the work between products
    shapes: Shapes
    batch_tokens: int  # how many tokens the forward loop takes at once

    def most_tokens(self, config: BertConfig, length: int, logits_per_token: float) -> float:
        """How many a training pass can take in the memory that most machines have to spare."""
        spare = _GPU_BYTES if self.whole_step else _CPU_BYTES
        return spare / self.bytes_per_token(config, length, logits_per_token)

    def bytes_per_token(self, config: BertConfig, length: int, logits_per_token: float) -> float:
        size, heads = tf.as_dtype(self.precision).size, config.num_attention_heads
        layer, last = 16 * config.hidden_size * size, 12 * logits_per_token
        scores = 12 * heads * min(length, LONG_ROW)  # of one layer, in float32
        if length <= LONG_ROW:  # longer rows keep no attention weights
            layer += scores if self.whole_step else 2 * size * heads * length
        else:
            scores *= length // LONG_ROW if self.whole_step else 1
        return config.layer_count * layer + scores + last

    def trace(self, function: Callable[..., Any], compile: bool = True) -> Callable[..., Any]:
        """`function` as a graph that serves batches of any size, so it is traced only once."""
        body, jit = fusing(self.fuses)(function), self.whole_step and compile
        traces: dict[tuple[int | None, ...], Any] = {}
        lock = threading.Lock()

        def traced(specs: Any) -> Any:
            def from_flat(*tensors: tf.Tensor) -> Any:
                given = iter(tensors)
                return body(*tf.nest.map_structure(lambda spec: spec and next(given), specs))

            graph = tf.function(from_flat, jit_compile=jit, autograph=False)
            return self.caller(graph.get_concrete_function(*_present(specs)))

        def call(batches: list[Batch], *others: np.ndarray) -> Any:
            key = tuple(map(_long_row, batches))
            with lock:
                if key not in traces:
                    specs = (tf.TensorSpec([None] * each.ndim, each.dtype) for each in others)
                    traces[key] = traced((list(map(_any_size, batches)), *specs))
            return traces[key](_present((batches, *others)))

        return call

    def caller(self, graph: Any) -> Callable[[list[np.ndarray]], Any]:
        return direct_call(graph)


class _FewShapes(Shapes):
    """Rows round as finely as tokens do, since a lone sentence has nothing to be packed with."""

    def round_row(self, length: int) -> int:
        return super().round_row(length) if length > LONG_ROW else self.round_up(length, 8)


def choose_engine(
    device: str, precision: str, max_length: int, training: bool, seconds: float = math.inf
) -> Engine:
    """`seconds` is about how long the training would take on a CPU."""
    precision = resolve_precision(device, precision, training)
    if precision == "int8":  # the model's layers quantize, under XLA, so sizes must be few
        engine = choose_engine(device, mixed_precision(device), max_length, training, seconds)
        return engine if engine.fuses else replace(engine, shapes=_FewShapes(4))
    if device != "CPU":
        shapes = Shapes(4 if training else 2, max_length if max_length <= LONG_ROW else None)
        return Engine(precision, True, False, shapes, 30_000)  # packed, these fit 32,768 slots
    if not training or seconds < _SECONDS_WORTH_COMPILING:  # fusing gains inference only 5%
        return Engine(precision, False, False, Shapes(1024), 2048)
    # Compiling n sizes costs about n seconds, and rounding up to them 1/3n of the run.
    sizes_per_doubling = 2 ** round(math.log2(min(math.sqrt(seconds / 3), 32)))
    return Engine(precision, False, True, Shapes(sizes_per_doubling), 2048)


def rough_seconds(config: BertConfig, steps: int, tokens_per_step: float) -> float:
    """Training time on a small CPU: the blocks' products, and the update of every weight."""
    block_weights = 12 * config.layer_count * config.hidden_size**2
    weights = block_weights + config.vocab_size * config.hidden_size
    return steps * (tokens_per_step * block_weights * 1.2e-11 + weights * 2e-9)


def resolve_precision(device: str, precision: str, training: bool) -> str:
    """Inference stays in float32 unless asked, so that it matches other implementations."""
    if precision == "int8" and (problem := int8_problem(device)):
        raise UserError(f"--precision=int8 {problem}. Leave it out, or choose another precision.")
    if precision != "auto":
        return precision
    return mixed_precision(device) if training else "float32"


def int8_problem(device: str) -> str | None:
    """Why there are no fast int8 products here, if there are none."""
    if device != "CPU":
        return f"is for CPUs, but this runs on a {device}"
    if not cpu_features() & INT8:
        return "needs Linux and an x86 CPU with VNNI or AMX, which ONEDNN_MAX_CPU_ISA must allow"
    if not onednn.is_available():
        return "needs oneDNN, which is off or missing here (see TF_ENABLE_ONEDNN_OPTS)"
    return None


def mixed_precision(device: str) -> str:
    """The narrow type that the hardware multiplies natively. Emulating one is slow."""
    if device == "TPU":
        return "bfloat16"
    if device == "GPU":
        gpus = map(
            tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU")
        )
        oldest = min(gpu.get("compute_capability", (0, 0)) for gpu in gpus)
        return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"
    return "bfloat16" if cpu_features() & BFLOAT16 else "float32"


def _present(nest: Any) -> list[Any]:
    return [item for item in tf.nest.flatten(nest) if item is not None]


def _long_row(batch: Batch) -> int | None:
    length = batch.tokens.grid.shape[1]
    return length if length > LONG_ROW else None


def _any_size(batch: Batch) -> Batch:
    def spec(array: np.ndarray | None) -> tf.TensorSpec | None:
        return None if array is None else tf.TensorSpec((None, *array.shape[1:]), array.dtype)

    specs = tf.nest.map_structure(spec, batch)
    grid = tf.TensorSpec((None, _long_row(batch)), tf.int32)
    source = batch.source and _any_size(batch.source)
    return specs._replace(tokens=specs.tokens._replace(grid=grid), source=source)
