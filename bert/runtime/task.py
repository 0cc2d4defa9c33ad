"""What the trainer and the forward loop need from a task."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import keras
import tensorflow as tf

from bert.batch import Batch, Target
from bert.checkpoints.head import Head, Settings
from bert.checkpoints.hugging_face import model_files
from bert.checkpoints.names import HEADS
from bert.checkpoints.start import Start
from bert.modeling import BertModel, BertOutput, Model, fill_weights
from bert.nn.block import dense_layers
from bert.nn.dropout import derive, dropout
from bert.nn.grid import select
from bert.nn.layers import Affine, Layer, Logits, Style, named_weights
from bert.runtime.calibration import use_int8

_OWN = "task/"  # the start of the names of weights that no other program has a name for


class Task(Layer):
    """A model with a head: its kind, settings, loss and outputs. It has no loops and no flags.

    All the dicts here have an entry for each of the batch's targets, with a row for each slot.
    """

    kind: ClassVar[str]  # of its head, as a model's files record it
    settings_class: ClassVar[type[Settings]] = Settings
    architecture: ClassVar[type[Model]] = BertModel
    compiles = True  # XLA can take it whole: no shape depends on values
    uses_pooler = True
    needs_head = True  # to answer without being trained
    usually_starts_anew = False  # from random weights
    logits_per_token = 0.0  # where they are many enough to count in memory

    def __init__(self, model: Any, head: Head[Any], start: Start) -> None:
        super().__init__()
        self.model, self.start = model, start
        self.head: Head[Any] = head.typed(self.settings_class)
        self.add_layers()

    def add_layers(self) -> None:
        """Adds the head's layers as attributes, whose names are their names in checkpoints."""

    def logits(self, states: dict[str, tf.Tensor], batch: Batch) -> dict[str, Any]:
        """The head, applied to the last layer's states."""
        raise NotImplementedError

    def losses(self, logits: dict[str, Any], batch: Batch) -> dict[str, tf.Tensor]:
        """Float32, and not yet weighted."""
        raise NotImplementedError

    def outputs(self, logits: dict[str, Any], batch: Batch) -> dict[str, Any]:
        """What the forward loop brings back for each target: a tensor, or several by name."""
        return logits

    def serve(self, input_ids: Any, input_mask: Any, token_type_ids: Any) -> dict[str, tf.Tensor]:
        """Named outputs from padded inputs, each [batch, length]. This is what exports compute."""
        raise NotImplementedError

    def serve_onnx(self, *inputs: Any) -> dict[str, tf.Tensor]:
        """The outputs of an ONNX export, which are those of Optimum's where it has the task."""
        return self.serve(*inputs)

    def padded_logits(self, target: str, *inputs: Any) -> tf.Tensor:  # [batch, length, outputs]
        """Of a head on every token, from the inputs of `serve`."""
        logits = self.token_logits(target, self.model(*inputs).sequence_output)
        return logits.sum() if isinstance(logits, Affine) else logits

    def token_logits(self, target: str, states: tf.Tensor) -> Any:
        """Outside training, where a head on tokens reads nothing from its batch."""
        batch = Batch(None, {target: Target(None, None, None, None)}, None)  # type: ignore[arg-type]
        return self.logits({target: states}, batch)[target]

    def encoder_outputs(self, encoded: BertOutput) -> dict[str, tf.Tensor]:
        pooled = {"pooled_output": encoded.pooled_output} if self.start.has_pooler else {}
        return {"sequence_output": encoded.sequence_output, **pooled}

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        slots = [target.slots for target in batch.targets.values()]
        last = self.model.encode(batch.tokens, precision, batch.noise, tf.concat(slots, 0))[-1]
        states = tf.split(last, [tf.size(part) for part in slots])
        return self.logits(dict(zip(batch.targets, states, strict=True)), batch)

    def units(self) -> dict[str, float]:
        """Weights that the optimizer should see in other units than 1, by name."""
        return {}

    def output_layer(self, outputs: int) -> Logits:
        return Logits(self.model.config.hidden_size, outputs, Style(tf.zeros))

    def dropped(
        self, hidden: tf.Tensor, batch: Batch, target: str, purpose: int = -1, kind: str = ""
    ) -> tf.Tensor:
        """A head's dropout, for states with a row for each of the target's slots."""
        noise = derive(select(batch.noise, batch.targets[target].slots), purpose)
        return dropout(hidden, noise, self.model.config.head_dropout(kind or self.head.kind))

    def stored_weights(self) -> dict[str, keras.Variable]:
        return {_stored_name(path): weight for path, weight in named_weights(self)}

    def used_weights(self) -> dict[str, keras.Variable]:
        idle = () if self.uses_pooler else ("pooler/", "next_sentence/")
        return {name: w for name, w in self.stored_weights().items() if not name.startswith(idle)}

    def trained_weights(self) -> dict[str, keras.Variable]:
        count = getattr(self.model, "frozen_layers", None)
        blocks = range((count or 0) // self.model.config.layers_per_block)
        frozen = () if count is None else ("embeddings/", *(f"blocks/{n}/" for n in blocks))
        return {name: w for name, w in self.used_weights().items() if not name.startswith(frozen)}

    def exported_weights(self) -> dict[str, keras.Variable]:
        """Those of `model/`."""
        return self.used_weights()

    def model_files(self, values: Mapping[str, Any]) -> dict[str, bytes]:
        """Those of `model/`, with these values for the stored weights."""
        weights = {name: values[name] for name in self.exported_weights()}
        config, head = self.model.config, self.head.stored()
        return model_files(config, weights, head, self.start.tokenizer_files)


SomeTask = TypeVar("SomeTask", bound=Task)


def build_task(
    task_class: type[SomeTask],
    head: Head,
    start: Start,
    seed: int = 0,
    new_head: bool = False,
    trains: bool = True,
) -> SomeTask:
    """The task, with the checkpoint's weights where it has them."""
    task = task_class(task_class.architecture(start.config, blank=True), head, start)
    weights, deviation = task.stored_weights(), start.config.initializer_range
    if start.checkpoint:  # a pooler that the task never reads is not worth reporting as new
        known = task.exported_weights().keys() | start.checkpoint.shapes.keys()
        idle = {name: weights.pop(name) for name in list(weights) if name not in known}
        fill_weights(idle, None, deviation, seed)
    fresh = [f"{head.kind}/", _OWN] if new_head else []
    is_int8 = start.options.precision == "int8"
    unread = dense_layers(task.model) if is_int8 and not trains else {}
    fill_weights(weights, start.checkpoint, deviation, seed, fresh, {f"{n}/kernel" for n in unread})
    if is_int8:
        use_int8(task.model, start, trains)
    return task


def _stored_name(path: str) -> str:
    return path.removeprefix("model/") if path.startswith(("model/", *HEADS)) else _OWN + path
