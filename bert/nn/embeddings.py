"""From token ids to the first hidden states."""

import tensorflow as tf

from bert.batch import Tokens
from bert.config import BertConfig
from bert.nn.dropout import dropout
from bert.nn.fusion import fused
from bert.nn.layers import Layer, Norm, Style, normalize, read


class Embeddings(Layer):
    """The norm of the sum of each token's word, and its position and segment where those exist."""

    def __init__(self, config: BertConfig, learned_positions: bool, style: Style) -> None:
        super().__init__()

        def table(name: str, rows: int) -> tf.Tensor | None:
            return self.matrix(name, (rows, config.hidden_size), style) if rows else None

        self.words = table("words", config.vocab_size)
        self.positions = table("positions", config.max_position_embeddings * learned_positions)
        self.segments = table("segments", config.type_vocab_size)
        self.norm = Norm(config.hidden_size, style)
        self.position_offset, self.rate = config.position_offset, config.hidden_dropout_prob

    def call(self, tokens: Tokens, noise: tf.Tensor | None, *, precision: str) -> tf.Tensor:
        lookups = (
            (self.words, tokens.ids),
            (self.positions, tokens.positions + self.position_offset),
            (self.segments, tokens.segments),
        )
        # Gathered in float32: the gradient of a gather in bfloat16 saturates.
        vectors = [tf.gather(read(table), rows) for table, rows in lookups if table is not None]
        settings = {"epsilon": self.norm.epsilon, "rate": self.rate, "precision": precision}
        return _combine(vectors, read(self.norm.gamma), read(self.norm.beta), noise, **settings)


@fused
def _combine(
    vectors: list[tf.Tensor],
    gamma: tf.Tensor,
    beta: tf.Tensor | None,
    noise: tf.Tensor | None,
    *,
    epsilon: float,
    rate: float,
    precision: str,
) -> tf.Tensor:
    hidden = normalize(tf.add_n(vectors), gamma, beta, epsilon=epsilon)
    return tf.cast(dropout(hidden, noise, rate), precision)
