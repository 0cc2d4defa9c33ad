"""Writes model folders in Hugging Face's layout."""

import logging
import posixpath
from collections.abc import Mapping

import numpy as np

from bert.checkpoints.declarations import as_declared, declaring_files, is_pooled, prompt_files
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face_config import config_json, read_config
from bert.checkpoints.names import hugging_face_table
from bert.checkpoints.safetensors_file import serialized
from bert.checkpoints.tensors import as_theirs
from bert.checkpoints.weights import WEIGHTS
from bert.config import BertConfig
from bert.families import FAMILIES
from bert.files import writing
from bert.files.json_files import read_settings
from bert.text.settings import for_model

logger = logging.getLogger(__name__)

CONFIG = "config.json"


def write_model(
    folder: str,
    config: BertConfig,
    tensors: Mapping[str, np.ndarray],
    head: Head | None,
    tokenizer_files: Mapping[str, bytes],
    length: int | None = None,
) -> None:
    writing.write_folder(folder, model_files(config, tensors, head, tokenizer_files, length))


def model_files(
    config: BertConfig,
    tensors: Mapping[str, np.ndarray],
    head: Head | None,
    tokenizer_files: Mapping[str, bytes],
    length: int | None = None,  # of a model with no head
) -> dict[str, bytes]:
    """By name. The config comes last, since readers refuse a folder without it."""
    kind = head.kind if head else None
    outputs = tensors[f"{kind}/bias"].shape[0] if kind in ("classifier", "tagger") else 0
    settings = head.settings if head else {}
    declaring = prompt_files(settings.get("prompt"))
    if head and is_pooled(head):
        declared = as_declared(head, tuple(tensors["classifier/kernel"].shape))
        declaring = declaring_files(declared, config.hidden_size, tensors.__getitem__)
        # transformers makes up a head that is missing, but raises for one of the wrong size.
        tensors = {name: tensors[name] for name in tensors if name != "classifier/kernel"}
        tensors["classifier/bias"] = np.zeros(0, np.float32)
    return {
        **cutting_files(tokenizer_files, config, head, length),
        **declaring,
        WEIGHTS: serialized(as_theirs(hugging_face_table(config, kind), tensors)),
        CONFIG: config_json(config, head, outputs, "next_sentence/bias" in tensors),
    }


def cutting_files(
    files: Mapping[str, bytes], config: BertConfig, head: Head | None, length: int | None
) -> dict[str, bytes]:
    """A tokenizer's files, with which other programs cut texts to the length that suits a model."""
    if not head:
        return for_model(files, config, None, cut=length)
    if head.kind == "tagger":  # it reads every word, in windows, so cut as few as can be
        return for_model(files, config, config.max_length)
    return for_model(files, config, head.settings.get("max_seq_length"))


def log_library(folder: str) -> None:
    """Says which other library opens the classifier that has been written there, if it is one."""
    path = posixpath.join(folder, CONFIG)
    if not (head := read_config(path)[1]) or head.kind != "classifier":
        return
    if read_settings(path)["model_type"] not in FAMILIES:
        message = f"No other library opens {folder}."
    elif is_pooled(head):
        message = (
            f"sentence-transformers opens {folder}: SentenceTransformer's encode gives the logits. "
            "For transformers' classifiers, train with --pooling=pooler."
        )
    else:
        message = f"transformers opens {folder}, with AutoModelForSequenceClassification."
    thresholds = " Only bert-toolkit applies its thresholds."
    logger.info(message + thresholds * bool(head.settings.get("thresholds")))
