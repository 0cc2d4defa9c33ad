"""A label, several labels or a score for each text or pair of texts."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples, Labels
from bert.checkpoints.head import Head
from bert.modeling import BertModel
from bert.nn.dropout import derive, dropout
from bert.nn.grid import select
from bert.nn.layers import Affine
from bert.nn.losses import cross_entropy
from bert.ragged import Ragged, ranges
from bert.tasks.rows import Rows
from bert.text.sequences import Sequences
from bert.text.tokenizer import Tokenizer
from bert.training.task import Task


class Classified(NamedTuple):
    scores: np.ndarray  # [rows, labels]: probabilities, or [rows, 1] of a regression's values
    losses: np.ndarray  # [rows]; meaningless for rows without a label


class Classifier(Task):
    """A text that was read in windows gets each label's highest logit, or the mean of a score."""

    def __init__(self, encoder: BertModel, tokenizer: Tokenizer, head: Head) -> None:
        super().__init__(encoder, tokenizer, head)
        self.classifier = self.output_layer(len(head.labels))
        self.pools_mean = encoder.config.classifier_pooling == "mean"

    def encode(self, rows: Rows, sequences: Sequences, counts: np.ndarray) -> Examples:
        """`counts` says how many of the sequences, in order, belong to each row."""
        windows = Ragged.from_lengths(sequences.ids.lengths, counts)
        bounds = sequences.ids.bounds[windows.bounds]
        lengths = np.diff(bounds)
        if self.pools_mean:
            positions = Ragged(ranges(0, lengths), bounds)
        else:
            positions = windows.with_values(
                sequences.ids.bounds[:-1] - np.repeat(bounds[:-1], counts)
            )
        row = positions.row_of_value
        labels = self.label_array(rows)
        weights = (positions.values == 0).astype(np.float32)  # one loss for each row
        return Examples(
            Ragged(sequences.ids.values, bounds),
            Ragged(sequences.segments.values, bounds),
            {"label": Labels.at(positions, labels[row], weights)},
            windows,
        )

    def label_array(self, rows: Rows) -> np.ndarray:
        """Indices [rows], flags [rows, labels] or scores [rows]. Zeros where there are no labels."""
        index = {name: number for number, name in enumerate(self.head.labels)}
        if self.head.problem_type == "regression":
            return np.array(rows.labels or [0] * len(rows), np.float32)
        if self.head.problem_type == "single_label":
            return np.array(
                [index[name] for name in rows.labels or ()] or [0] * len(rows), np.int32
            )
        flags = np.zeros((len(rows), len(index)), np.float32)
        for row, names in enumerate(rows.labels or ()):
            flags[row, [index[name] for name in names]] = 1
        return flags

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, tf.Tensor]:
        target = batch.targets["label"]
        summary = tf.cast(states["label"], tf.float32)
        rows = target.leaders, tf.size(target.leaders)
        if self.pools_mean:
            summary = tf.math.unsorted_segment_mean(summary, *rows)
        noise = derive(select(batch.noise, target.slots), purpose=-1)
        pooled = dropout(
            self.encoder.pooler(summary), noise, self.encoder.config.hidden_dropout_prob
        )
        logits = self.classifier(pooled).sum()
        if self.pools_mean:
            return {"label": logits}
        if self.head.problem_type == "regression":
            return {"label": tf.math.unsorted_segment_mean(logits, *rows)}
        return {"label": tf.gather(tf.math.unsorted_segment_max(logits, *rows), target.leaders)}

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        values, labels = logits["label"], batch.targets["label"].labels
        if self.head.problem_type == "single_label":
            return {"label": cross_entropy(Affine(values, None), labels)}
        if self.head.problem_type == "regression":
            return {"label": tf.square(values[:, 0] - labels)}
        return {"label": tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, values), 1)}
