"""Scores each pair of a question and a choice, with a softmax over the question's pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples
from bert.ragged import ranges
from bert.runtime.task import Task
from bert.tasks.groups import choice_losses, first_tokens, grouped, once_each
from bert.tasks.own_data import OwnDataSettings
from bert.text.fitting import Texts
from bert.text.tokenizer import Tokenizer

Item = Sequence[str]  # a question, and then its choices


def pairs_of(tokenizer: Tokenizer, items: Sequence[Item]) -> Texts:
    pairs = [(question, choice) for question, *choices in items for choice in choices]
    return Texts.encode(tokenizer, *zip(*pairs, strict=True))


class ChoiceNetwork(Task):
    kind, settings_class = "choice", OwnDataSettings

    def add_layers(self) -> None:
        self.scorer = self.output_layer(1)

    def encode(self, items: Sequence[Item], answers: Sequence[int] | None = None) -> Examples:
        counts = np.array([len(item) - 1 for item in items])
        is_right = ranges(0, counts) == np.repeat(answers or [0] * len(items), counts)
        sequences = pairs_of(self.start.tokenizer, items).cut(self.head.settings.max_seq_length)
        target = first_tokens(is_right.astype(np.float32), once_each(counts))
        return grouped(sequences, counts, "choice", target)

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, Any]:
        pooled = self.model.pooler(tf.cast(states["choice"], tf.float32))
        return {"choice": self.scorer(self.dropped(pooled, batch, "choice")).sum()[:, 0]}

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        return {"choice": choice_losses(logits["choice"], batch.targets["choice"])}

    def serve(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> dict[str, tf.Tensor]:
        pooled = self.model(input_ids, input_mask, token_type_ids).pooled_output
        return {"logits": self.scorer(pooled).sum()[:, 0]}
