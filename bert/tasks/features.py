"""Hidden states as they are: a task with no head and no loss."""

from typing import Any

import tensorflow as tf

from bert.batch import Batch, Examples, Labels
from bert.ragged import ranges
from bert.text.sequences import Sequences
from bert.training.task import Task


class Features(Task):
    uses_pooler = False

    def encode(self, sequences: Sequences) -> Examples:
        everywhere = sequences.ids.with_values(ranges(0, sequences.ids.lengths))
        return Examples(sequences.ids, sequences.segments, {"states": Labels.at(everywhere)})

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:  # [K, layers, width]
        _, *layers = self.encoder.encode(batch.tokens, precision)
        chosen = tf.stack([layers[index] for index in self.head.settings["layers"]], axis=1)
        return {"states": tf.cast(tf.gather(chosen, batch.targets["states"].slots), tf.float32)}
