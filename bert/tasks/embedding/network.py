"""Hidden states as they are, or pooled: tasks with no head and no loss."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import FILLER, Batch, Examples, Labels
from bert.checkpoints.dense import DenseModule
from bert.checkpoints.head import Settings
from bert.errors import UserError
from bert.nn.layers import Logits, Style
from bert.ragged import Ragged, ranges
from bert.runtime.forward import Forward
from bert.runtime.task import Task
from bert.tasks.groups import flat
from bert.text.sequences import Sequences
from bert.text.words import Words

REDUCTIONS = {
    "max": tf.math.unsorted_segment_max,
    "mean": tf.math.unsorted_segment_mean,
    "mean_sqrt_len_tokens": tf.math.unsorted_segment_sqrt_n,
}
_ACTIVATIONS = {  # by torch's names, and with its defaults
    "Identity": tf.identity,
    "Tanh": tf.tanh,
    "ReLU": tf.nn.relu,
    "GELU": tf.nn.gelu,
    "Sigmoid": tf.sigmoid,
    "SiLU": tf.nn.silu,
    "ELU": tf.nn.elu,
    "LeakyReLU": functools.partial(tf.nn.leaky_relu, alpha=0.01),
}


class VectorSettings(Settings, frozen=True):
    layers: tuple[int, ...] = ()  # side by side in a vector
    pooling: tuple[str, ...] = ()  # the ways to pool, whose results go side by side
    dense: tuple[DenseModule, ...] = ()  # the layers after pooling
    normalize: bool = False
    dimensions: int | None = None  # how many of the first values to keep


class Features(Task):
    """A vector for each token."""

    kind, settings_class, uses_pooler = "features", VectorSettings, False

    def encode(self, sequences: Sequences, positions: Ragged | None = None) -> Examples:
        if positions is None:
            positions = sequences.ids.with_values(ranges(0, sequences.ids.lengths))
        return Examples(sequences.ids, sequences.segments, {"states": Labels.at(positions)})

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:  # [K, layers * width]
        states = self.chosen(self.model.encode(batch.tokens, precision)[1:])
        return {"states": tf.gather(states, batch.targets["states"].slots)}

    def chosen(self, layers: Any) -> tf.Tensor:
        states = tf.concat([layers[index] for index in self.head.settings.layers], axis=-1)
        return tf.cast(states, tf.float32)


class Pooled(Features):
    """A vector for each sequence, from its one target token and those after it."""

    def add_layers(self) -> None:
        self.uses_pooler = "pooler" in self.head.settings.pooling
        self.dense = [
            Logits(module.inputs, module.outputs, Style(tf.zeros, module.bias))
            for module in self.head.settings.dense
        ]

    def serve(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> dict[str, tf.Tensor]:
        encoded, mask = self.model(input_ids, input_mask, token_type_ids), tf.cast(input_mask, bool)
        rows = tf.range(tf.shape(input_ids)[0])
        owners = tf.reshape(tf.where(mask, rows[:, None], FILLER), [-1])
        firsts = rows * tf.shape(input_ids)[1] + tf.argmax(mask, 1, tf.int32)
        states = flat(self.chosen(encoded.all_encoder_layers))
        return self.encoder_outputs(encoded) | {"embedding": self.pool(states, owners, firsts)}

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        tokens, slots = batch.tokens, batch.targets["states"].slots
        firsts = tf.gather(tf.gather(tokens.positions, slots), tf.maximum(tokens.sequence, 0))
        owners = tf.where(tokens.positions >= firsts, tokens.sequence, FILLER)
        states = self.chosen(self.model.encode(tokens, precision)[1:])
        return {"states": self.pool(states, owners, slots)}

    def pool(self, states: tf.Tensor, owners: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """states [T, width], the sequence that each counts for [T], and each one's first [K]"""

        def pooled(way: str) -> tf.Tensor:
            if way == "pooler":
                return self.model.pooler(pooled(self.model.config.classifier_pooling))
            if way == "cls":
                return tf.gather(states, slots)
            return REDUCTIONS[way](states, owners, tf.size(slots))

        settings = self.head.settings
        vectors = tf.concat([pooled(way) for way in settings.pooling], axis=1)
        for module, layer in zip(settings.dense, self.dense, strict=True):
            vectors = _unit(vectors) if module.normalizes_input else vectors
            vectors = _ACTIVATIONS[module.activation](layer(vectors).sum())
        vectors = _unit(vectors) if settings.normalize else vectors
        return vectors[:, : settings.dimensions]


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(vectors, 1, epsilon=1e-24)  # torch's limit, squared


def word_vectors(task: Features, forward: Forward, words: Words, pooling: str) -> Ragged:
    """Each sentence's vectors: of its words' `first` tokens, or the `mean` of their tokens."""
    settings, firsts = task.head.settings, words.firsts.values
    if not len(firsts):
        width = len(settings.layers) * task.model.config.hidden_size
        return words.firsts.with_values(np.zeros((0, width), np.float32))
    count = len(words.ids.values)
    tokens = Words(words.tokenizer, words.ids, words.ids.with_values(np.arange(count)))
    states = forward(task.encode(*tokens.in_windows(settings.max_seq_length)))["states"].values
    if pooling == "first":
        return words.firsts.with_values(states[firsts])
    sizes = np.diff(firsts, append=count).astype(np.float32)
    return words.firsts.with_values(np.add.reduceat(states, firsts) / sizes[:, None])


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def parse_layers(flag: str, count: int) -> list[int]:
    known = {str(index): index for index in range(-count, count)}
    for name in (names := [name.strip() for name in flag.split(",")]):
        if name not in known:
            raise UserError(
                f'--layers: there is no layer "{name}". This model has {count}: from 0 to '
                f"{count - 1}, or from -1 to -{count} counting from the last."
            )
    return [known[name] for name in names]
