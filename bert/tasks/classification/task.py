"""A label, several labels or a score for each text or pair of texts."""

from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples, Labels
from bert.checkpoints.head import Head
from bert.modeling import BertModel
from bert.nn.dropout import derive, dropout
from bert.nn.grid import select
from bert.nn.layers import Affine
from bert.nn.losses import cross_entropy
from bert.ragged import Ragged
from bert.tasks.classification.metrics import label_array
from bert.text.fitting import Texts
from bert.training.task import Task

MOST_WINDOWED_TOKENS = 65_536  # a row's windows share one batch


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

    def encode(self, texts: Texts, labels: list[Any] | None = None) -> Examples:
        length, counts = self.head.settings["max_seq_length"], np.ones(len(texts.first), int)
        if self.head.settings.get("long_text") == "windows":
            sequences, counts = texts.in_windows(length)
        else:
            sequences = texts.cut(length)
        windows = Ragged.from_lengths(sequences.ids.lengths, counts)
        bounds = sequences.ids.bounds[windows.bounds]
        positions = windows.with_values(sequences.ids.bounds[:-1] - bounds[windows.row_of_value])
        values = label_array(self.head, labels, len(counts))[positions.row_of_value]
        weights = (positions.values == 0).astype(np.float32)  # one loss for each row
        if self.head.problem_type == "single_label":
            weights *= self.class_weights[values]
        ids, segments = (
            Ragged(part.values, bounds) for part in (sequences.ids, sequences.segments)
        )
        return Examples(ids, segments, {"label": Labels.at(positions, values, weights)}, windows)

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        if self.model.config.classifier_pooling == "cls":
            return super().call(batch, precision=precision)
        last = tf.cast(self.model.encode(batch.tokens, precision, batch.noise)[-1], tf.float32)
        sequences = tf.size(batch.targets["label"].slots)  # it has an entry for each, in order
        means = tf.math.unsorted_segment_mean(last, batch.tokens.sequence, sequences)
        return self.logits({"label": means}, batch)

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, tf.Tensor]:
        target, summary = batch.targets["label"], tf.cast(states["label"], tf.float32)
        noise = derive(select(batch.noise, target.slots), purpose=-1)
        rate = self.model.config.hidden_dropout_prob
        logits = self.classifier(dropout(self.model.pooler(summary), noise, rate)).sum()
        is_score = self.head.problem_type == "regression"
        combine = tf.math.unsorted_segment_mean if is_score else tf.math.unsorted_segment_max
        by_row = combine(logits, target.leaders, tf.size(target.leaders))
        return {"label": tf.gather(by_row, target.leaders)}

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
        to_scores = {"single_label": tf.nn.softmax, "multi_label": tf.sigmoid}
        return to_scores.get(str(self.head.problem_type), tf.identity)(logits)

    def decode(self, outputs: dict[str, Ragged]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's probabilities or its one score, and its loss if it had a label."""
        rows = outputs["label"].values[outputs["label"].bounds[:-1]]
        return rows[:, :-1], rows[:, -1]
