"""What the two kinds of pretraining data each work out before the run."""

import dataclasses

from bert.checkpoints.head import Head
from bert.jobs.options import PretrainingOptions
from bert.training.feed import Data
from bert.training.recipe import Recipe, learning_rate

ORIGINAL_WARMUP_STEPS = 10_000


@dataclasses.dataclass(frozen=True)
class Plan:
    head: Head
    train: Data
    held_out: Data | None
    recipe: Recipe
    identity: dict[str, str] = dataclasses.field(default_factory=dict)  # for `Job.train`


def pretraining_recipe(options: PretrainingOptions, steps: int, size: int, rate: float) -> Recipe:
    warmup = options.num_warmup_steps
    return Recipe(
        num_train_steps=steps,
        num_warmup_steps=min(steps // 10, ORIGINAL_WARMUP_STEPS) if warmup is None else warmup,
        train_batch_size=size,
        learning_rate=learning_rate(options, rate),
        eval_steps=options.eval_steps or (options.early_stopping_patience and max(steps // 20, 1)),
        early_stopping_patience=options.early_stopping_patience,
    )
