"""Cross-entropy, fused so that a vocabulary's probabilities are never stored."""

import tensorflow as tf

from bert.nn.fusion import fused
from bert.nn.layers import Affine


@fused
def cross_entropy(logits: Affine, labels: tf.Tensor) -> tf.Tensor:  # [K, C], [K] -> [K]
    values = logits.sum()
    values -= tf.stop_gradient(tf.reduce_max(values, -1, keepdims=True))
    chosen = tf.where(labels[:, None] == tf.range(values.shape[-1]), values, 0.0)
    return tf.math.log(tf.reduce_sum(tf.exp(values), -1)) - tf.reduce_sum(chosen, -1)
