"""How long and how fast to train: everything beside the data that sets the result."""

import dataclasses

from bert.optimization import (
    NOT_DECAYED,
    AdamWeightDecayOptimizer,
    WarmupInverseRoot,
    WarmupLinearDecay,
)
from bert.training.muon import Muon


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
    freeze_layers: int | None = None  # with the embeddings, the lowest so many don't train
    int8: bool = False  # --precision=auto then trains in int8, where the hardware has it
    random_seed: int = 12345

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
