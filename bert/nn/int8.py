"""A dense layer whose products are in int8, for CPUs.

Each token and each output has a scale of its own. A few input channels are far larger than the
rest, and would leave those no digits. So each channel is first multiplied by a smoothing factor,
and its weights are divided by it (SmoothQuant, Xiao et al., 2023).
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert.nn.block import dense_layers
from bert.nn.frozen import is_frozen
from bert.nn.fusion import cast, fusable, fusing
from bert.nn.kernels.onednn import int8_product
from bert.nn.layers import ACTIVATIONS, Dense, Layer, column_sums, named_parts, read
from bert.nn.pending import Pending
from bert.nn.stand_ins import replaceable

# XLA's erf is much faster than the erfc of TensorFlow's GELU, and only tiny outputs differ.
_ACTIVATIONS = ACTIVATIONS | {"gelu_erf": lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5))}
_FOLDS = 8
_TINY = 1e-30  # the scale of a row of zeros


class Quantized(NamedTuple):
    """A matrix as `values * scales`."""

    values: tf.Tensor  # int8
    scales: tf.Tensor  # float32; one for each row, or one for each column


class Int8Dense(Dense):
    """Takes over a layer's weights. Its first calls are eager, in float32, and set the smoothing.

    Those are the `uses` that one pass makes of it: several, where layers share their weights.
    With `load`, which gives the kernel, it keeps that in int8 alone, and can't train.
    """

    def __init__(
        self, dense: Dense, load: Callable[[], np.ndarray] | None = None, uses: int = 1
    ) -> None:
        Layer.__init__(self)
        self.kernel, self.bias, self._load = dense.kernel, dense.bias, load
        if load:
            dense.replace_weight("kernel", None)
        self._unseen_uses, self._peaks = uses, np.zeros(1, np.float32)  # of each input so far
        self.smoothing: tf.Tensor  # [inputs]
        self.fixed: Quantized | None = None

    @replaceable
    def call(self, hidden: tf.Tensor, *, activation: str = "linear") -> tf.Tensor:
        bias = read(self.bias)
        if self._unseen_uses:
            values = tf.matmul(hidden, self._calibrate(hidden.numpy()))
            return _ACTIVATIONS[activation](values if bias is None else values + bias)
        smoothing = self.smoothing
        if self.fixed:
            values, scales = map(read, self.fixed)
            inputs = Pending(_by_row, hidden, smoothing[None]).compute()
            product = int8_product(inputs.values, values, hidden.dtype, packs=is_frozen())
            outputs = Pending(_outputs, product, inputs.scales, scales, bias, activation=activation)
            # Joined to the next quantizing, an activation would be computed twice.
            return outputs if activation == "linear" else outputs.compute()
        layer = tf.custom_gradient(lambda *tensors: _trainable(tensors, smoothing, activation))
        return layer(hidden, read(self.kernel), *([] if bias is None else [bias]))

    def narrow_weights(self, precision: str) -> None:
        self.replace_weight("kernel", None)

    @fusing()
    def _calibrate(self, inputs: np.ndarray) -> tf.Tensor:
        kernel = tf.constant(self._load()) if self._load else read(self.kernel)
        self._peaks = np.maximum(self._peaks, np.abs(inputs).max(0))
        self._unseen_uses -= 1
        if self._unseen_uses:
            return kernel
        self.smoothing = _smoothing(self._peaks, np.asarray(kernel))
        if self._load:  # variables, since a graph would copy constants
            parts = _by_column(kernel, 1 / self.smoothing[:, None])
            self.fixed = Quantized(*(tf.Variable(part, trainable=False) for part in parts))
        return kernel


class Swap:
    """Puts int8 layers in place of the blocks' dense ones. Then call the model on some text."""

    def __init__(self, model: Layer, load: Callable[[str], np.ndarray] | None, uses: int) -> None:
        parts = dict(named_parts(model))
        self._absent: list[tuple[Any, str, Dense]] = []  # owner, attribute and the other layer
        for name, dense in dense_layers(model).items():
            owner = parts[name.rpartition("/")[0]]
            (attribute,) = (key for key, value in vars(owner).items() if value is dense)
            own = functools.partial(load, f"{name}/kernel") if load else None
            self._absent.append((owner, attribute, Int8Dense(dense, own, uses)))
        self.reverse()

    def reverse(self) -> None:
        """Changes the layers for those that they replaced. Both kinds share their weights."""
        for index, (owner, attribute, layer) in enumerate(self._absent):
            self._absent[index] = owner, attribute, getattr(owner, attribute)
            object.__setattr__(owner, attribute, layer)  # Keras would add it to its lists

    @contextlib.contextmanager
    def reversed(self) -> Iterator[None]:
        self.reverse()
        try:
            yield
        finally:
            self.reverse()


