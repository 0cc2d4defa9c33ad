"""What a saved model was trained to do."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Head:
    kind: str  # "pretraining", "classifier", "tagger", "span" or "translation"
    labels: tuple[str, ...] = ()  # empty when the files don't say
    problem_type: str | None = None  # a classifier's: "single_label", "multi_label", "regression"
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # the task's own, as JSON

    @property
    def train_length(self) -> int:
        return self.settings.get("train_seq_length") or self.settings["max_seq_length"]
