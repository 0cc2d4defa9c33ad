"""Dropout from a hash of each token's noise, so that the backward pass can recompute the mask.

A token's mask depends on nothing else in its batch: accumulation and more devices change nothing.
"""

import tensorflow as tf

from bert.batch import Tokens

_GOLDEN = 0x9E3779B9


def fresh_noise(tokens: Tokens, training: bool) -> tf.Tensor | None:
    """For a user's own training loop. Ours draws the noise from the seed and the step."""
    if not training:
        return None
    return tf.cast(tf.random.uniform(tf.shape(tokens.ids), 0, 2**32, tf.int64), tf.uint32)


def derive(noise: tf.Tensor | None, purpose: int) -> tf.Tensor | None:
    """Noise that is independent for each purpose. None, which means no dropout, stays None."""
    return None if noise is None else noise * 0x2C9277B5 + (purpose + 1) * _GOLDEN % 2**32


def dropout(values: tf.Tensor, noise: tf.Tensor | None, rate: float) -> tf.Tensor:
    """values [tokens, width], noise [tokens]"""
    if noise is None or not rate:
        return values
    return drop(values, scramble(noise)[:, None] + counters(values.shape[-1]), rate)


def drop(values: tf.Tensor, keys: tf.Tensor, rate: float) -> tf.Tensor:
    """Drops each value by its own key."""
    kept = scramble(keys) >= int(rate * 2**32)
    return tf.where(kept, values * (1 / (1 - rate)), tf.zeros((), values.dtype))


def counters(count: int) -> tf.Tensor:
    return tf.cast(tf.range(count), tf.uint32) * _GOLDEN


def scramble(keys: tf.Tensor) -> tf.Tensor:
    """Two rounds of xor-shift and multiply, with the constants of Wellons's lowbias32."""
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        shifted = tf.bitwise.right_shift(keys, tf.constant(shift, tf.uint32))
        keys = tf.bitwise.bitwise_xor(keys, shifted) * multiplier
    return keys