def _smoothing(peaks: np.ndarray, kernel: np.ndarray) -> tf.Tensor:
    """Factors that make each channel's largest input as large as its largest weight."""
    of_inputs, of_weights = peaks + 1e-12, np.abs(kernel).max(1) + 1e-12
    # A quiet channel may be loud in other texts, and weights of zero may grow in training.
    of_inputs = np.maximum(of_inputs, np.median(of_inputs))
    of_weights = np.maximum(of_weights, np.median(of_weights) / 100)
    return tf.constant(np.sqrt(of_weights / of_inputs), tf.float32)


@fusing()
def _trainable(
    tensors: tuple[tf.Tensor, ...], smoothing: tf.Tensor, activation: str
) -> tuple[tf.Tensor, Callable[..., Any]]:
    """The outputs and their gradient, for the inputs, the float32 kernel and perhaps a bias.

    A scale can't vary along the axis that a product sums over. So each backward product reuses one
    int8 matrix of the forward pass, and moves its scales into the other.
    """
    hidden, weights, *biases = map(tf.stop_gradient, tensors)
    bias, dtype, unsmoothing = biases[0] if biases else None, hidden.dtype, 1 / smoothing[:, None]
    kernel = _by_column(weights, unsmoothing)
    inputs = _by_row(hidden, smoothing[None])
    product = int8_product(inputs.values, kernel.values, dtype)
    sums = product, inputs.scales, kernel.scales, bias

    @fusing()
    def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
        if activation != "linear":
            upstream = _before_activation(upstream, *sums, activation=activation)
        rows, columns = _by_row(upstream, kernel.scales), _by_column(upstream, inputs.scales)
        of_hidden = int8_product(rows.values, kernel.values, dtype, transpose_b=True)
        of_kernel = int8_product(_transposed(inputs.values), columns.values, dtype)
        return [
            _outputs(of_hidden, rows.scales, smoothing[None], None),
            tf.cast(_outputs(of_kernel, unsmoothing, columns.scales, None), tf.float32),
            *(column_sums(upstream) for _ in biases),
        ]

    return _outputs(*sums, activation=activation), backward


@fusable
def _transposed(values: tf.Tensor) -> tf.Tensor:
    return tf.transpose(values)


@fusable
def _by_row(values: tf.Tensor, factors: tf.Tensor) -> Quantized:
    return _quantize(tf.cast(values, tf.float32) * factors, axis=1)


@fusable
def _by_column(values: tf.Tensor, factors: tf.Tensor) -> Quantized:
    return _quantize(tf.cast(values, tf.float32) * factors, axis=0)


def _quantize(values: tf.Tensor, axis: int) -> Quantized:
    scales = _peaks(values, axis) / 127 + _TINY
    return Quantized(_rounded(values * (1 / scales)), scales)


def _peaks(values: tf.Tensor, axis: int) -> tf.Tensor:
    """The largest magnitudes. XLA would store all the values to reduce them, so they are folded.

    Magnitudes are in the order of their bits, which compare faster. The last part may overlap.
    """
    bits, length = tf.bitcast(tf.abs(values), tf.int32), tf.shape(values)[axis]
    size, before = (length + _FOLDS - 1) // _FOLDS, (slice(None),) * axis
    starts = (tf.minimum(index * size, length - size) for index in range(_FOLDS))
    folded = functools.reduce(tf.maximum, (bits[*before, at : at + size] for at in starts))
    return tf.reduce_max(tf.bitcast(folded, tf.float32), axis, keepdims=True)


def _rounded(values: tf.Tensor) -> tf.Tensor:
    """To int8. In the sum, the last bit is worth 1, so the last byte is the rounded value."""
    return tf.cast(tf.bitcast(values + 1.5 * 2**23, tf.int32), tf.int8)


@fusable
def _outputs(product: tf.Tensor, *terms: tf.Tensor | None, activation: str = "linear") -> tf.Tensor:
    return cast(_ACTIVATIONS[activation](_scaled(product, *terms)), product.dtype)


@fusable
def _before_activation(upstream: tf.Tensor, *terms: tf.Tensor | None, activation: str) -> tf.Tensor:
    """The gradient there. The activation's inputs are computed again."""
    values = _scaled(*terms)
    with tf.GradientTape() as tape:
        tape.watch(values)
        outputs = _ACTIVATIONS[activation](values)
    return cast(tape.gradient(outputs, values, tf.cast(upstream, tf.float32)), upstream.dtype)


def _scaled(product: Any, of_rows: Any, of_columns: Any, bias: Any) -> tf.Tensor:
    values = tf.cast(product, tf.float32) * of_rows * of_columns
    return values if bias is None else values + bias
