"""Translation. The encoder reads `source [SEP]`; the decoder turns `[CLS] target` into
`target [SEP]`.
"""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples, Labels
from bert.checkpoints.head import Count, Settings
from bert.encoder_decoder import EncoderDecoder
from bert.nn.attention import Scene
from bert.nn.losses import cross_entropy
from bert.ragged import Ragged, ranges
from bert.runtime.task import Task
from bert.text.sequences import join
from bert.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class Pairs:
    """Sentence pairs as training data. Only their ids are stored, since they can be millions."""

    tokenizer: Tokenizer
    source: Ragged
    target: Ragged

    def __len__(self) -> int:
        return len(self.source)

    @property
    def mean_length(self) -> float:
        """Of the target, which is what a batch's tokens count."""
        return len(self.target.values) / len(self) + 1

    @property
    def fingerprint(self) -> str:
        return Examples(self.source, self.target, {}).fingerprint

    def draw(self, indices: np.ndarray, keys: np.ndarray | None = None) -> Examples:
        marked = join(self.tokenizer, self.target.take(indices)).ids
        inputs, labels = _without_end(marked, last=True), _without_end(marked, last=False)
        target = Labels.at(inputs.with_values(ranges(0, inputs.lengths)), labels.values)
        source = source_examples(self.tokenizer, self.source.take(indices))
        return Examples(inputs, _zeros_like(inputs), {"words": target}, source=source)


def source_examples(tokenizer: Tokenizer, sentences: Ragged) -> Examples:
    ids = _without_end(join(tokenizer, sentences).ids, last=False)
    return Examples(ids, _zeros_like(ids), {})


def _without_end(rows: Ragged, last: bool) -> Ragged:
    return rows.slices(np.arange(len(rows)), 0 if last else 1, rows.lengths - 1)


def _zeros_like(rows: Ragged) -> Ragged:
    return rows.with_values(np.zeros(len(rows.values), np.int8))


class TranslationSettings(Settings, frozen=True):
    label_smoothing: float = 0.0
    length_ratio: float = 0.0  # of the training targets to their sources
    usual_length: Count = 0  # that nearly all training sources fit in


class Translation(Task):
    kind, settings_class, architecture = "translation", TranslationSettings, EncoderDecoder
    usually_starts_anew = True

    @property
    def logits_per_token(self) -> float:  # type: ignore[override]
        return self.model.config.vocab_size

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        assert batch.source is not None
        model, slots = self.model, batch.targets["words"].slots
        memory = model.read(batch.source.tokens, precision, batch.source.noise)
        states = model.write(Scene(batch.tokens, memory), precision, batch.noise, slots)
        return {"words": model.generator.logits(states)}

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        labels, smoothing = batch.targets["words"].labels, self.head.settings.label_smoothing
        return {"words": cross_entropy(logits["words"], labels, smoothing=smoothing)}

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        """Each word's loss, without smoothing."""
        return {"words": cross_entropy(logits["words"], batch.targets["words"].labels)}
