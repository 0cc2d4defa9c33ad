"""From token ids to the first hidden states."""

import keras
import numpy as np
import tensorflow as tf

from bert.batch import Tokens
from bert.config import BertConfig
from bert.nn.distances import Distances
from bert.nn.dropout import dropout
from bert.nn.fusion import fused
from bert.nn.layers import Dense, Layer, Norm, Style, normalize, read
from bert.nn.stand_ins import replaceable


def positional_encoding(length: int, width: int) -> tf.Tensor:  # [length, width]
    """Sines in the even columns and cosines in the odd, with wavelengths up to 10000 * 2π."""
    columns = np.arange(width)
    angles = np.arange(length)[:, None] / 10000 ** (columns // 2 * 2 / width)
    return tf.constant(np.where(columns % 2, np.cos(angles), np.sin(angles)), tf.float32)


class Embeddings(Layer):
    """The sum of each token's word, position and segment.

    An encoder norms it, and may widen it. An encoder-decoder scales the word, and has fixed
    positions. The table of distances is here too, so that it is frozen with the lowest layers.
    """

    def __init__(self, config: BertConfig, style: Style) -> None:
        super().__init__()
        width, length = config.embedding_width, config.max_position_embeddings

        def table(name: str, rows: int) -> tf.Tensor | None:
            return self.matrix(name, (rows, width), style) if rows else None

        self.words = table("words", config.vocab_size)
        if config.family.positions == "sinusoidal":
            with tf.init_scope():
                self.positions = positional_encoding(length, width)
        else:
            learns = config.family.positions == "learned" and config.setting(
                "position_biased_input"
            )
            self.positions = table("positions", length * learns)
        self.segments = table("segments", config.type_vocab_size)
        self.norm = None if config.is_encoder_decoder else Norm(width, style)
        projects = config.setting("embedding_size")
        self.projection = Dense(width, config.hidden_size, style) if projects else None
        self.distances = Distances(config, style) if config.family.distances else None
        self.position_offset, self.rate = config.position_offset, config.hidden_dropout_prob

    def call(self, tokens: Tokens, noise: tf.Tensor | None, *, precision: str) -> tf.Tensor:
        lookups = (
            (self.positions, tokens.positions + self.position_offset),
            (self.segments, tokens.segments),
        )
        # Gathered in float32: the gradient of a gather in bfloat16 saturates.
        vectors = [look_up_words(self.words, tokens.ids)]
        vectors += [tf.gather(read(table), rows) for table, rows in lookups if table is not None]
        settings = {"rate": self.rate, "precision": precision}
        if self.norm is None:
            return _combine(vectors, None, None, noise, **settings)
        weights = read(self.norm.gamma), read(self.norm.beta)
        hidden = _combine(vectors, *weights, noise, epsilon=self.norm.epsilon, **settings)
        return self.projection(hidden) if self.projection else hidden


@replaceable
def look_up_words(table: keras.Variable, ids: tf.Tensor) -> tf.Tensor:
    return tf.gather(read(table), ids)


@fused
def _combine(
    vectors: list[tf.Tensor],
    gamma: tf.Tensor | None,
    beta: tf.Tensor | None,
    noise: tf.Tensor | None,
    *,
    rate: float,
    precision: str,
    epsilon: float = 0.0,
) -> tf.Tensor:
    words, *others = vectors
    if gamma is None:
        hidden = tf.add_n([words * words.shape[-1] ** 0.5, *others])
    else:
        hidden = normalize(tf.add_n(vectors), gamma, beta, epsilon=epsilon)
    return tf.cast(dropout(hidden, noise, rate), precision)
