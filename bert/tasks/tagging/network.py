"""A tag for each word, read at the word's first token.

A long sentence becomes several examples, its windows. Each word is a target in exactly one of them,
so the targets of all examples, end to end, are the words in their order.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples, Labels
from bert.nn.layers import Affine
from bert.nn.losses import cross_entropy
from bert.runtime.task import Task
from bert.tasks.groups import flat
from bert.tasks.own_data import OwnDataSettings
from bert.text.words import Words


class TaggerSettings(OwnDataSettings, frozen=True):
    reading: dict[str, str] = msgspec.field(default_factory=dict)  # flags such as tag_column


class Tagged(NamedTuple):
    """A sentence's result, word by word."""

    tags: list[str]
    scores: np.ndarray  # the probability of each tag
    losses: np.ndarray  # meaningful if `encode` was given tags


class TaggerNetwork(Task):
    kind, settings_class = "tagger", TaggerSettings

    def add_layers(self) -> None:
        self.uses_pooler = self.model.config.family.heads_share_pooler
        self.tagger = self.output_layer(len(self.head.labels))

    def encode(self, words: Words, tags: Sequence[Sequence[str]] | None = None) -> Examples:
        """A tag that the head lacks adds no loss."""
        sequences, positions = words.in_windows(self.head.settings.max_seq_length)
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

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, Any]:
        """Only each word's best tag, since a tag set may have thousands."""
        values, loss = logits["tag"].sum(), self.losses(logits, batch)["tag"]
        score = tf.reduce_max(tf.nn.softmax(values), axis=1)
        return {"tag": {"best": tf.argmax(values, 1, tf.int32), "score": score, "loss": loss}}

    def serve(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> dict[str, tf.Tensor]:
        states = self.model(input_ids, input_mask, token_type_ids).sequence_output
        logits = self.token_logits("tag", flat(states)).sum()
        logits = tf.reshape(logits, [*tf.unstack(tf.shape(input_ids)), logits.shape[-1]])
        return {"logits": logits, "scores": tf.nn.softmax(logits)}

    def decode(self, words: Words, outputs: dict[str, Any]) -> list[Tagged]:
        names = np.array(self.head.labels, object)
        best, scores, losses = (
            words.firsts.with_values(outputs["tag"][name].values)
            for name in ("best", "score", "loss")
        )
        return list(map(Tagged, (names[own].tolist() for own in best), scores, losses))
