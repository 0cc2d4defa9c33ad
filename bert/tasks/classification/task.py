"""A label, several labels or a score for each text or pair of texts."""

from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples
from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.modeling import BertModel
from bert.nn.layers import Affine
from bert.nn.losses import cross_entropy
from bert.ragged import Ragged
from bert.tasks.classification.metrics import label_array
from bert.tasks.groups import across, first_tokens, grouped, once_each
from bert.text.fitting import Texts
from bert.training.task import Task

MOST_WINDOWED_TOKENS = 65_536  # a row's windows share one batch
CUT_REMEDY = "--long_text=windows reads it all."


def check_windowed(length: int, subject: str) -> None:
    if length > MOST_WINDOWED_TOKENS:
        raise UserError(
            f"{subject} has {length:,} tokens, but --long_text=windows reads at most "
            f"{MOST_WINDOWED_TOKENS:,} in a row. Shorten it, or divide it."
        )


class Classifier(Task):
    """A text that is read in windows gets each label's highest logit, or the mean of its scores."""

    def __init__(self, model: BertModel, head: Head) -> None:
        super().__init__(model, head)
        self.classifier = self.output_layer(len(head.labels))
        weights = head.settings.get("class_weights") or [1] * len(head.labels)
        self.class_weights = np.array(weights, np.float32)
        self.unit = head.settings.get("score_unit", 1.0)

    def units(self) -> dict[str, float]:
        """Prices or probabilities train as if standardised, and the stored head is a plain one."""
        return dict.fromkeys(("classifier/kernel", "classifier/bias"), self.unit)

    def fit_scale(self, mean: float, old_unit: float) -> None:
        """Starts a regression near its scores, which small steps alone would never reach."""
        self.classifier.kernel.assign(self.classifier.kernel * (self.unit / old_unit))
        self.classifier.bias.assign([mean])  # type: ignore[union-attr]

    def encode(self, texts: Texts, labels: list[Any] | None = None, length: int = 0) -> Examples:
        length, counts = (
            length or self.head.settings["max_seq_length"],
            np.ones(len(texts.first), int),
        )
        if self.head.settings.get("long_text") == "windows":
            sequences, counts = texts.in_windows(length)
        else:
            sequences = texts.cut(length)
        values = np.repeat(label_array(self.head, labels, len(counts)), counts, axis=0)
        weights = once_each(counts)
        if self.head.problem_type == "single_label":
            weights *= self.class_weights[values]
        return grouped(sequences, counts, "label", first_tokens(values, weights))

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        if self.model.config.classifier_pooling == "cls":
            return super().call(batch, precision=precision)
        last = tf.cast(self.model.encode(batch.tokens, precision, batch.noise)[-1], tf.float32)
        sequences = tf.size(batch.targets["label"].slots)  # it has an entry for each, in order
        means = tf.math.unsorted_segment_mean(last, batch.tokens.sequence, sequences)
        return self.logits({"label": means}, batch)

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, tf.Tensor]:
        pooled = self.model.pooler(tf.cast(states["label"], tf.float32))
        logits = self.classifier(self.dropped(pooled, batch, "label")).sum()
        is_score = self.head.problem_type == "regression"
        combine = tf.math.unsorted_segment_mean if is_score else tf.math.unsorted_segment_max
        return {"label": across(combine, logits, batch.targets["label"])}

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        values, labels = logits["label"], batch.targets["label"].labels
        if self.head.problem_type == "single_label":
            return {"label": cross_entropy(Affine(values, None), labels)}
        if self.head.problem_type == "regression":
            return {"label": tf.square((values[:, 0] - labels) / self.unit)}
        each = tf.nn.weighted_cross_entropy_with_logits(labels, values, self.class_weights)
        return {"label": tf.reduce_mean(each, axis=1)}

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        losses = self.losses(logits, batch)["label"]
        return {"label": tf.concat([self.scores(logits["label"]), losses[:, None]], axis=1)}

    def scores(self, logits: tf.Tensor) -> tf.Tensor:
        if self.head.settings.get("activation") == "sigmoid":  # as a cross-encoder declares
            return tf.sigmoid(logits)
        to_scores = {"single_label": tf.nn.softmax, "multi_label": tf.sigmoid}
        return to_scores.get(str(self.head.problem_type), tf.identity)(logits)

    def decode(self, outputs: dict[str, Ragged]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's probabilities or its one score, and its loss if it had a label."""
        rows = outputs["label"].values[outputs["label"].bounds[:-1]]
        return rows[:, :-1], rows[:, -1]
