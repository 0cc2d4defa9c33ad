"""A tag for each word, read at the word's first token.

A long sentence becomes several examples, its windows. Each word is a target in exactly one of them,
so the targets of all examples, end to end, are the words in their order.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples, Labels
from bert.checkpoints.head import Head
from bert.modeling import BertModel
from bert.nn.layers import Affine
from bert.nn.losses import cross_entropy
from bert.ragged import Ragged
from bert.runtime.task import Task
from bert.text.words import Words


class Tagged(NamedTuple):
    """A sentence's result, word by word."""

    tags: list[str]
    scores: np.ndarray  # the probability of each tag
    losses: np.ndarray  # meaningful if `encode` was given tags


class Tagger(Task):
    def __init__(self, model: BertModel, head: Head) -> None:
        super().__init__(model, head)
        self.uses_pooler = model.is_modern  # ModernBERT puts that transform before every head
        self.tagger = self.output_layer(len(head.labels))

    def encode(self, words: Words, tags: Sequence[Sequence[str]] | None = None) -> Examples:
        """A tag that the head lacks adds no loss."""
        sequences, positions = words.in_windows(self.head.settings["max_seq_length"])
        if tags is None:
            return Examples(sequences.ids, sequences.segments, {"tag": Labels.at(positions)})
        labels = self.indices(tags)
        target = Labels.at(positions, labels, (labels >= 0).astype(np.float32))
        return Examples(sequences.ids, sequences.segments, {"tag": target})

    def indices(self, tags: Sequence[Sequence[str]]) -> np.ndarray:
        """Of every word's tag among the head's labels, or -1."""
        index = dict(zip(self.head.labels, itertools.count()))
        return np.fromiter(map(index.get, itertools.chain(*tags), itertools.repeat(-1)), np.int32)

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, Affine]:
        hidden = tf.cast(states["tag"], tf.float32)
        if self.uses_pooler:
            hidden = self.model.pooler(hidden)
        return {"tag": self.tagger(self.dropped(hidden, batch, "tag"))}

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        return {"tag": cross_entropy(logits["tag"], batch.targets["tag"].labels)}

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        """Each word's best tag, its probability and the loss: a tag set may have thousands."""
        values = logits["tag"].sum()
        best = tf.cast(tf.argmax(values, axis=1), tf.float32)
        score = tf.reduce_max(tf.nn.softmax(values), axis=1)
        return {"tag": tf.stack([best, score, self.losses(logits, batch)["tag"]], axis=1)}

    def decode(self, words: Words, outputs: dict[str, Ragged]) -> list[Tagged]:
        names = np.array(self.head.labels, object)
        return [
            Tagged(names[rows[:, 0].astype(int)].tolist(), rows[:, 1], rows[:, 2])
            for rows in words.firsts.with_values(outputs["tag"].values)
        ]
