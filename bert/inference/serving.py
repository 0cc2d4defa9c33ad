"""A predictor's model as a function of padded ids, and as a SavedModel of that function.

The graph holds TensorFlow's standard operations only, and no XLA, so any length runs at once.
"""

from typing import Any

import tensorflow as tf

from bert.batch import FILLER, Batch, Target
from bert.inference.predictor import Predictor
from bert.modeling import BertOutput

INPUTS = ("input_ids", "input_mask", "token_type_ids")  # each int32 [batch, length]
PADDING_LOGIT = -1e4
Outputs = dict[str, tf.Tensor]


def serve(model: Any, input_ids: Any, input_mask: Any, token_type_ids: Any) -> Outputs:
    encoded = model.task.model(input_ids, input_mask, token_type_ids)
    return HEADS[model.kind](model, encoded, input_ids, tf.cast(input_mask, tf.bool))


def write_saved_model(model: Any, folder: str) -> None:
    def function(input_ids: Any, input_mask: Any, token_type_ids: Any) -> Outputs:
        return serve(model, input_ids, input_mask, token_type_ids)

    module = tf.Module()
    module.weights = {name: weight.value for name, weight in model.task.stored_weights().items()}
    specs = [tf.TensorSpec((None, None), tf.int32, name) for name in INPUTS]
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, folder, module.serve)


def _classes(model: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    logits = model.task.classifier(encoded.pooled_output).sum()
    return {"logits": logits, "scores": model.task.scores(logits)}


def _tags(model: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    logits = _head(model, "tag", _flat(encoded.sequence_output)).sum()
    logits = tf.reshape(logits, [*tf.unstack(tf.shape(ids)), logits.shape[-1]])
    return {"logits": logits, "scores": tf.nn.softmax(logits)}


def _spans(model: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    logits = tf.unstack(_head(model, "span", _flat(encoded.sequence_output)), axis=1)
    starts, ends = (tf.where(mask, tf.reshape(v, tf.shape(ids)), PADDING_LOGIT) for v in logits)
    return {"start_logits": starts, "end_logits": ends}


def _words(model: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    states = tf.boolean_mask(encoded.sequence_output, mask & (ids == model.mask_id))
    scores, words = model.task.likeliest(_head(model, "masked_lm", states))
    return _states(model, encoded) | {"mask_ids": words, "mask_scores": scores}


def _vectors(model: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    rows = tf.range(tf.shape(ids)[0])
    owners = tf.reshape(tf.where(mask, rows[:, None], FILLER), [-1])
    firsts = rows * tf.shape(ids)[1] + tf.argmax(mask, 1, tf.int32)
    states = _flat(model.task.chosen(encoded.all_encoder_layers))
    return _states(model, encoded) | {"embedding": model.task.pool(states, owners, firsts)}


def _states(model: Predictor[Any], encoded: BertOutput) -> Outputs:
    pooled = {"pooled_output": encoded.pooled_output} if model.start.has_pooler else {}
    return {"sequence_output": encoded.sequence_output, **pooled}


def _head(model: Any, target: str, states: tf.Tensor) -> Any:
    """Outside training, a head on tokens reads nothing from its batch."""
    batch = Batch(None, {target: Target(None, None, None, None)}, None)  # type: ignore[arg-type]
    return model.task.logits({target: states}, batch)[target]


def _flat(states: tf.Tensor) -> tf.Tensor:
    return tf.reshape(states, [-1, states.shape[-1]])


HEADS = {
    "classifier": _classes,
    "tagger": _tags,
    "span": _spans,
    "pretraining": _words,
    "features": _vectors,
}
