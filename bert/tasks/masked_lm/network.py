"""The pretraining task: masked words and, where the data has the label, the next sentence."""

from typing import Any

import msgspec
import tensorflow as tf

from bert.batch import Batch
from bert.checkpoints.head import Positive, Settings
from bert.modeling import BertModel, Transform
from bert.nn.layers import Affine, read
from bert.nn.losses import cross_entropy
from bert.runtime.task import Task


class Masking(msgspec.Struct, frozen=True):
    probability: Positive = 0.15
    whole_words: bool = False
    max_predictions: int | None = None


class PretrainingSettings(Settings, frozen=True):
    masking: Masking | None = None
    next_sentence: bool = False
    # The fingerprint of the corpus that was held out of. None if the run had an --eval_file.
    held_out_of: str | msgspec.UnsetType | None = msgspec.UNSET


class MaskedLM(Task):
    kind, settings_class, usually_starts_anew = "pretraining", PretrainingSettings, True

    def add_layers(self) -> None:
        settings, config = self.head.settings, self.model.config
        self.masked_lm = WordHead(self.model)
        self.logits_per_token = (settings.masking or Masking()).probability * config.vocab_size
        self.is_classic = config.family.has_next_sentence
        self.uses_pooler = settings.next_sentence
        self.next_sentence = self.output_layer(2) if self.uses_pooler or self.is_classic else None

    def exported_weights(self) -> dict[str, Any]:
        """A classic model keeps its pooler and next-sentence head, even where they don't train."""
        return self.stored_weights() if self.is_classic else self.used_weights()

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, Affine]:
        logits = {
            "masked_lm": self.masked_lm(states["masked_lm"], read(self.model.embedding_table))
        }
        if self.next_sentence and self.uses_pooler:
            pooled = self.model.pooler(states["next_sentence"])
            logits["next_sentence"] = self.next_sentence(tf.cast(pooled, tf.float32))
        return logits

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        return {name: cross_entropy(logits[name], batch.targets[name].labels) for name in logits}

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, Any]:
        """Each slot's loss and whether it is right, since all the logits would be gigabytes."""
        outputs = {}
        for name, loss in self.losses(logits, batch).items():
            is_right = tf.argmax(logits[name].sum(), -1, tf.int32) == batch.targets[name].labels
            outputs[name] = {"loss": loss, "accuracy": tf.cast(is_right, tf.float32)}
        return outputs


class WordHead(Transform):
    """Scores every word, with the word embeddings as the output matrix."""

    def __init__(self, model: BertModel) -> None:
        config = model.config
        activation = config.family.masked_lm_activation or config.hidden_act
        super().__init__(config.hidden_size, activation, True, model.style, config.embedding_width)
        self.bias = self.add_weight((config.vocab_size,), "zeros", name="bias")

    def call(self, hidden: tf.Tensor, words: tf.Tensor) -> Affine:  # type: ignore[override]
        product = tf.matmul(super().call(hidden), tf.cast(words, hidden.dtype), transpose_b=True)
        return Affine(product, read(self.bias))
