"""A label, several labels or a score for each text or pair of texts."""

import dataclasses
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples
from bert.checkpoints.head import Head, Positive
from bert.errors import UserError
from bert.nn.layers import Affine
from bert.nn.losses import class_losses
from bert.ragged import Ragged
from bert.runtime.task import Task
from bert.tables.columns import Columns
from bert.tasks.classification.metrics import label_array
from bert.tasks.groups import REDUCTIONS, across, first_tokens, grouped, once_each, pooled_rows
from bert.tasks.own_data import OwnDataSettings
from bert.text.fitting import Texts

MOST_WINDOWED_TOKENS = 65_536  # the logits of all a row's windows are held at once
CUT_REMEDY = "--long_text=windows reads it all."
_UNIT_VECTOR_GAIN = 32.0  # about how much smaller a unit vector's values are than the states


def check_windowed(length: int, subject: str) -> None:
    if length > MOST_WINDOWED_TOKENS:
        raise UserError(
            f"{subject} has {length:,} tokens, but --long_text=windows reads at most "
            f"{MOST_WINDOWED_TOKENS:,} in a row. Shorten it, or divide it."
        )


class ClassifierSettings(OwnDataSettings, frozen=True):
    columns: Columns | None = None
    long_text: Literal["cut", "windows"] | None = None
    class_weights: list[Positive] | None = None
    score_unit: Positive | None = None  # about the deviation of a regression's scores
    activation: Literal["sigmoid"] | None = None  # this and the prompt as a cross-encoder declares
    prompt: str = ""
    typed_labels: bool = False  # Python gave them as numbers or booleans, and gets them back so
    class_names: tuple[str, ...] = ()  # what a dataset called the classes that it numbered
    pooling: Literal["pooler", "mean", "cls", "max"] | None = None  # None reads the pooler too
    metric: str | None = None  # that picked the model and its thresholds
    thresholds: list[Positive] | None = None  # one for each label; see `metrics.decide`

    @property
    def reads_pooler(self) -> bool:
        """Otherwise the head reads the pooled states, scaled to length 1."""
        return self.pooling in (None, "pooler")


class ClassifierNetwork(Task):
    """A text that is read in windows gets each label's highest logit, or the mean of its scores."""

    kind, settings_class = "classifier", ClassifierSettings
    head: Head[ClassifierSettings]

    def add_layers(self) -> None:
        settings, count = self.head.settings, len(self.head.labels)
        self.classifier = self.output_layer(count)
        self.class_weights = np.array(settings.class_weights or [1] * count, np.float32)
        self.unit, self.uses_pooler = settings.score_unit or 1.0, settings.reads_pooler

    @property
    def pooling(self) -> str | None:
        own = self.head.settings.pooling
        return self.model.config.classifier_pooling if self.uses_pooler else own

    def units(self) -> dict[str, float]:
        """Prices or probabilities train as if standardised, and the stored head is a plain one."""
        gain = 1 if self.uses_pooler else _UNIT_VECTOR_GAIN
        return {"classifier/kernel": gain * self.unit, "classifier/bias": self.unit}

    def fit_scale(self, mean: float, old_unit: float) -> None:
        """Starts a regression near its scores, which small steps alone would never reach."""
        self.classifier.kernel.assign(self.classifier.kernel * (self.unit / old_unit))
        self.classifier.bias.assign([mean])  # type: ignore[union-attr]

    def encode(self, texts: Texts, labels: list[Any] | None = None, length: int = 0) -> Examples:
        length = length or self.head.settings.max_seq_length
        counts = np.ones(len(texts.first), int)
        if self.head.settings.long_text == "windows":
            sequences, counts = texts.in_windows(length)
        else:
            sequences = texts.cut(length)
        by_window = labels and [labels[row] for row in np.repeat(np.arange(len(counts)), counts)]
        values = label_array(self.head, by_window, len(sequences.ids))
        weights = once_each(counts)
        if self.head.problem_type == "single_label":
            weights *= self.class_weights[values]
        examples = grouped(sequences, counts, "label", first_tokens(values, weights))
        return dataclasses.replace(examples, divisible=True)

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        logits = self.classifier(self.vectors(batch, precision)).sum()
        is_score = self.head.problem_type == "regression"
        combine = tf.math.unsorted_segment_mean if is_score else tf.math.unsorted_segment_max
        return {"label": across(combine, logits, batch.targets["label"])}

    def vectors(self, batch: Batch, precision: str) -> tf.Tensor:  # [sequences, width]
        """What the last linear layer reads."""
        config, slots = self.model.config, batch.targets["label"].slots
        if self.pooling == "cls":
            summary = self.model.encode(batch.tokens, precision, batch.noise, slots)[-1]
        else:  # the target has an entry for each sequence, in order
            last = tf.cast(self.model.encode(batch.tokens, precision, batch.noise)[-1], tf.float32)
            summary = REDUCTIONS[str(self.pooling)](last, batch.tokens.sequence, tf.size(slots))
        if not self.uses_pooler:
            return tf.math.l2_normalize(tf.cast(summary, tf.float32), 1)
        if config.family.dropout_before_pooler:
            summary = self.dropped(summary, batch, "label", purpose=-2, kind="pooler")
        return self.dropped(self.model.pooler(tf.cast(summary, tf.float32)), batch, "label")

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        return {"label": self.row_losses(logits["label"], batch.targets["label"].labels)}

    def row_losses(self, logits: tf.Tensor, labels: Any) -> tf.Tensor:
        if self.head.problem_type == "single_label":
            return class_losses(Affine(logits, None), labels)
        if self.head.problem_type == "regression":
            return tf.square((logits[:, 0] - labels) / self.unit)
        each = tf.nn.weighted_cross_entropy_with_logits(labels, logits, self.class_weights)
        return tf.reduce_mean(each, axis=1)

    def serve(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> dict[str, tf.Tensor]:
        inputs = input_ids, input_mask, token_type_ids
        if self.pooling == "cls":
            summary = self.model.first_states(*inputs)
        else:
            summary = pooled_rows(self.pooling, self.model(*inputs).sequence_output, input_mask)
        is_unit = not self.uses_pooler
        vectors = tf.math.l2_normalize(summary, 1) if is_unit else self.model.pooler(summary)
        logits = self.classifier(vectors).sum()
        return {"logits": logits, "scores": self.scores(logits)}

    def scores(self, logits: tf.Tensor) -> tf.Tensor:
        if self.head.settings.activation == "sigmoid":
            return tf.sigmoid(logits)
        to_scores = {"single_label": tf.nn.softmax, "multi_label": tf.sigmoid}
        return to_scores.get(str(self.head.problem_type), tf.identity)(logits)

    def decode(self, outputs: dict[str, Ragged]) -> tuple[np.ndarray, tf.Tensor]:
        """Each row's probabilities or its one score, and its logits."""
        windows = outputs["label"]
        rows = windows.values[windows.bounds[:-1]]
        for row in np.flatnonzero(windows.lengths > 1).tolist():  # perhaps from several batches
            is_score = self.head.problem_type == "regression"
            rows[row] = windows[row].mean(0, float) if is_score else windows[row].max(0)
        logits = tf.constant(rows)
        return self.scores(logits).numpy(), logits
