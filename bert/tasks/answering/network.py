"""Extractive question answering: a start logit and an end logit for each token of a window."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch
from bert.runtime.forward import Forward
from bert.runtime.task import Task
from bert.tasks.answering.decoding import Prediction, Rules, decode
from bert.tasks.answering.windows import SpanSettings, Windows
from bert.tasks.groups import choice_losses

PADDING_LOGIT = -1e4
_WINDOWS_AT_ONCE = 512


class SpanFinder(Task):
    kind, settings_class = "span", SpanSettings

    def add_layers(self) -> None:
        self.uses_pooler = self.model.config.family.heads_share_pooler
        self.span = self.output_layer(2)

    def serve(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> dict[str, tf.Tensor]:
        logits = self.padded_logits("span", input_ids, input_mask, token_type_ids)
        logits = tf.where(tf.cast(input_mask, tf.bool)[..., None], logits, PADDING_LOGIT)
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, tf.Tensor]:
        hidden = self.model.pooler(states["span"]) if self.uses_pooler else states["span"]
        return {"span": self.span(self.dropped(tf.cast(hidden, tf.float32), batch, "span")).sum()}

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        """Each token gets its window's loss. The softmax is over that window's tokens alone."""
        return {
            "span": tf.reduce_mean(choice_losses(logits["span"], batch.targets["span"]), axis=1)
        }


def answer(forward: Forward, windows: Windows, rules: Rules) -> Iterator[Prediction]:
    """A prediction for each question, in order. Whole questions are run a few hundred at a time."""
    cuts = np.unique(np.searchsorted(windows.question, windows.question[::_WINDOWS_AT_ONCE]))
    for start, end in itertools.pairwise([*cuts, len(windows)]):
        part = windows.take(slice(start, end))
        yield from decode(part, forward(part.examples())["span"], rules)
