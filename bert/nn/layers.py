"""Dense, norm and feed-forward layers.

Weights are float32. A product runs in the precision of its input, so the precision of a whole pass
is the type of its first hidden states. Activations and norms are computed in float32.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from bert.nn.frozen import is_frozen
from bert.nn.fusion import cast, fusable, fused
from bert.nn.kernels import accept_lists, forget_weight, onednn
from bert.nn.pending import joinable
from bert.nn.stand_ins import replaceable

ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu": functools.partial(tf.nn.gelu, approximate=True),
    "gelu_erf": replaceable(tf.nn.gelu),
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
    "linear": tf.identity,
}
add_bias = replaceable(tf.nn.bias_add)


def _glorot(shape: tuple[int, ...]) -> tf.Tensor:
    return keras.initializers.GlorotUniform()(shape)  # a reused initializer would repeat its draw


@dataclass(frozen=True)
class Style:
    """What all the layers of one model have in common."""

    initializer: Callable[[tuple[int, ...]], Any] = _glorot
    use_bias: bool = True
    epsilon: float = 1e-6


class Layer(keras.layers.Layer):
    """A Keras layer that makes its weights at once, and leaves its inputs' precision alone."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32", "autocast": False})
        accept_lists(self)
        self.built = True

    def matrix(self, name: str, shape: tuple[int, int], style: Style) -> keras.Variable:
        return self.add_weight(shape, lambda shape, dtype: style.initializer(shape), name=name)


def named_parts(layer: keras.layers.Layer) -> Iterator[tuple[str, Any]]:
    """Each inner layer and weight, by the attributes that lead to it: `blocks/0/attention/qkv`."""
    for attribute, value in vars(layer).items():
        if attribute.startswith("_"):
            continue
        for index, item in enumerate(value) if isinstance(value, list) else [(None, value)]:
            name = attribute.removesuffix("_") + ("" if index is None else f"/{index}")
            if isinstance(item, keras.Variable | keras.layers.Layer):
                yield name, item
            if isinstance(item, keras.layers.Layer):
                yield from ((f"{name}/{inner}", part) for inner, part in named_parts(item))


def named_weights(layer: keras.layers.Layer) -> Iterator[tuple[str, keras.Variable]]:
    return ((name, part) for name, part in named_parts(layer) if isinstance(part, keras.Variable))


class Affine(NamedTuple):
    """A head's logits. The bias is yet to be added: in float32, and free inside the loss."""

    product: tf.Tensor
    bias: tf.Tensor | None

    def sum(self) -> tf.Tensor:
        values = tf.cast(self.product, tf.float32)
        return values if self.bias is None else add_bias(values, self.bias)


class Dense(Layer):
    def __init__(self, inputs: int, outputs: int, style: Style) -> None:
        super().__init__()
        self.kernel = self.matrix("kernel", (inputs, outputs), style)
        self.bias = self.add_weight((outputs,), "zeros", name="bias") if style.use_bias else None

    def call(self, hidden: tf.Tensor, *, activation: str = "linear") -> tf.Tensor:
        """[tokens, inputs] -> [tokens, outputs]"""
        kernel, bias = tf.cast(read(self.kernel), hidden.dtype), read(self.bias)
        if is_frozen():
            return onednn.dense(hidden, kernel, bias, activation)
        values = _biased(tf.matmul(hidden, kernel), bias)
        return values if activation == "linear" else _activate(values, activation=activation)

    def narrow_weights(self, precision: str) -> None:
        for name in ("kernel", "bias"):
            if (weight := getattr(self, name)) is not None and precision != "float32":
                self.replace_weight(name, tf.cast(weight, precision))

    def replace_weight(self, name: str, value: tf.Tensor | None) -> None:
        """With one that doesn't train, and that Keras doesn't know of."""
        forget_weight(self, name)
        setattr(self, name, None if value is None else tf.Variable(value, trainable=False))


class Logits(Dense):
    def call(self, hidden: tf.Tensor) -> Affine:  # type: ignore[override]
        return Affine(tf.matmul(hidden, tf.cast(self.kernel, hidden.dtype)), read(self.bias))


class Norm(Layer):
    def __init__(self, width: int, style: Style) -> None:
        super().__init__(name="layer_norm")  # the name that exempts it from weight decay
        self.epsilon = style.epsilon
        self.gamma = self.add_weight((width,), "ones", name="gamma")
        self.beta = self.add_weight((width,), "zeros", name="beta") if style.use_bias else None

    def call(self, hidden: tf.Tensor) -> tf.Tensor:  # [tokens, width] -> [tokens, width]
        return normalize(hidden, read(self.gamma), read(self.beta), epsilon=self.epsilon)


class FeedForward(Layer):
    """Widens each token, applies the activation, and narrows it again."""

    def __init__(self, width: int, inner: int, activation: str, gated: bool, style: Style) -> None:
        super().__init__()
        self.activation, self.gated = activation, gated
        self.widen = Dense(width, 2 * inner if gated else inner, style)
        self.narrow = Dense(inner, width, style)

    def call(self, hidden: tf.Tensor) -> tf.Tensor:  # [tokens, width] -> [tokens, width]
        if not self.gated:
            return self.narrow(self.widen(hidden, activation=self.activation))
        values, gate = tf.split(self.widen(hidden), 2, axis=-1)  # its gradient is slow in XLA
        return self.narrow(_activate(values, gate, activation=self.activation))


def read(weight: keras.Variable | None) -> tf.Tensor | None:
    return None if weight is None else tf.convert_to_tensor(weight)


def _biased(product: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    """oneDNN adds the bias in the product. Its gradient is summed in float32, or it saturates."""
    if bias is None or bias.dtype == product.dtype:
        return product if bias is None else add_bias(product, bias)
    values = tf.nn.bias_add(product, tf.stop_gradient(tf.cast(bias, product.dtype)))
    return tf.custom_gradient(lambda v, _: (v, lambda up: (up, column_sums(up))))(values, bias)


@fusable
def column_sums(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(values, tf.float32), 0)


@fused
def _activate(inputs: tf.Tensor, gate: tf.Tensor | None = None, *, activation: str) -> tf.Tensor:
    values = ACTIVATIONS[activation](cast(inputs, tf.float32))
    return cast(values if gate is None else values * cast(gate, tf.float32), inputs.dtype)


@replaceable
@joinable
@fused
def normalize(
    hidden: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor | None, *, epsilon: float
) -> tf.Tensor:
    if is_frozen():
        return onednn.norm(hidden, gamma, beta, epsilon)
    values = tf.cast(hidden, tf.float32)
    centred = values - tf.reduce_mean(values, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    scaled = centred * tf.math.rsqrt(variance + epsilon) * gamma
    return tf.cast(scaled if beta is None else scaled + beta, hidden.dtype)
