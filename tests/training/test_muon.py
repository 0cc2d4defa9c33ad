"""Muon against its equations in float64."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from bert.training.muon import Muon


def orthogonal_part(matrix):
    """Newton-Schulz acts on each singular value alone."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert values.min() > 0.6 and values.max() < 1.25
    return left * values @ right


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_matrices_follow_their_orthogonalized_momentum_and_the_rest_follow_adam(shape):
    random = np.random.default_rng(0)
    expected, momentum = random.normal(size=shape), 0
    kernel, table = (keras.Variable(expected.astype("f"), name=n) for n in ("kernel", "words"))
    optimizer = Muon(0.1, weight_decay_rate=0.5, bias_correction=True)
    optimizer.build([kernel, table])
    for step in range(3):
        gradient, before = random.normal(size=shape).astype("f"), table.numpy()
        for weight in kernel, table:
            optimizer.update_step(tf.constant(gradient), weight, 0.1)
        optimizer.move_matrices(True, "float32")
        momentum = 0.95 * momentum + gradient
        expected -= 0.1 * (0.2 * 3 * orthogonal_part(gradient + 0.95 * momentum) + 0.5 * expected)
        np.testing.assert_allclose(kernel, expected, atol=1e-4)
        if step == 0:
            np.testing.assert_allclose(table, 0.95 * before - 0.1 * np.sign(gradient), atol=1e-4)
    optimizer.move_matrices(False, "float32")  # as after an overflow in float16
    np.testing.assert_allclose(kernel, expected, atol=1e-4)
