"""Hidden states as they are, or pooled: tasks with no head."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert.batch import FILLER, Batch, Examples, Labels
from bert.checkpoints.declarations import Declared, declaring_files
from bert.checkpoints.head import Settings
from bert.checkpoints.hugging_face import model_files
from bert.errors import UserError
from bert.inference.inputs import Input, two_sides
from bert.nn.layers import ACTIVATIONS, Logits, Style, named_weights
from bert.ragged import Ragged, ranges
from bert.runtime.forward import Forward
from bert.runtime.task import Task
from bert.tasks.groups import REDUCTIONS, pooled_rows
from bert.text.fitting import CutCount, Texts
from bert.text.sequences import FIRST_START, Sequences
from bert.text.words import Words

_ACTIVATIONS = {  # by torch's names, and with its defaults
    "Identity": tf.identity,
    "Tanh": tf.tanh,
    "ReLU": tf.nn.relu,
    "GELU": ACTIVATIONS["gelu_erf"],
    "Sigmoid": tf.sigmoid,
    "SiLU": tf.nn.silu,
    "ELU": tf.nn.elu,
    "LeakyReLU": functools.partial(tf.nn.leaky_relu, alpha=0.01),
}


class VectorSettings(Settings, frozen=True):
    layers: tuple[int, ...] = ()  # side by side in a vector
    declared: Declared = Declared()  # how a text's vector is made, after any flags
    hard_negatives: int = 0  # this and the next are of training
    matryoshka_dims: tuple[int, ...] = ()


class Features(Task):
    """A vector for each token."""

    kind, settings_class, uses_pooler, needs_head = "features", VectorSettings, False, False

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
        self.declared: Declared = self.head.settings.declared
        self.uses_pooler = "pooler" in self.declared.pooling
        self.dense = [
            Logits(module.inputs, module.outputs, Style(tf.zeros, module.bias))
            for module in self.declared.dense
        ]
        # Listed now, since a predictor replaces weights that it narrows.
        own = dict(named_weights(self.model))
        self.encoder_names = tuple(name for name in self.exported_weights() if name in own)

    def tokenized(self, inputs: Sequence[Input], prompts: Sequence[str]) -> Texts:
        """Texts or pairs, each after its prompt."""
        first, second = two_sides(inputs)
        first = [prompt + text for prompt, text in zip(prompts, first, strict=True)]
        return Texts.encode(self.start.tokenizer, self.cased(first), second and self.cased(second))

    def cased(self, texts: Sequence[str]) -> Sequence[str]:
        return [text.lower() for text in texts] if self.declared.lower_case else texts

    def examples(
        self,
        inputs: Sequence[Input],
        prompts: Sequence[str],
        length: int = 0,
        cuts: CutCount | None = None,
    ) -> Examples:
        texts = self.tokenized(inputs, prompts)
        if cuts:
            cuts.add(texts.lengths, "--max_seq_length sets the length.")
        sequences = texts.cut(length or self.head.settings.max_seq_length)
        starts = {prompt: self._first_pooled(prompt) for prompt in set(prompts)}
        firsts = np.minimum(np.array([starts[p] for p in prompts], int), sequences.ids.lengths - 1)
        return self.encode(sequences, Ragged(firsts, np.arange(len(firsts) + 1)))

    def _first_pooled(self, prompt: str) -> int:
        if not prompt or self.declared.pools_prompt:
            return 0
        return FIRST_START + len(self.start.tokenizer.encode(self.cased([prompt])).values)

    def exported_weights(self) -> dict[str, keras.Variable]:
        """With an idle pooler, since transformers would warn of its loss."""
        return self.stored_weights() if self.start.has_pooler else self.used_weights()

    def model_files(self, values: Mapping[str, Any]) -> dict[str, bytes]:
        """A folder of sentence-transformers, where Dense modules have files of their own."""
        config = self.model.config
        weights = {name: values[name] for name in self.encoder_names}
        files = declaring_files(self.declared, config.hidden_size, values.__getitem__)
        length = self.head.settings.max_seq_length
        return model_files(config, weights, None, files | self.start.tokenizer_files, length)

    def serve(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> dict[str, tf.Tensor]:
        encoded = self.model(input_ids, input_mask, token_type_ids)
        states = self.chosen(encoded.all_encoder_layers)
        embedding = self.pool(lambda way: pooled_rows(way, states, input_mask))
        return self.encoder_outputs(encoded) | {"embedding": embedding}

    def serve_onnx(self, *inputs: Any) -> dict[str, tf.Tensor]:
        outputs = self.serve(*inputs)
        states, vectors = outputs["sequence_output"], outputs["embedding"]
        return {"last_hidden_state": states, "sentence_embedding": vectors}

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        tokens, slots = batch.tokens, batch.targets["states"].slots
        firsts = tf.gather(tf.gather(tokens.positions, slots), tf.maximum(tokens.sequence, 0))
        owners = tf.where(tokens.positions >= firsts, tokens.sequence, FILLER)
        states = self.chosen(self.model.encode(tokens, precision, batch.noise)[1:])

        def reduce(way: str) -> tf.Tensor:
            if way == "cls":
                return tf.gather(states, slots)
            return REDUCTIONS[way](states, owners, tf.size(slots))

        return {"states": self.pool(reduce)}

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        """The distance from a teacher's vectors. Other data brings a loss of its own."""
        vectors, wanted = logits["states"], batch.targets["states"].labels
        if self.declared.normalize or self.declared.similarity == "cosine":
            vectors, wanted = unit_vectors(vectors), unit_vectors(wanted)
        return {"states": tf.reduce_sum(tf.square(vectors - wanted), 1)}

    def pool(self, reduce: Callable[[str], tf.Tensor]) -> tf.Tensor:
        """`reduce` gives each sequence's "cls", "mean" and the like, as [K, width]."""

        def pooled(way: str) -> tf.Tensor:
            if way == "pooler":
                return self.model.pooler(reduce(self.model.config.classifier_pooling))
            return reduce(way)

        settings = self.declared
        vectors = tf.concat([pooled(way) for way in settings.pooling], axis=1)
        for module, layer in zip(settings.dense, self.dense, strict=True):
            vectors = unit_vectors(vectors) if module.normalizes_input else vectors
            vectors = _ACTIVATIONS[module.activation](layer(vectors).sum())
        vectors = unit_vectors(vectors) if settings.normalize else vectors
        return vectors[:, : settings.dimensions]


def unit_vectors(vectors: tf.Tensor) -> tf.Tensor:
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
