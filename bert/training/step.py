"""One training step: gradients of each micro-batch, one all-reduce, clipping and the update.

XLA compiles the gradients and the update, and the all-reduce lies between them. The update assigns
variables itself, since Keras's `apply` would all-reduce again, and clip before doing so.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch
from bert.nn.fusion import compiled, fusing
from bert.optimization import AdamWeightDecayOptimizer
from bert.runtime.engine import Engine
from bert.runtime.replicas import Replicas
from bert.runtime.task import Task
from bert.training.muon import Muon

MAX_GRADIENT_NORM = 1.0
_FIRST_LOSS_SCALE, _STEPS_TO_DOUBLE_SCALE = 2.0**15, 2000


class Step:
    """Call it with a list of micro-batches, each a list with a batch for every local device.

    Make it, and its optimizer, in the scope of the replicas' strategy. Inside `own_layers()`, the
    model has the layers that only training uses.
    """

    def __init__(
        self,
        task: Task,
        optimizer: AdamWeightDecayOptimizer,
        engine: Engine,
        replicas: Replicas,
        accumulate: bool,
        own_layers: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.own_layers = own_layers
        self.task, self.optimizer, self.engine, self.replicas = task, optimizer, engine, replicas
        self.weights = [weight.value for weight in task.trained_weights().values()]
        self.units = [task.units().get(name, 1.0) for name in task.trained_weights()]
        self.scales_loss = engine.precision == "float16"  # its small gradients would round to zero
        optimizer.build(list(task.trained_weights().values()))
        shapes = [(), *(weight.shape for weight in self.weights)] if accumulate else []
        self.sums = [tf.Variable(tf.zeros(shape)) for shape in shapes]  # of loss and gradients
        self.loss_scale = tf.Variable(_FIRST_LOSS_SCALE if self.scales_loss else 1.0)
        if engine.whole_step:
            self._gradients = compiled(self._gradients)  # type: ignore[method-assign]
        if engine.whole_step or engine.fuses:
            self._norm = compiled(self._norm)  # type: ignore[method-assign]
            self._update = compiled(self._update)  # type: ignore[method-assign]
        self._learn = replicas.trace(engine, self._accumulate if accumulate else self.learn)
        self._apply_sums = tf.function(lambda: replicas.run(self._take_sums), autograph=False)

    def __call__(self, micro_batches: Sequence[Sequence[Batch]]) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss and the gradients' norm, as tensors that a GPU may still be working on."""
        totals = self.total_weights([batch for batches in micro_batches for batch in batches])
        return self.take(micro_batches, totals)

    def take(
        self, micro_batches: Sequence[Sequence[Batch]], *given: np.ndarray
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`given` is what `loss` needs beside a batch."""
        with self.own_layers():
            for batches in micro_batches:
                results = self._learn(list(batches), *given)
        return (self._apply_sums() if self.sums else results)[0]  # the same on every replica

    def state(self) -> dict[str, Any]:
        """What a checkpoint holds, by name."""
        state = self.task.stored_weights()
        for name, weight in self.task.trained_weights().items():
            state[f"{name}/adam_m"], state[f"{name}/adam_v"] = self.optimizer.moments(weight)
        return state

    def continue_from(self, step: int, loss_scale: float | None) -> None:
        self.optimizer.iterations.assign(step)
        if self.scales_loss and loss_scale:
            self.loss_scale.assign(loss_scale)

    def start_again(self) -> None:
        """Forgets the steps so far. The weights stay as they are."""
        for weight in self.task.trained_weights().values():
            for moment in self.optimizer.moments(weight):
                moment.assign(tf.zeros_like(moment))
        self.continue_from(0, _FIRST_LOSS_SCALE)

    def current_loss_scale(self) -> float | None:
        return float(self.loss_scale.numpy()) if self.scales_loss else None

    def total_weights(self, batches: Sequence[Batch]) -> np.ndarray:
        """Each loss term's weights, summed over the step. The original adds the same 1e-5."""
        sums = [[b.targets[name].weights.sum() for name in sorted(b.targets)] for b in batches]
        return self.replicas.workers.sum(np.array(sums, np.float32).sum(axis=0)) + 1e-5

    def loss(self, batch: Batch, *given: tf.Tensor) -> tf.Tensor:
        """This batch's part of the step's loss."""
        (totals,) = given
        losses = self.task.losses(self.task(batch, precision=self.engine.precision), batch)
        terms = [tf.reduce_sum(losses[n] * batch.targets[n].weights) for n in sorted(losses)]
        return tf.reduce_sum(tf.stack(terms) / totals)

    def learn(self, batch: Batch, *given: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self._apply(self._gradients(batch, *given))

    def _accumulate(self, batch: Batch, *given: tf.Tensor) -> tf.Tensor:
        values = self._gradients(batch, *given)
        for total, value in zip(self.sums, values, strict=True):
            total.assign_add(value)
        return values[0]

    def _gradients(self, batch: Batch, *given: tf.Tensor) -> list[tf.Tensor]:
        """The batch's loss, followed by its gradients."""
        with tf.GradientTape() as tape:
            loss = self.loss(batch, *given)
        gradients = tape.gradient(loss, self.weights, tf.convert_to_tensor(self.loss_scale))
        return [loss, *map(tf.convert_to_tensor, gradients)]

    def _take_sums(self) -> tuple[tf.Tensor, tf.Tensor]:
        result = self._apply([total.read_value() for total in self.sums])
        for total in self.sums:
            total.assign(tf.zeros_like(total))
        return result

    def _apply(self, values: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        if self.replicas.count > 1:
            values = tf.distribute.get_replica_context().all_reduce("sum", values)
        gradients = list(map(_before_widening, values[1:]))
        norm = self._norm(gradients)
        self._update(gradients, norm)
        if isinstance(self.optimizer, Muon):
            with fusing(self.engine.fuses):
                self.optimizer.move_matrices(tf.math.is_finite(norm), self.engine.precision)
        self.optimizer.iterations.assign_add(1)  # replicas meet to assign it, so not inside XLA
        return values[0], norm

    def _in_units(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        pairs = zip(gradients, self.units, strict=True)
        return [tf.cast(gradient, tf.float32) * unit for gradient, unit in pairs]

    def _norm(self, gradients: list[tf.Tensor]) -> tf.Tensor:
        """Compiled apart from the update, or XLA would store widened gradients for the two."""
        return tf.linalg.global_norm(self._in_units(gradients)) / self.loss_scale

    def _update(self, gradients: list[tf.Tensor], norm: tf.Tensor) -> None:
        optimizer, scale, gradients = self.optimizer, self.loss_scale, self._in_units(gradients)
        factor = MAX_GRADIENT_NORM / tf.maximum(norm, MAX_GRADIENT_NORM) / scale

        def descend() -> None:
            rate = optimizer.learning_rate
            for gradient, weight, unit in zip(gradients, self.weights, self.units, strict=True):
                weight.assign(weight / unit)  # XLA drops both lines when the unit is 1
                optimizer.update_step(gradient * factor, weight, rate)
                weight.assign(weight * unit)

        if self.scales_loss:  # a step that overflows is skipped, and halves the scale
            finite = tf.math.is_finite(norm)
            tf.cond(finite, descend, lambda: None)
            grow = tf.equal((optimizer.iterations + 1) % _STEPS_TO_DOUBLE_SCALE, 0)
            scale.assign(scale * tf.where(finite, tf.where(grow, 2.0, 1.0), 0.5))
        else:
            descend()


def _before_widening(gradient: tf.Tensor) -> tf.Tensor:
    """A product's gradient as it was computed. The update widens it without a pass of its own."""
    return gradient.op.inputs[0] if gradient.op.type == "Cast" else gradient
