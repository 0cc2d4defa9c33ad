"""What a checkpoint's own files have no place for, but the run or export around it has recorded."""

import dataclasses
import posixpath
from typing import Any

from bert.checkpoints import hugging_face
from bert.checkpoints.folders import check_links
from bert.checkpoints.head import Head
from bert.checkpoints.layout import EXPORT_FILE, RUN_FILE
from bert.checkpoints.loading import Checkpoint
from bert.checkpoints.progress import newest_progress, read_run, run_folder_of
from bert.errors import UserError, quoted
from bert.files import storage
from bert.files.json_files import expecting, read_settings

_SETTINGS = {  # an example of each that a later command computes with
    "max_seq_length": 128,
    "train_seq_length": 128,
    "doc_stride": 128,
    "max_query_length": 64,
    "usual_length": 40,
    "length_ratio": 0.0,
    "score_unit": 1.0,
    "class_weights": [1.0],
    "held_out": {"share": 0.1, "seed": 0, "train_file": "digest"},
    "masking": {"probability": 0.15},
    "columns": {"text": ["a"], "text_pair": ["b"], "label": ["c"], "label_separator": ","},
}


def with_origin(checkpoint: Checkpoint) -> Checkpoint:
    """Google's layout gains its labels and settings, and a run's `model/` its step."""
    head = checkpoint.head and (_recorded_head(checkpoint) or checkpoint.head)
    if head:
        _check_settings(head, checkpoint.source)
    return dataclasses.replace(checkpoint, head=head, step=checkpoint.step or _step(checkpoint))


def fingerprint(checkpoint: Checkpoint | None) -> str | None:
    """Of the weights, wherever they lie. A TensorFlow index holds a checksum of each tensor."""
    if checkpoint is None:
        return None
    if storage.exists(index := f"{checkpoint.source}.index"):
        return storage.digest(index)
    names = hugging_face.weight_files(checkpoint.folder)
    return " ".join(storage.digest(posixpath.join(checkpoint.folder, name)) for name in names)


def _recorded_head(checkpoint: Checkpoint) -> Head | None:
    name = posixpath.basename(checkpoint.source)
    if name.startswith(("model.ckpt-", "best.ckpt-")):
        check_links(checkpoint.folder, [RUN_FILE])
        path, record = (
            posixpath.join(checkpoint.folder, RUN_FILE),
            read_run(checkpoint.folder) or {},
        )
    elif name == "bert_model.ckpt":
        check_links(checkpoint.folder, [EXPORT_FILE])
        record = read_settings(
            path := posixpath.join(checkpoint.folder, EXPORT_FILE), optional=True
        )
    else:
        return None
    with expecting(f"{path} is damaged", "Copy it again, or use the run's model/ folder."):
        head = record.get("head")
        return Head(**{**head, "labels": tuple(head["labels"])}) if head else None


def _check_settings(head: Head, source: str) -> None:
    """They may have been edited, or come from a stranger."""
    for name, example in _SETTINGS.items():
        if name in head.settings and not _is_like(head.settings[name], example, name):
            raise UserError(
                f"{source}: its setting {name} is {quoted(head.settings[name])}, but should be "
                f"like {example}. Correct it, or copy the model again."
            )


def _is_like(value: Any, example: Any, name: str) -> bool:
    if isinstance(example, dict):
        has_keys = isinstance(value, dict) and value.keys() >= example.keys()
        is_like = has_keys and all(_is_like(value[key], example[key], key) for key in example)
        return is_like or (value is None and name == "held_out")
    if isinstance(example, list):
        return isinstance(value, list) and all(_is_like(each, example[0], name) for each in value)
    if isinstance(example, str):
        return isinstance(value, str)
    return isinstance(value, int | type(example)) and (value > 0 or value == example == 0)


def _step(checkpoint: Checkpoint) -> int:
    folder = run_folder_of(checkpoint.folder)
    progress = newest_progress(folder) if folder != checkpoint.folder else None
    return progress.model_step if progress else 0
