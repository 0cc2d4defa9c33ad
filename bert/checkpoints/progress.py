"""The JSON beside a run's tensors. Each record states its format, and a newer one is refused."""

import contextlib
import dataclasses
import posixpath
import re
import zlib
from typing import Any

import orjson

from bert.checkpoints.layout import MODEL_FOLDER, RUN_FILE
from bert.checkpoints.tensors import DamagedCheckpointError
from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import MAX_SETTINGS_BYTES

FORMAT_VERSION = 2  # 1 kept no list of its files, and knew its starting model by its path alone


@dataclasses.dataclass
class Progress:
    """What a checkpoint needs beside its tensors."""

    step: int = 0
    finished: bool = False
    elapsed_seconds: float = 0.0
    loss_scale: float | None = None
    best_score: float | None = None
    best_step: int | None = None
    evaluations_since_best: int = 0
    owes_evaluation: bool = False  # of this step, which a signal cut short
    is_averaged: bool | None = None  # whether the model is the mean of checkpoints, once decided
    keeps_start: bool = False  # training did not beat the weights that it started from

    @property
    def model_step(self) -> int:
        if self.keeps_start:
            return 0
        return self.step if self.is_averaged else self.best_step or self.step


def progress_json(progress: Progress) -> bytes:
    record = {"format_version": FORMAT_VERSION, "progress": progress, "crc32": _crc(progress)}
    return orjson.dumps(record)


def read_progress(prefix: str) -> Progress:
    path = f"{prefix}.json"
    record = read_record(path) or {}
    if "progress" not in record or record.get("crc32") != _crc(record["progress"]):
        raise DamagedCheckpointError(f"{path} is damaged or missing.")
    return Progress(**record["progress"])


def complete_checkpoints(folder: str) -> dict[int, str]:
    """Step -> prefix, oldest first, of those whose JSON, which is written last, is there."""
    matches = (re.fullmatch(r"(model\.ckpt-(\d+))\.json", n) for n in storage.list_dir(folder))
    return dict(sorted((int(m[2]), posixpath.join(folder, m[1])) for m in matches if m))


def read_record(path: str) -> dict[str, Any] | None:
    """None if there is no such file, or if it is not one of our records."""
    try:
        data = storage.read_bytes(path, MAX_SETTINGS_BYTES) if storage.exists(path) else b""
        record = orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer bert-toolkit. Upgrade to read it.")
    return record


def _crc(value: Any) -> int:
    return zlib.crc32(orjson.dumps(value))


def read_run(folder: str) -> dict[str, Any] | None:
    path = posixpath.join(folder, RUN_FILE)
    if (record := read_record(path)) is None and storage.exists(path):
        raise UserError(f"{path} is not the record of a run. Move it out of that folder.")
    return record


def check_finished(source: str) -> None:
    """A stopped run's folder holds a half-trained model, which must be asked for by name."""
    folder = run_folder_of(source)
    if not (progress := newest_progress(folder)) or progress.finished:
        return
    if source != folder and (read_run(folder) or {}).get("format_version") == 1:
        return  # a model folder that release 0.1.0 stored keeps opening
    prefix = posixpath.join(folder, f"model.ckpt-{progress.step}")
    best = posixpath.join(folder, f"best.ckpt-{progress.best_step}")
    raise UserError(
        f"The run in {folder} has not finished: it is at step {progress.step}. Repeat its command "
        f"to finish it, or use it as it is with --init_checkpoint={prefix}"
        + (f", or {best} for its best step so far." if progress.best_step else ".")
    )


def run_folder_of(folder: str) -> str:
    """Where the run's files are, if a run made the model in this folder."""
    parent, name = posixpath.split(folder.rstrip("/"))
    is_part = name == MODEL_FOLDER and not storage.exists(posixpath.join(folder, RUN_FILE))
    return (parent or ".") if is_part else folder


def newest_progress(folder: str) -> Progress | None:
    for prefix in list(complete_checkpoints(folder).values())[-1:]:
        with contextlib.suppress(DamagedCheckpointError):
            return read_progress(prefix)
    return None
