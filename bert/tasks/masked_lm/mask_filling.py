"""The pretraining task put to use: the likeliest words at each mask."""

from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples, Labels
from bert.nn.layers import Affine
from bert.ragged import Ragged
from bert.tasks.masked_lm.network import MaskedLM
from bert.text.words import Words


class MaskFilling(MaskedLM):
    """Its settings have `top_k`, and `words`: the tokenizer's size, which the table may exceed."""

    def encode(self, masks: Words) -> Examples:
        sequences, positions = masks.in_windows(self.head.settings["max_seq_length"])
        return Examples(sequences.ids, sequences.segments, {"masked_lm": Labels.at(positions)})

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        scores, ids = self.likeliest(logits["masked_lm"])
        return {"masked_lm": tf.stack([tf.cast(ids, tf.float32), scores], axis=1)}

    def likeliest(self, logits: Affine) -> tuple[tf.Tensor, tf.Tensor]:
        scores = tf.nn.softmax(logits.sum())[:, : self.head.settings["words"]]
        return tf.math.top_k(scores, self.head.settings["top_k"])

    def decode(self, outputs: dict[str, Ragged]) -> tuple[np.ndarray, np.ndarray]:
        """Ids and probabilities, each [masks, top_k]."""
        values = outputs["masked_lm"].values
        return values[:, 0].astype(int), values[:, 1]
