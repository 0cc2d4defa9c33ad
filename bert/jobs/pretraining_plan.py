"""What the two kinds of pretraining data each work out before the run."""

import dataclasses

from bert.checkpoints.head import Head
from bert.training.feed import Data
from bert.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Plan:
    head: Head
    train: Data
    held_out: Data | None
    recipe: Recipe
    identity: dict[str, str] = dataclasses.field(default_factory=dict)  # for `Job.train`
