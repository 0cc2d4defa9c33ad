"""A predictor's model in each format. The graph of a SavedModel has no XLA, so any length runs."""

import dataclasses
from pathlib import Path
from typing import Any

import orjson
import tensorflow as tf

from bert.checkpoints import google, hugging_face
from bert.checkpoints.layout import EXPORT_FILE
from bert.files import writing
from bert.inference.predictor import Predictor

INPUTS = ("input_ids", "input_mask", "token_type_ids")  # each int32 [batch, length]


def write_export(predictor: Predictor[Any], format: str, folder: Path) -> None:
    (head, files), config = predictor.kept_parts(), predictor.start.config
    about = {"format": format, "max_seq_length": predictor.max_length, "head": head}
    files |= predictor.tokenizer.files()
    files[EXPORT_FILE] = orjson.dumps(about, option=orjson.OPT_INDENT_2)
    if format == "hugging_face":
        hugging_face.write_model(str(folder), config, predictor.trained_weights(), head, files)
    elif format == "google":
        config = dataclasses.replace(config, hidden_act=config.hidden_act.removesuffix("_erf"))
        writing.write_folder(str(folder), files | {google.CONFIG: config.to_json_string().encode()})
        prefix = str(folder / "bert_model.ckpt")
        google.write_checkpoint(prefix, config, predictor.trained_weights(), 0)
    else:
        writing.write_folder(str(folder), files)
        _write_saved_model(predictor, str(folder))


def _write_saved_model(predictor: Predictor[Any], folder: str) -> None:
    task, module = predictor.task, tf.Module()
    module.weights = {name: weight.value for name, weight in task.stored_weights().items()}
    specs = [tf.TensorSpec((None, None), tf.int32, name) for name in INPUTS]
    module.serve = tf.function(task.serve, input_signature=specs, autograph=False)
    tf.saved_model.save(module, folder, module.serve)
