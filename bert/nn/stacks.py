"""The two stacks of an encoder-decoder, and the layer that turns states into words.

`call` takes padded rows, with masks of 1 for a token and 0 for padding. `run` takes tokens that are
already laid out. No mask is called `<argument>_mask`, since Keras would pass that one itself.
"""

from typing import Any

import keras
import tensorflow as tf

from bert.nn.attention import Cached, Memory, MultiHeadAttention, Scene
from bert.nn.block import Block, run_blocks
from bert.nn.dropout import fresh_noise
from bert.nn.grid import from_vectors, to_padded
from bert.nn.layers import Affine, FeedForward, Layer, Norm, Style, read


class _Stack(Layer):
    """`norm_first` puts a norm before each part and one at the end, rather than after each part."""

    is_decoder = False

    def __init__(
        self,
        layers: int,
        width: int,
        heads: int,
        inner_width: int,
        dropout: float = 0.1,
        *,
        norm_first: bool = False,
        attention_dropout: float = 0.0,
        activation: str = "relu",
        style: Style | None = None,
        trainable: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        style, decodes = style or Style(), self.is_decoder

        def attention(**kind: Any) -> MultiHeadAttention:
            return MultiHeadAttention(width, heads, attention_dropout, style=style, **kind)

        self.blocks = [
            Block(
                attention(causal=decodes),
                Norm(width, style),
                FeedForward(width, inner_width, activation, False, style),
                Norm(width, style),
                dropout,
                norm_first,
                attention(cross=True) if decodes else None,
                Norm(width, style) if decodes else None,
            )
            for _ in range(layers)
        ]
        self.final_norm = Norm(width, style) if norm_first else None
        self.trainable = trainable  # reaches the layers, which now exist

    def run(
        self,
        hidden: tf.Tensor,
        scene: Scene,
        noise: tf.Tensor | None = None,
        slots: tf.Tensor | None = None,
    ) -> tf.Tensor:  # [T, width] -> [T, width], or only the given slots
        return run_blocks(self.blocks, self.final_norm, hidden, scene, noise, slots)[-1]


@keras.saving.register_keras_serializable("bert")
class Encoder(_Stack):
    def call(
        self,
        inputs: Any,  # [batch, length, width]
        source_mask: Any = None,  # [batch, length]
        training: bool = False,
    ) -> tf.Tensor:  # [batch, length, width]; zeros at padding
        hidden, tokens = from_vectors(inputs, source_mask)
        return to_padded(self.run(hidden, Scene(tokens), fresh_noise(tokens, training)), tokens)


@keras.saving.register_keras_serializable("bert")
class Decoder(_Stack):
    """A target token sees itself, those before it, and the whole memory."""

    is_decoder = True

    def call(
        self,
        inputs: Any,  # [batch, length, width]
        memory: Any,  # [batch, source length, width]
        source_mask: Any = None,  # [batch, source length]
        target_mask: Any = None,  # [batch, length]
        training: bool = False,
    ) -> tf.Tensor:  # [batch, length, width]; zeros at padding
        hidden, tokens = from_vectors(inputs, target_mask)
        scene = Scene(tokens, Memory(*from_vectors(memory, source_mask)))
        return to_padded(self.run(hidden, scene, fresh_noise(tokens, training)), tokens)

    def start_caches(self, memory: Memory) -> tuple[dict[str, Cached], dict[str, Cached]]:
        """Two caches: the target's, which grows with each step, and the fixed one of `memory`."""
        own = {each.attention.name: each.attention.remember(memory) for each in self.blocks}
        layers = [each.source_attention for each in self.blocks if each.source_attention]
        return own, {layer.name: layer.remember(memory) for layer in layers}


@keras.saving.register_keras_serializable("bert")
class Generator(Layer):
    """A linear layer and log-softmax. `tied_to` is a word table [vocabulary, width] to share."""

    def __init__(
        self,
        width: int,
        vocab_size: int,
        tied_to: keras.Variable | None = None,
        style: Style | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if tied_to is None:
            tied_to = self.words = self.matrix("words", (vocab_size, width), style or Style())
        self._table = lambda: read(tied_to)  # a function, so that a tied table has one owner
        self.bias = self.add_weight((vocab_size,), "zeros", name="bias")

    def call(self, hidden: tf.Tensor) -> tf.Tensor:  # [..., width] -> [..., vocabulary]
        return tf.nn.log_softmax(self.logits(hidden).sum())

    def logits(self, hidden: tf.Tensor) -> Affine:
        table = tf.cast(self._table(), hidden.dtype)
        return Affine(tf.matmul(hidden, table, transpose_b=True), read(self.bias))
