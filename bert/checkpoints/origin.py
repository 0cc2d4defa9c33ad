"""Reads the labels, task settings and step from the run.json or export.json beside a checkpoint."""

import dataclasses
import posixpath

import msgspec

from bert.checkpoints import weights
from bert.checkpoints.declarations import Declared, is_pooled, read_declared
from bert.checkpoints.folders import check_links
from bert.checkpoints.head import Head
from bert.checkpoints.layout import EXPORT_FILE, RUN_FILE
from bert.checkpoints.loading import Checkpoint
from bert.checkpoints.progress import newest_progress, read_run, run_folder_of
from bert.files import storage
from bert.files.json_files import expecting, read_settings


def with_origin(checkpoint: Checkpoint) -> Checkpoint:
    """Google's layout gains its labels and settings, and a run's `model/` its step."""
    head = checkpoint.head and (_recorded_head(checkpoint) or checkpoint.head)
    return dataclasses.replace(checkpoint, head=head, step=checkpoint.step or _step(checkpoint))


def declared_by_run(checkpoint: Checkpoint) -> Declared | None:
    """For a checkpoint of an embedder's run, which has no modules.json."""
    head = _recorded_head(checkpoint)
    with expecting(f"The {RUN_FILE} beside {checkpoint.source} is damaged", "Use its model/."):
        return msgspec.convert(head and head.settings.get("declared"), Declared | None)


def fingerprint(checkpoint: Checkpoint | None) -> str | None:
    """Of the weights, wherever they lie. A TensorFlow index holds a checksum of each tensor."""
    if checkpoint is None:
        return None
    if storage.exists(index := f"{checkpoint.source}.index"):
        return storage.digest(index)
    folders = [checkpoint.folder]
    if is_pooled(checkpoint.head) and (head := read_declared(checkpoint.folder).classifier):
        folders.append(posixpath.join(checkpoint.folder, head.folder))  # probes differ only here
    paths = (posixpath.join(each, name) for each in folders for name in weights.weight_files(each))
    return " ".join(map(storage.digest, paths))


def _recorded_head(checkpoint: Checkpoint) -> Head | None:
    name = posixpath.basename(checkpoint.source)
    if name.startswith(("model.ckpt-", "best.ckpt-")):
        check_links(checkpoint.folder, [RUN_FILE])
        path = posixpath.join(checkpoint.folder, RUN_FILE)
        record = read_run(checkpoint.folder) or {}
    elif name == "bert_model.ckpt":
        check_links(checkpoint.folder, [EXPORT_FILE])
        path = posixpath.join(checkpoint.folder, EXPORT_FILE)
        record = read_settings(path, optional=True)
    else:
        return None
    with expecting(f"{path} is damaged", "Copy it again, or use the run's model/ folder."):
        head = record.get("head")
        return (
            Head(**{**head, "labels": tuple(head["labels"]), "settings": dict(head["settings"])})
            if head
            else None
        )


def _step(checkpoint: Checkpoint) -> int:
    folder = run_folder_of(checkpoint.folder)
    progress = newest_progress(folder) if folder != checkpoint.folder else None
    return progress.model_step if progress else 0
