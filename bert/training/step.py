"""One training step: gradients of each micro-batch, one all-reduce, clipping and the update.

XLA compiles the gradients and the update, and the all-reduce lies between them. The update assigns
variables itself, since Keras's `apply` would all-reduce again, and clip before doing so.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch
from bert.nn.fusion import compiled
from bert.optimization import AdamWeightDecayOptimizer
from bert.training.engine import Engine
from bert.training.task import Task

MAX_GRADIENT_NORM = 1.0
_FIRST_LOSS_SCALE, _STEPS_TO_DOUBLE_SCALE = 2.0**15, 2000


class Step:
    """Call it with a list of micro-batches, each a list with a batch for every local device."""

    def __init__(
        self,
        task: Task,
        optimizer: AdamWeightDecayOptimizer,
        engine: Engine,
        strategy: tf.distribute.Strategy,
        accumulate: bool,
    ) -> None:
        self.task, self.optimizer, self.engine, self.strategy = task, optimizer, engine, strategy
        self.weights = [weight.value for weight in task.trained_weights().values()]
        self.units = [task.units().get(name, 1.0) for name in task.trained_weights()]
        self.scales_loss = engine.precision == "float16"  # its small gradients would round to zero
        with strategy.scope():
            optimizer.build(list(task.trained_weights().values()))
            self.sums = [tf.Variable(tf.zeros_like(w)) for w in self.weights] if accumulate else []
            self.loss_scale = tf.Variable(_FIRST_LOSS_SCALE if self.scales_loss else 1.0)
        alone = strategy.num_replicas_in_sync == 1
        if engine.whole_step:
            self._gradients = compiled(self._gradients)  # type: ignore[method-assign]
        if engine.whole_step or engine.fuses:
            self._update = compiled(self._update)  # type: ignore[method-assign]
        self._learn = engine.trace(self.learn, compile=alone)
        self._apply_sums = tf.function(lambda: self._on_replicas(self._take_sums), autograph=False)

    def __call__(self, micro_batches: Sequence[Sequence[Batch]]) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss and the gradients' norm, as tensors that a GPU may still be working on."""
        totals = self.total_weights([batch for batches in micro_batches for batch in batches])
        results = [self._learn(list(batches), totals) for batches in micro_batches]
        if not self.sums:
            return results[0]
        return sum(loss for loss, _ in results), self._apply_sums()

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

    def current_loss_scale(self) -> float | None:
        return float(self.loss_scale.numpy()) if self.scales_loss else None

    def total_weights(self, batches: Sequence[Batch]) -> np.ndarray:
        """Each loss term's weights, summed over the step. The original adds the same 1e-5."""
        sums = [[b.targets[name].weights.sum() for name in sorted(b.targets)] for b in batches]
        return np.array(sums, np.float32).sum(axis=0) + 1e-5

    def learn(self, batches: list[Batch], totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def on_replica(batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
            loss, gradients = self._gradients(batch, totals)
            if not self.sums:
                return self._sum_over_replicas(loss), self._apply(gradients)
            for total, gradient in zip(self.sums, gradients, strict=True):
                total.assign_add(gradient)
            return self._sum_over_replicas(loss), tf.zeros(())

        own_batch = self.strategy.experimental_distribute_values_from_function(
            lambda context: batches[context.replica_id_in_sync_group % len(batches)]
        )
        return self._on_replicas(on_replica, own_batch)

    def _on_replicas(self, function: Any, *arguments: Any) -> Any:
        """Every replica gets the same result, so any one will do."""
        return self.strategy.experimental_local_results(self.strategy.run(function, arguments))[0]

    def _sum_over_replicas(self, values: Any) -> Any:
        if self.strategy.num_replicas_in_sync == 1:
            return values
        return tf.distribute.get_replica_context().all_reduce("sum", values)

    def _gradients(self, batch: Batch, totals: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            losses = self.task.losses(self.task(batch, precision=self.engine.precision), batch)
            terms = [tf.reduce_sum(losses[n] * batch.targets[n].weights) for n in sorted(losses)]
            loss = tf.reduce_sum(tf.stack(terms) / totals)
        gradients = tape.gradient(loss, self.weights, tf.convert_to_tensor(self.loss_scale))
        return loss, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _take_sums(self) -> tf.Tensor:
        norm = self._apply([total.read_value() for total in self.sums])
        for total in self.sums:
            total.assign(tf.zeros_like(total))
        return norm

    def _apply(self, gradients: list[tf.Tensor]) -> tf.Tensor:
        norm = self._update(self._sum_over_replicas(gradients))
        self.optimizer.iterations.assign_add(1)  # replicas meet to assign it, so not inside XLA
        return norm

    def _update(self, gradients: list[tf.Tensor]) -> tf.Tensor:
        optimizer, scale = self.optimizer, self.loss_scale
        gradients = [each * unit for each, unit in zip(gradients, self.units, strict=True)]
        norm = tf.linalg.global_norm(gradients) / scale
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
        return norm
