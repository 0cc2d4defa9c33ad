"""Inside `frozen()`, the layers call oneDNN's kernels: for a CPU, and weights that never change.

oneDNN then packs each matrix once. Packing takes as long as multiplying a sentence by the matrix.
TensorFlow picks these kernels only for constants, and copying weights into a graph costs seconds.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf

from bert.nn.kernels import onednn

_frozen = contextvars.ContextVar("frozen", default=False)


@contextlib.contextmanager
def frozen(enabled: bool) -> Iterator[None]:
    """Around the tracing of a graph, which then keeps a copy of the weights that it first sees."""
    token = _frozen.set(enabled and onednn.is_available())
    try:
        yield
    finally:
        _frozen.reset(token)


def is_frozen() -> bool:
    return _frozen.get()


def working_type(values: tf.Tensor) -> tf.DType:
    """The type to give a softmax or a norm. oneDNN's widen to float32 without a copy."""
    return values.dtype if is_frozen() else tf.float32
