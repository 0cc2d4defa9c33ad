"""The one policy for speed: precision, where XLA compiles, and how coarsely shapes round up."""

import functools
import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import LONG_ROW, Batch, Shapes
from bert.nn.fusion import fusing

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Engine:
    precision: str
    whole_step: bool  # XLA compiles a whole pass; otherwise only the work between products
    shapes: Shapes
    batch_tokens: int  # how many tokens the forward loop takes at once

    def trace(self, function: Callable[..., Any], compile: bool = True) -> Callable[..., Any]:
        """`function` as a graph that serves batches of any size, so it is traced only once."""
        body = fusing(not self.whole_step)(function)

        @functools.cache
        def graph(long_rows: tuple[int, ...]) -> Any:
            return tf.function(body, jit_compile=self.whole_step and compile, autograph=False)

        traces: dict[tuple[int, ...], Any] = {}

        def call(batches: Any, *others: Any) -> Any:
            key = tuple(_long_row(batch) or 0 for batch in batches)
            if key not in traces:
                specs = [_any_size(batch) for batch in batches]
                traces[key] = graph(key).get_concrete_function(specs, *map(tf.constant, others))
            return traces[key](batches, *others)

        return call


def choose_engine(device: str, precision: str, max_length: int, training: bool) -> Engine:
    if precision == "auto":
        precision = _mixed_precision(device) if training else "float32"
    if device == "CPU":
        return Engine(precision, False, Shapes(16), 2048)
    return Engine(precision, True, Shapes(4, row_length=max_length), 32768)


def find_device() -> str:
    if tf.config.list_physical_devices("GPU"):
        return "GPU"
    if shutil.which("nvidia-smi") and any(Path("/dev").glob("nvidia[0-9]*")):
        logger.warning(
            "This machine has an NVIDIA GPU that TensorFlow does not use. Install with "
            '`pip install ".[cuda]"`, and check CUDA_VISIBLE_DEVICES.'
        )
    return "CPU"


def _mixed_precision(device: str) -> str:
    """The narrow type that the hardware multiplies natively. Emulated, it is slower than float32."""
    if device == "GPU":
        gpus = map(
            tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU")
        )
        oldest = min(gpu.get("compute_capability", (0, 0)) for gpu in gpus)
        return "bfloat16" if oldest >= (8, 0) else "float16" if oldest >= (7, 0) else "float32"
    cpu = Path("/proc/cpuinfo")
    features = set(cpu.read_text().split()) if cpu.exists() else set()
    native = device == "TPU" or features & {"avx512_bf16", "amx_bf16", "bf16"}
    return "bfloat16" if native else "float32"


def _long_row(batch: Batch) -> int | None:
    length = batch.tokens.grid.shape[1]
    return length if length > LONG_ROW else None


def _any_size(batch: Batch) -> Batch:
    def spec(array: np.ndarray | None) -> tf.TensorSpec | None:
        return None if array is None else tf.TensorSpec((None, *array.shape[1:]), array.dtype)

    specs = tf.nest.map_structure(spec, batch)
    grid = tf.TensorSpec((None, _long_row(batch)), tf.int32)
    return specs._replace(tokens=specs.tokens._replace(grid=grid))
