"""A dense layer whose products are in int8, for CPUs.

Each token and each output has a scale of its own. A few input channels are far larger than the
rest, and would leave those no digits. So each channel is first multiplied by a smoothing factor,
and its weights are divided by it (SmoothQuant, Xiao et al., 2023).
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert.nn.block import dense_layers
from bert.nn.frozen import is_frozen
from bert.nn.fusion import cast, fusable, fusing
from bert.nn.kernels.onednn import int8_product
from bert.nn.layers import ACTIVATIONS, Dense, Layer, read

_TINY = 1e-30  # the scale of a row of zeros


class Quantized(NamedTuple):
    """A matrix as `values * scales`."""

    values: tf.Tensor  # int8
    scales: tf.Tensor  # float32; one for each row, or one for each column


class Int8Dense(Dense):
    """Takes over a layer's weights. Its first call is eager, in float32, and sets the smoothing."""

    def __init__(self, dense: Dense) -> None:
        Layer.__init__(self)
        self.kernel, self.bias = dense.kernel, dense.bias
        dense.replace_weight("kernel", None)
        self.smoothing: tf.Tensor | None = None  # [inputs]
        self.scales: tf.Tensor | None = None  # [1, outputs], once the kernel is int8 for good

    def call(self, hidden: tf.Tensor, *, activation: str = "linear") -> tf.Tensor:
        if self.smoothing is None:
            self.smoothing = _smoothing(hidden.numpy(), self.kernel.numpy())
            return super().call(hidden, activation=activation)
        with fusing():
            inputs, kernel = _by_token(hidden, self.smoothing), self._quantized_kernel()
            product = int8_product(inputs.values, kernel.values, hidden.dtype, packs=is_frozen())
            scales = inputs.scales, kernel.scales
            return _outputs(product, *scales, read(self.bias), activation=activation)

    def narrow_weights(self, precision: str) -> None:
        with fusing():
            values, self.scales = self._quantized_kernel()
        self.replace_weight("kernel", values)

    def _quantized_kernel(self) -> Quantized:
        if self.scales is None:
            return _by_output(read(self.kernel), self.smoothing)
        return Quantized(read(self.kernel), self.scales)


def swap_in_int8(model: Layer) -> None:
    """For the blocks' dense layers. Then call the model once, on a sample of text."""
    for owner, name, dense in dense_layers(model):
        setattr(owner, name, Int8Dense(dense))


def _smoothing(inputs: np.ndarray, kernel: np.ndarray) -> tf.Tensor:
    """Factors that make each channel's largest input as large as its largest weight."""
    of_inputs, of_weights = np.abs(inputs).max(0) + 1e-12, np.abs(kernel).max(1) + 1e-12
    # A channel that is quiet in the sample may not be so in other texts.
    of_inputs = np.maximum(of_inputs, np.median(of_inputs))
    return tf.constant(np.sqrt(of_weights / of_inputs), tf.float32)


@fusable
def _by_token(values: tf.Tensor, factors: tf.Tensor) -> Quantized:
    return _quantize(tf.cast(values, tf.float32) * factors, axis=1)


@fusable
def _by_output(kernel: tf.Tensor, smoothing: tf.Tensor) -> Quantized:
    return _quantize(kernel * (1 / smoothing)[:, None], axis=0)


def _quantize(values: tf.Tensor, axis: int) -> Quantized:
    scales = tf.reduce_max(tf.abs(values), axis, keepdims=True) / 127 + _TINY
    return Quantized(_rounded(values * (1 / scales)), scales)


def _rounded(values: tf.Tensor) -> tf.Tensor:
    """To int8. In the sum, the last bit is worth 1, so the last byte is the rounded value."""
    return tf.cast(tf.bitcast(values + 1.5 * 2**23, tf.int32), tf.int8)


@fusable
def _outputs(
    product: tf.Tensor,
    of_rows: tf.Tensor,
    of_columns: tf.Tensor,
    bias: tf.Tensor | None,
    *,
    activation: str,
) -> tf.Tensor:
    values = tf.cast(product, tf.float32) * of_rows * of_columns
    return cast(ACTIVATIONS[activation](values if bias is None else values + bias), product.dtype)
