"""A predictor's model in each format. The graph of a SavedModel has no XLA, so any length runs."""

import dataclasses
from pathlib import Path
from typing import Any

import orjson
import tensorflow as tf

from bert.checkpoints import google, hugging_face
from bert.checkpoints.hugging_face_config import config_json
from bert.checkpoints.layout import EXPORT_FILE
from bert.files import writing
from bert.inference.predictor import Predictor

INPUTS = ("input_ids", "input_mask", "token_type_ids")  # each int32 [batch, length]


def write_export(predictor: Predictor[Any], format: str, folder: Path, int8: bool = False) -> None:
    (head, files), config = predictor.kept_parts(), predictor.start.config
    length = predictor.max_length
    about = {"format": format, "max_seq_length": length, "head": head}
    files |= predictor.tokenizer.files()
    files[EXPORT_FILE] = orjson.dumps(about, option=orjson.OPT_INDENT_2)
    if format == "hugging_face":
        weights = predictor.trained_weights()
        hugging_face.write_model(str(folder), config, weights, head, files, length)
        return
    writing.write_folder(str(folder), hugging_face.cutting_files(files, config, head, length))
    if format == "google":
        config = dataclasses.replace(config, hidden_act=config.hidden_act.removesuffix("_erf"))
        (folder / google.CONFIG).write_bytes(config.to_json_string().encode())
        prefix = str(folder / "bert_model.ckpt")
        google.write_checkpoint(prefix, config, predictor.trained_weights(), 0)
    elif format == "onnx":
        from bert.inference.onnx.model import write_onnx  # needs the extra

        write_onnx(predictor.task, folder, int8)
        labels = len(predictor.task.head.labels)  # Optimum reads this config
        (folder / hugging_face.CONFIG).write_bytes(config_json(config, head, labels, False))
    else:
        _write_saved_model(predictor, str(folder))


def _write_saved_model(predictor: Predictor[Any], folder: str) -> None:
    task, module = predictor.task, tf.Module()
    module.weights = {name: weight.value for name, weight in task.stored_weights().items()}
    specs = [tf.TensorSpec((None, None), tf.int32, name) for name in INPUTS]
    module.serve = tf.function(task.serve, input_signature=specs, autograph=False)
    tf.saved_model.save(module, folder, module.serve)
