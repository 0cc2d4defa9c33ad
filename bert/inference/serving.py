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


def serve(predictor: Any, input_ids: Any, input_mask: Any, token_type_ids: Any) -> Outputs:
    encoded = predictor.task.model(input_ids, input_mask, token_type_ids)
    return HEADS[predictor.kind](predictor, encoded, input_ids, tf.cast(input_mask, tf.bool))


def write_saved_model(predictor: Any, folder: str) -> None:
    def function(input_ids: Any, input_mask: Any, token_type_ids: Any) -> Outputs:
        return serve(predictor, input_ids, input_mask, token_type_ids)

    module = tf.Module()
    module.weights = {
        name: weight.value for name, weight in predictor.task.stored_weights().items()
    }
    specs = [tf.TensorSpec((None, None), tf.int32, name) for name in INPUTS]
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, folder, module.serve)


def _classes(predictor: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    logits = predictor.task.classifier(encoded.pooled_output).sum()
    return {"logits": logits, "scores": predictor.task.scores(logits)}


def _tags(predictor: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    logits = _head(predictor, "tag", _flat(encoded.sequence_output)).sum()
    logits = tf.reshape(logits, [*tf.unstack(tf.shape(ids)), logits.shape[-1]])
    return {"logits": logits, "scores": tf.nn.softmax(logits)}


def _spans(predictor: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    logits = tf.unstack(_head(predictor, "span", _flat(encoded.sequence_output)), axis=1)
    starts, ends = (tf.where(mask, tf.reshape(v, tf.shape(ids)), PADDING_LOGIT) for v in logits)
    return {"start_logits": starts, "end_logits": ends}


def _words(predictor: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    states = tf.boolean_mask(encoded.sequence_output, mask & (ids == predictor.mask_id))
    scores, words = predictor.task.likeliest(_head(predictor, "masked_lm", states))
    return _states(predictor, encoded) | {"mask_ids": words, "mask_scores": scores}


def _vectors(predictor: Any, encoded: BertOutput, ids: tf.Tensor, mask: tf.Tensor) -> Outputs:
    rows = tf.range(tf.shape(ids)[0])
    owners = tf.reshape(tf.where(mask, rows[:, None], FILLER), [-1])
    firsts = rows * tf.shape(ids)[1] + tf.argmax(mask, 1, tf.int32)
    states = _flat(predictor.task.chosen(encoded.all_encoder_layers))
    return _states(predictor, encoded) | {"embedding": predictor.task.pool(states, owners, firsts)}


def _states(predictor: Predictor[Any], encoded: BertOutput) -> Outputs:
    pooled = {"pooled_output": encoded.pooled_output} if predictor.start.has_pooler else {}
    return {"sequence_output": encoded.sequence_output, **pooled}


def _head(predictor: Any, target: str, states: tf.Tensor) -> Any:
    """Outside training, a head on tokens reads nothing from its batch."""
    batch = Batch(None, {target: Target(None, None, None, None)}, None)  # type: ignore[arg-type]
    return predictor.task.logits({target: states}, batch)[target]


def _flat(states: tf.Tensor) -> tf.Tensor:
    return tf.reshape(states, [-1, states.shape[-1]])


HEADS = {
    "classifier": _classes,
    "tagger": _tags,
    "span": _spans,
    "pretraining": _words,
    "features": _vectors,
}
