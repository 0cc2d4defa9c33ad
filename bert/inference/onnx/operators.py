"""The layers' steps in the forms that ONNX Runtime runs fastest, in float32 and in int8."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from bert.inference.onnx.tracing import operator, stored
from bert.nn.distances import Distances
from bert.nn.embeddings import look_up_words
from bert.nn.int8 import Int8Dense
from bert.nn.layers import ACTIVATIONS, Affine, add_bias, normalize, read
from bert.nn.stand_ins import Function

_ZERO = np.uint8(128)  # ONNX Runtime's fastest product has unsigned inputs and signed weights
_STEP = np.float32(1 / 127)  # as a share of the largest value
_TINY = 1e-30  # the scale of a row of zeros


def _normalize(hidden: tf.Tensor, gamma: Any, beta: Any, *, epsilon: float) -> tf.Tensor:
    inputs = [hidden, gamma] if beta is None else [hidden, gamma, beta]
    return operator("LayerNormalization", inputs, hidden.shape, tf.float32, epsilon=epsilon)


def _gelu(values: tf.Tensor) -> tf.Tensor:
    """ONNX has no erfc, and ONNX Runtime finds its GELU by just this order."""
    return values * (tf.math.erf(values / 2**0.5) + 1) * 0.5


def _add_bias(values: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """ONNX Runtime would fuse a sum into Gemm or BiasGelu, which are slower than their parts."""
    return values - tf.negative(bias)


def _whole_table(layer: Any, rows: tf.Tensor, precision: str) -> dict[str, tf.Tensor]:
    """DeBERTa's distances. ONNX Runtime then projects them once, as it loads the model."""
    return {"distances": layer.norm(read(layer.table)), "distance_rows": rows}


FLOAT32: dict[Function, Function] = {
    normalize: _normalize,
    add_bias: _add_bias,
    ACTIVATIONS["gelu_erf"]: _gelu,
    Distances.vectors: _whole_table,
}


def int8_stand_ins() -> dict[Function, Function]:
    """For one trace of a model with `Int8Dense` layers, whose arithmetic these repeat."""

    @functools.cache  # ALBERT's layers share theirs
    def weights(layer: Int8Dense) -> tuple[tf.Tensor, ...]:
        smoothing = _array(layer.smoothing)
        kernel = _array(layer.kernel) / smoothing[:, None]
        return stored("smoothing", smoothing), *_quantized("kernel", kernel, _column_peaks(kernel))

    def dense(layer: Int8Dense, hidden: tf.Tensor, *, activation: str = "linear") -> tf.Tensor:
        smoothing, kernel, of_columns = weights(layer)
        product = _product(hidden * smoothing, kernel, of_columns)
        return ACTIVATIONS[activation](Affine(product, read(layer.bias)).sum())

    return FLOAT32 | {Int8Dense.call: dense, look_up_words: _look_up_words}


def _look_up_words(table: Any, ids: tf.Tensor) -> tf.Tensor:
    words = _array(table)
    values, scales = _quantized("words", words, np.abs(words).max(1, keepdims=True))
    return tf.cast(tf.gather(values, ids), tf.float32) * tf.gather(scales, ids)


def _array(weight: Any) -> np.ndarray:
    with tf.init_scope():
        return np.asarray(weight)


def _quantized(name: str, matrix: np.ndarray, peaks: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    scales = peaks * _STEP + _TINY
    return stored(name, np.rint(matrix / scales).astype(np.int8)), stored(f"{name}_scales", scales)


def _column_peaks(kernel: np.ndarray) -> np.ndarray:
    """x86 CPUs without VNNI add neighbouring products in 16 bits, which saturate.

    They can't if each pair of weights adds up to 128 at most. That costs less than 7-bit weights.
    """
    pairs = np.add.reduceat(kernel, np.arange(0, len(kernel), 2))
    return np.maximum(np.abs(kernel).max(0), np.abs(pairs).max(0))


def _product(hidden: tf.Tensor, kernel: tf.Tensor, of_columns: tf.Tensor) -> tf.Tensor:
    """With a scale for each token. ONNX's dynamic quantizing has one for all: ModernBERT breaks."""
    if hidden.shape[0]:  # a table, and not tokens: ONNX Runtime folds only floats as it loads
        return hidden @ tf.cast(kernel, tf.float32) * of_columns
    peaks = tf.reduce_max(tf.abs(hidden), 1, keepdims=True)  # 0 scales any product back to 0
    values = operator("QuantizeLinear", [hidden / peaks, _STEP, _ZERO], hidden.shape, tf.uint8)
    # This takes a scale for each row too, but ONNX Runtime then scales the bias as well.
    inputs, shape = [values, kernel, _STEP, of_columns, _ZERO], (None, kernel.shape[1])
    return operator("com.microsoft:MatMulIntegerToFloat", inputs, shape, tf.float32) * peaks
