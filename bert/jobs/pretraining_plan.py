"""What the two kinds of pretraining data each work out before the run."""

import dataclasses
import math

from bert.checkpoints.head import Head
from bert.errors import UserError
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


def asked_steps(options: PretrainingOptions, examples: int, batch_size: int) -> int | None:
    if options.num_train_epochs is None:
        return options.num_train_steps
    if options.num_train_steps:
        raise UserError("Give --num_train_steps or --num_train_epochs, not both.")
    return max(math.ceil(options.num_train_epochs * examples / batch_size), 1)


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
