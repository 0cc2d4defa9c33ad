"""Cross-entropy, fused so that a vocabulary's probabilities are never stored."""

import tensorflow as tf

from bert.nn.fusion import fused
from bert.nn.layers import Affine


@fused
def cross_entropy(logits: Affine, labels: tf.Tensor, *, smoothing: float = 0.0) -> tf.Tensor:
    """[K, C], [K] -> [K]. `smoothing` is the share of the label that is spread over all classes."""
    values = logits.sum()
    values -= tf.stop_gradient(tf.reduce_max(values, -1, keepdims=True))
    spread = smoothing / values.shape[-1]
    wanted = tf.where(labels[:, None] == tf.range(values.shape[-1]), 1 - smoothing + spread, spread)
    return tf.math.log(tf.reduce_sum(tf.exp(values), -1)) - tf.reduce_sum(wanted * values, -1)
