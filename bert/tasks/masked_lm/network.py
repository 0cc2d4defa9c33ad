"""The pretraining task: masked words and, where the data has the label, the next sentence."""

from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples
from bert.checkpoints.head import Head
from bert.modeling import BertModel, Transform
from bert.nn.fusion import fused
from bert.nn.layers import Affine, read
from bert.nn.losses import cross_entropy
from bert.ragged import Ragged
from bert.runtime.task import Task


class MaskedLM(Task):
    def __init__(self, model: BertModel, head: Head) -> None:
        super().__init__(model, head)
        self.masked_lm = WordHead(model)
        share = head.settings.get("masking", {}).get("probability", 0.15)
        self.logits_per_token = share * model.config.vocab_size
        self.is_classic = model.config.model_type == "bert"
        self.uses_pooler = head.settings.get("next_sentence", False)
        self.next_sentence = self.output_layer(2) if self.uses_pooler or self.is_classic else None

    def exported_weights(self) -> dict[str, Any]:
        """A classic model keeps its pooler and next-sentence head, even where they don't train."""
        return self.stored_weights() if self.is_classic else self.trained_weights()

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

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        """Each slot's loss and whether it is right, since all the logits would be gigabytes."""
        return {name: _score(logits[name], batch.targets[name].labels) for name in logits}

    def totals(self, examples: Examples, outputs: dict[str, Ragged]) -> dict[str, np.ndarray]:
        """Each term's summed loss, number right and weight."""
        weights = {name: examples.targets[name].weights.values.astype(float) for name in outputs}
        return {n: np.append(w @ outputs[n].values, w.sum()) for n, w in weights.items()}


class WordHead(Transform):
    """Scores every word, with the word embeddings as the output matrix."""

    def __init__(self, model: BertModel) -> None:
        config = model.config
        super().__init__(config.hidden_size, config.hidden_act, True, model.style)
        self.bias = self.add_weight((config.vocab_size,), "zeros", name="bias")

    def call(self, hidden: tf.Tensor, words: tf.Tensor) -> Affine:  # type: ignore[override]
        product = tf.matmul(super().call(hidden), tf.cast(words, hidden.dtype), transpose_b=True)
        return Affine(product, read(self.bias))


@fused
def _score(logits: Affine, labels: tf.Tensor) -> tf.Tensor:
    right = tf.argmax(logits.sum(), -1, tf.int32) == labels
    return tf.stack([cross_entropy(logits, labels), tf.cast(right, tf.float32)], axis=1)
