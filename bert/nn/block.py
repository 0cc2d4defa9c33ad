"""The one Transformer block. Every architecture is a configuration of it."""

import tensorflow as tf

from bert.batch import Tokens
from bert.nn.attention import Attention
from bert.nn.dropout import derive, dropout
from bert.nn.fusion import fused
from bert.nn.grid import select
from bert.nn.layers import Affine, FeedForward, Layer, Norm, normalize, read


class Block(Layer):
    """Attention, then feed-forward. Each adds to the hidden states, with a norm before or after."""

    def __init__(
        self,
        attention: Attention,
        attention_norm: Norm | None,
        feed_forward: FeedForward,
        feed_forward_norm: Norm,
        dropout: float,
        pre_norm: bool,
    ) -> None:
        super().__init__()
        self.attention, self.attention_norm = attention, attention_norm
        self.feed_forward, self.feed_forward_norm = feed_forward, feed_forward_norm
        self.rate, self.pre_norm = dropout, pre_norm

    def call(
        self, hidden: tf.Tensor, tokens: Tokens, noise: tf.Tensor | None, slots: tf.Tensor | None
    ) -> tf.Tensor:  # [T, width] -> [T, width], or only the given slots
        norm = self.attention_norm
        update = self.attention(self._before(hidden, norm), tokens, derive(noise, 0), slots)
        hidden, noise = select(hidden, slots), select(noise, slots)
        hidden = self._add(hidden, update, derive(noise, 1), norm)

        norm = self.feed_forward_norm
        update = self.feed_forward(self._before(hidden, norm))
        return self._add(hidden, update, derive(noise, 2), norm)

    def _before(self, hidden: tf.Tensor, norm: Norm | None) -> tf.Tensor:
        return norm(hidden) if self.pre_norm and norm else hidden

    def _add(
        self, hidden: tf.Tensor, update: Affine, noise: tf.Tensor | None, norm: Norm | None
    ) -> tf.Tensor:
        if self.pre_norm or not norm:
            return _add(hidden, update, noise, None, None, rate=self.rate)
        weights = read(norm.gamma), read(norm.beta)
        return _add(hidden, update, noise, *weights, rate=self.rate, epsilon=norm.epsilon)


@fused
def _add(
    hidden: tf.Tensor,
    update: Affine,
    noise: tf.Tensor | None,
    gamma: tf.Tensor | None,
    beta: tf.Tensor | None,
    *,
    rate: float,
    epsilon: float = 0.0,
) -> tf.Tensor:
    total = tf.cast(hidden, tf.float32) + dropout(update.sum(), noise, rate)
    if gamma is not None:
        total = normalize(total, gamma, beta, epsilon=epsilon)
    return tf.cast(total, hidden.dtype)
