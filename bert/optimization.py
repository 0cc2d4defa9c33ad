"""AdamW and its schedule, with the numerics of google-research/bert that published rates assume."""

import re
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

NOT_DECAYED = ("LayerNorm", "layer_norm", "bias")


class _Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


@keras.saving.register_keras_serializable("bert")
class WarmupLinearDecay(_Schedule):
    """Rises from 0, then joins a line that falls from `peak` at `decay_start` to 0 at the end."""

    def __init__(self, peak: float, steps: int, warmup_steps: int, decay_start: int = 0) -> None:
        self.peak, self.steps = peak, steps
        self.warmup_steps, self.decay_start = warmup_steps, decay_start

    def __call__(self, step: Any) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising = step / max(self.warmup_steps, 1)
        falling = (self.steps - step) / max(self.steps - self.decay_start, 1)
        return self.peak * tf.where(
            step < self.warmup_steps, rising, tf.clip_by_value(falling, 0, 1)
        )


@keras.saving.register_keras_serializable("bert")
class WarmupInverseRoot(_Schedule):
    """Rises to `peak`, then falls with the inverse square root of the step."""

    def __init__(self, peak: float, warmup_steps: int) -> None:
        self.peak, self.warmup_steps = peak, warmup_steps

    def __call__(self, step: Any) -> tf.Tensor:
        share = (tf.cast(step, tf.float32) + 1) / max(self.warmup_steps, 1)
        return self.peak * tf.minimum(share, tf.math.rsqrt(share))


@keras.saving.register_keras_serializable("bert")
class AdamWeightDecayOptimizer(keras.optimizers.Optimizer):
    """Adam with decoupled weight decay and, unless asked for, no bias correction.

    `exclude_from_weight_decay` holds regular expressions, searched for in each variable's path.
    "LayerNorm", the original's name for a norm, finds ours and Keras's too.
    """

    def __init__(
        self,
        learning_rate: Any,
        weight_decay_rate: float = 0.0,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-6,
        exclude_from_weight_decay: Sequence[str] | None = None,
        name: str = "AdamWeightDecayOptimizer",
        bias_correction: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, name=name, **kwargs)
        self.weight_decay_rate = weight_decay_rate
        self.not_decayed = exclude_from_weight_decay or ()
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.bias_correction = bias_correction

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self._means, self._variances = self.add_optimizer_variables(variables, ["adam_m", "adam_v"])
        paths = (getattr(variable, "path", variable.name) for variable in variables)
        patterns = [p.replace("LayerNorm", "(LayerNorm|layer_norm)") for p in self.not_decayed]
        self._decays = [not any(re.search(each, path) for each in patterns) for path in paths]

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        """Dense first: Keras would take a sparse gradient's norm without adding up repeated ids."""
        dense = [None if each is None else tf.convert_to_tensor(each) for each in grads]
        super().apply(dense, trainable_variables)

    def moments(self, variable: keras.Variable) -> tuple[keras.Variable, keras.Variable]:
        index = self._get_variable_index(variable)
        return self._means[index], self._variances[index]

    def update_step(self, gradient: Any, variable: keras.Variable, learning_rate: Any) -> None:
        mean, variance = self.moments(variable)
        new_mean = self.beta_1 * mean + (1 - self.beta_1) * gradient
        new_variance = self.beta_2 * variance + (1 - self.beta_2) * tf.square(gradient)
        mean.assign(new_mean)
        variance.assign(new_variance)
        if self.bias_correction:
            step = tf.cast(self.iterations + 1, tf.float32)
            new_mean *= 1 / (1 - self.beta_1**step)
            new_variance *= 1 / (1 - self.beta_2**step)
        update = new_mean / (tf.sqrt(new_variance) + self.epsilon)
        if self._decays[self._get_variable_index(variable)]:
            update += self.weight_decay_rate * variable
        variable.assign_sub(learning_rate * update)

    def get_config(self) -> dict[str, Any]:
        names = ("weight_decay_rate", "beta_1", "beta_2", "epsilon", "bias_correction")
        own = {name: getattr(self, name) for name in names}
        return {**super().get_config(), **own, "exclude_from_weight_decay": self.not_decayed}


def create_optimizer(
    init_lr: float, num_train_steps: int, num_warmup_steps: int
) -> AdamWeightDecayOptimizer:
    """The original's recipe: linear decay after a warm-up, decay 0.01, gradients clipped to 1."""
    schedule = WarmupLinearDecay(init_lr, num_train_steps, num_warmup_steps or 0)
    return AdamWeightDecayOptimizer(
        schedule, 0.01, exclude_from_weight_decay=NOT_DECAYED, global_clipnorm=1.0
    )
