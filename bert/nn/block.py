"""The one Transformer block. Every architecture is a configuration of it."""

from collections.abc import Sequence

import tensorflow as tf

from bert.nn.attention import MultiHeadAttention, Scene
from bert.nn.dropout import derive, dropout
from bert.nn.frozen import working_type
from bert.nn.fusion import fused
from bert.nn.grid import select
from bert.nn.layers import Dense, FeedForward, Layer, Norm, named_parts, normalize, read
from bert.nn.pending import joinable


class Block(Layer):
    """Attention, a decoder's attention to its source, and feed-forward.

    Each adds to the hidden states, with a norm before or after.
    """

    def __init__(
        self,
        attention: MultiHeadAttention,
        attention_norm: Norm | None,
        feed_forward: FeedForward,
        feed_forward_norm: Norm,
        dropout: float,
        pre_norm: bool,
        source_attention: MultiHeadAttention | None = None,
        source_norm: Norm | None = None,
    ) -> None:
        super().__init__()
        self.attention, self.attention_norm = attention, attention_norm
        self.source_attention, self.source_norm = source_attention, source_norm
        self.feed_forward, self.feed_forward_norm = feed_forward, feed_forward_norm
        self.rate, self.pre_norm = dropout, pre_norm

    def run(
        self, hidden: tf.Tensor, scene: Scene, noise: tf.Tensor | None, slots: tf.Tensor | None
    ) -> tf.Tensor:  # [T, width] -> [T, width], or only the given slots
        attentions = [(self.attention, self.attention_norm, 0)]
        if self.source_attention:
            attentions.append((self.source_attention, self.source_norm, 3))
        for attention, norm, purpose in attentions:
            kept = slots if attention is attentions[-1][0] else None
            update = attention.attend(
                self._before(hidden, norm), scene, derive(noise, purpose), kept
            )
            hidden, noise = select(hidden, kept), select(noise, kept)
            hidden = self._add(hidden, update, derive(noise, purpose + 1), norm)

        norm = self.feed_forward_norm
        update = self.feed_forward(self._before(hidden, norm))
        return self._add(hidden, update, derive(noise, 2), norm)

    def _before(self, hidden: tf.Tensor, norm: Norm | None) -> tf.Tensor:
        return norm(hidden) if self.pre_norm and norm else hidden

    def _add(
        self, hidden: tf.Tensor, update: tf.Tensor, noise: tf.Tensor | None, norm: Norm | None
    ) -> tf.Tensor:
        if self.pre_norm or not norm:
            return _add(hidden, update, noise, None, None, rate=self.rate)
        weights = read(norm.gamma), read(norm.beta)
        return _add(hidden, update, noise, *weights, rate=self.rate, epsilon=norm.epsilon)


def run_blocks(
    blocks: Sequence[Block],
    final_norm: Norm | None,
    hidden: tf.Tensor,
    scene: Scene,
    noise: tf.Tensor | None = None,
    slots: tf.Tensor | None = None,
) -> list[tf.Tensor]:
    """Each layer's states, as [T, width]. The last is computed at `slots` only."""
    states = []
    for number, block in enumerate(blocks, start=1):
        wanted = slots if number == len(blocks) else None
        hidden = block.run(hidden, scene, derive(noise, number), wanted)
        states.append(hidden)
    states[-1:] = [final_norm(hidden) if final_norm else hidden]
    return list(map(tf.convert_to_tensor, states))  # they may be pending


def narrow_blocks(model: Layer, precision: str) -> None:
    """Casts the blocks' dense weights for good, in a model that will neither train nor be saved."""
    for dense in dense_layers(model).values():
        dense.narrow_weights(precision)


def dense_layers(model: Layer) -> dict[str, Dense]:
    """Those of the blocks, by name."""
    return {n: part for n, part in named_parts(model) if "blocks/" in n and isinstance(part, Dense)}


@joinable
@fused
def _add(
    hidden: tf.Tensor,
    update: tf.Tensor,
    noise: tf.Tensor | None,
    gamma: tf.Tensor | None,
    beta: tf.Tensor | None,
    *,
    rate: float,
    epsilon: float = 0.0,
) -> tf.Tensor:
    dtype = working_type(hidden)
    total = tf.cast(hidden, dtype) + dropout(tf.cast(update, dtype), noise, rate)
    if gamma is not None:
        total = normalize(total, gamma, beta, epsilon=epsilon)
    return tf.cast(total, hidden.dtype)
