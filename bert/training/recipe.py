"""How long and how fast to train: everything beside the data and the seed that sets the result."""

import dataclasses
import math

from bert.config import BertConfig
from bert.optimization import (
    NOT_DECAYED,
    AdamWeightDecayOptimizer,
    WarmupInverseRoot,
    WarmupLinearDecay,
)
from bert.tasks.options import FineTuningOptions, TrainingOptions
from bert.training.muon import Muon

ORIGINAL_BATCH_SIZE, ORIGINAL_RATE, ORIGINAL_EPOCHS = 32, 5e-5, 3.0
_BASE_WEIGHTS = 12 * 768**2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    num_train_steps: int
    num_warmup_steps: int
    train_batch_size: int
    learning_rate: float
    decay_start: int | None = 0  # of a line down to zero; None falls with the step's inverse root
    muon: bool = False
    weight_decay: float = 0.01
    beta_2: float = 0.999
    bias_correction: bool = False
    averaged_checkpoints: int = 1  # the model is the mean of this many from the end of the run
    eval_steps: int | None = None  # if set, the model with the best score is the one kept
    early_stopping_patience: int | None = None

    def schedule(self) -> WarmupLinearDecay | WarmupInverseRoot:
        if self.decay_start is None:
            return WarmupInverseRoot(self.learning_rate, self.num_warmup_steps)
        steps = self.num_train_steps, self.num_warmup_steps, self.decay_start
        return WarmupLinearDecay(self.learning_rate, *steps)

    def optimizer(self) -> AdamWeightDecayOptimizer:
        return (Muon if self.muon else AdamWeightDecayOptimizer)(
            self.schedule(),
            weight_decay_rate=self.weight_decay,
            beta_2=self.beta_2,
            exclude_from_weight_decay=NOT_DECAYED,
            bias_correction=self.bias_correction,
        )


def learning_rate(options: TrainingOptions, default: float) -> float:
    return float(f"{default:.2g}") if options.learning_rate is None else options.learning_rate


def size_beside_base(config: BertConfig) -> float:
    """About how many times BERT-Base's weights the blocks have."""
    return config.num_hidden_layers * config.hidden_size**2 / _BASE_WEIGHTS


def original_recipe(options: FineTuningOptions, examples: int) -> Recipe:
    """The defaults of google-research/bert, which published results assume."""
    batch_size = options.train_batch_size or ORIGINAL_BATCH_SIZE
    return _fine_tuning(options, examples, batch_size, ORIGINAL_RATE, ORIGINAL_EPOCHS)


def suited_recipe(
    options: FineTuningOptions, examples: int, config: BertConfig, evaluates: bool
) -> Recipe:
    """Defaults for users' own data. A smaller model needs a higher rate and more steps."""
    smallness = size_beside_base(config) ** -0.5
    batch_size = options.train_batch_size or (32 if examples >= 2000 else 16)
    epochs = min(max(math.ceil(500 * min(smallness, 6) * batch_size / examples), 2), 20)
    recipe = _fine_tuning(options, examples, batch_size, min(4e-5 * smallness, 1e-3), epochs)
    each_epoch = math.ceil(examples / batch_size) if evaluates else None
    return dataclasses.replace(
        recipe, bias_correction=True, eval_steps=recipe.eval_steps or each_epoch
    )


def _fine_tuning(
    options: FineTuningOptions, examples: int, batch_size: int, rate: float, epochs: float
) -> Recipe:
    epochs = options.num_train_epochs or epochs
    batch_size = min(batch_size, examples)
    steps = max(int(examples / batch_size * epochs), 1)
    each_epoch = math.ceil(examples / batch_size) if options.early_stopping_patience else None
    return Recipe(
        num_train_steps=steps,
        num_warmup_steps=int(steps * options.warmup_proportion),
        train_batch_size=batch_size,
        learning_rate=learning_rate(options, rate),
        eval_steps=options.eval_steps or each_epoch,
        early_stopping_patience=options.early_stopping_patience,
    )
