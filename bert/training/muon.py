"""Muon (Jordan et al., 2024) for the blocks' matrices, and AdamW for every other weight.

A matrix moves along its momentum, with all the singular values made about equal. The step is scaled
to the size of AdamW's, as Liu et al. (2025) do, so that one rate serves both.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from bert.nn.fusion import fusable
from bert.optimization import AdamWeightDecayOptimizer

_MOMENTUM = 0.95
_NEWTON_SCHULZ_STEPS, _COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
_ADAM_STEP_SIZE = 0.2  # the root mean square of a typical one, at rate 1


class Muon(AdamWeightDecayOptimizer):
    """`update_step` only gathers a matrix's direction, in the slot where Adam has a variance.

    `move_matrices` ends the step. It is apart so that, on a CPU, its products are outside XLA.
    """

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self._matrices = {i: each for i, each in enumerate(variables) if each.name == "kernel"}

    def update_step(self, gradient: Any, variable: keras.Variable, learning_rate: Any) -> None:
        if self._get_variable_index(variable) not in self._matrices:
            return super().update_step(gradient, variable, learning_rate)
        momentum, direction = self.moments(variable)
        new_momentum = _MOMENTUM * momentum + gradient
        momentum.assign(new_momentum)
        direction.assign(gradient + _MOMENTUM * new_momentum)  # Nesterov's
        return None

    def move_matrices(self, was_finite: tf.Tensor, precision: str) -> None:
        rate = tf.where(was_finite, self.learning_rate, 0.0)
        for matrix in self._matrices.values():
            direction = _unit(self.moments(matrix)[1], precision=precision)
            moved = _move(matrix, orthogonalize(direction), rate, decay=self.weight_decay_rate)
            matrix.value.assign(moved)


def orthogonalize(matrix: tf.Tensor) -> tf.Tensor:
    """Takes singular values of at most 1 to about 1, and keeps the singular vectors."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    eye = tf.eye(min(matrix.shape), dtype=matrix.dtype)
    linear, cubic, quintic = _COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall)
        factor = linear * eye + gram @ (cubic * eye + quintic * gram)
        matrix = matrix @ factor if is_tall else factor @ matrix
    return matrix


@fusable
def _unit(matrix: tf.Tensor, *, precision: str) -> tf.Tensor:
    return tf.cast(matrix / (tf.norm(matrix) + 1e-12), precision)


@fusable
def _move(matrix: tf.Tensor, direction: tf.Tensor, rate: tf.Tensor, *, decay: float) -> tf.Tensor:
    step = _ADAM_STEP_SIZE * max(matrix.shape) ** 0.5 * tf.cast(direction, tf.float32)
    return matrix - rate * (step + decay * matrix)
