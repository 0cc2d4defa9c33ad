"""DeBERTa-v2's first layer, whose output also gets a convolution of the embeddings."""

from typing import Any

import tensorflow as tf

from bert.batch import Tokens
from bert.config import BertConfig
from bert.nn.attention import Scene
from bert.nn.block import Block
from bert.nn.dropout import derive, dropout
from bert.nn.grid import select
from bert.nn.layers import ACTIVATIONS, Layer, Norm, Style, read


class Convolution(Layer):
    def __init__(self, config: BertConfig, style: Style) -> None:
        super().__init__()
        width, self.activation = config.hidden_size, config.hidden_act
        shape: Any = config.conv_kernel_size, width, width
        self.kernel = self.matrix("kernel", shape, style)
        self.bias = self.add_weight((width,), "zeros", name="bias")
        self.norm = Norm(width, style)

    def product(self, hidden: tf.Tensor, tokens: Tokens) -> tf.Tensor:  # [T, width] -> the same
        """In float32. A neighbour from another sequence counts as zero."""
        size, _, width = self.kernel.shape

        def neighbours(values: tf.Tensor) -> list[tf.Tensor]:
            padded = tf.pad(values, [[size // 2, size // 2], [0, 0]])
            return [padded[start : start + tf.shape(values)[0]] for start in range(size)]

        sequence = tokens.sequence[:, None]
        pairs = zip(neighbours(hidden), neighbours(sequence), strict=True)
        window = [each * tf.cast(owner == sequence, hidden.dtype) for each, owner in pairs]
        kernel = tf.cast(tf.reshape(read(self.kernel), [-1, width]), hidden.dtype)
        return tf.cast(tf.concat(window, 1) @ kernel, tf.float32) + read(self.bias)


class ConvolvedBlock(Block):
    def __init__(self, convolution: Convolution, *parts: Any) -> None:
        super().__init__(*parts)
        self.convolution = convolution

    def run(
        self, hidden: tf.Tensor, scene: Scene, noise: tf.Tensor | None, slots: tf.Tensor | None
    ) -> tf.Tensor:
        own, states = self.convolution, super().run(hidden, scene, noise, slots)
        product = dropout(own.product(hidden, scene.tokens), derive(noise, 3), self.rate)
        update = ACTIVATIONS[own.activation](select(product, slots))
        return tf.cast(own.norm(tf.cast(states, tf.float32) + update), hidden.dtype)
