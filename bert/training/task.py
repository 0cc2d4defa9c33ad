"""What the trainer and the forward loop need from a task."""

from typing import Any

import keras
import tensorflow as tf

from bert.batch import Batch
from bert.checkpoints.head import Head
from bert.modeling import BertModel, Model
from bert.nn.layers import Dense, Layer, Style, named_weights


class Task(Layer):
    """An encoder with a head. A task has no loops and no flags.

    A subclass adds its head's layers as attributes, whose names are their names in checkpoints.
    All the dicts here have an entry for each of the batch's targets, with a row for each slot.
    """

    architecture: type[Model] = BertModel
    compiles = True  # XLA can take it whole: no shape depends on values
    uses_pooler = True
    logits_per_token = 0.0  # where they are many enough to count in memory

    def __init__(self, model: Any, head: Head) -> None:
        super().__init__()
        self.model, self.head = model, head

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, Any]:
        """The head, applied to the last layer's states."""
        raise NotImplementedError

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        """Float32, and not yet weighted."""
        raise NotImplementedError

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        """What the forward loop brings back from the device."""
        return logits

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        slots = [target.slots for target in batch.targets.values()]
        last = self.model.encode(batch.tokens, precision, batch.noise, tf.concat(slots, 0))[-1]
        states = tf.split(last, [tf.size(part) for part in slots])
        return self.logits(dict(zip(batch.targets, states, strict=True)), batch)

    def units(self) -> dict[str, float]:
        """Weights that the optimizer should see in other units than 1, by name."""
        return {}

    def output_layer(self, outputs: int) -> Dense:
        return Dense(self.model.config.hidden_size, outputs, Style(tf.zeros))

    def stored_weights(self) -> dict[str, keras.Variable]:
        return {name.removeprefix("model/"): weight for name, weight in named_weights(self)}

    def trained_weights(self) -> dict[str, keras.Variable]:
        idle = () if self.uses_pooler else ("pooler/", "next_sentence/")
        return {name: w for name, w in self.stored_weights().items() if not name.startswith(idle)}

    def exported_weights(self) -> dict[str, keras.Variable]:
        """Those of `model/`."""
        return self.trained_weights()
