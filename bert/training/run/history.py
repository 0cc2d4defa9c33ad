"""A run's numbers as they come: `metrics.jsonl`, TensorBoard events and `eval_results.txt`."""

import collections
import logging
import operator
import posixpath
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson
import tensorflow as tf

from bert.checkpoints.progress import Progress
from bert.corpus.records import frame
from bert.files import storage, writing
from bert.files.json_files import json_line
from bert.files.output_folder import OutputFolder

logger = logging.getLogger(__name__)

_FILE = "metrics.jsonl"
_SECONDS_BETWEEN_UPLOADS = 60  # each is of the whole file


class History:
    """Lines past the step that a run resumes at are dropped, so each step is there once."""

    def __init__(self, run: OutputFolder, progress: Progress) -> None:
        self.run = run
        if storage.exists(run.path(_FILE)):
            kept = (line for line in read_history(run.folder) if _is_done(line, progress))
            run.write(_FILE, b"".join(map(json_line, kept)))
        self._events, self._first_step = _events_name(), progress.step + 1
        self._unwritten: dict[str, bytes] = collections.defaultdict(bytes)
        self._written_at = time.monotonic()

    def add(self, step: int, values: Mapping[str, float], evaluation: bool = False) -> None:
        self._unwritten[_FILE] += json_line({"step": step, **values})
        events = posixpath.join("eval" if evaluation else "", self._events)
        if events not in self._unwritten:  # TensorBoard drops what it has from this step on
            start = _event(step=self._first_step, session_log={"status": "START"})
            self._unwritten[events] = _event(file_version="brain.Event:2") + start
        self._unwritten[events] += _scalars(step, values)
        is_due = time.monotonic() - self._written_at > _SECONDS_BETWEEN_UPLOADS
        if is_due or not storage.is_remote(self.run.folder):
            self.flush()

    def flush(self) -> None:
        for name, data in self._unwritten.items():
            if data:
                self.run.append(name, data)
                self._unwritten[name] = b""
        self._written_at = time.monotonic()


def write_results(run: OutputFolder, step: int, metrics: Mapping[str, float]) -> None:
    values = {"global_step": step, **metrics}
    lines = [
        f"{name} = {value if isinstance(value, int) else np.float32(value)!s}"
        for name, value in sorted(values.items())
    ]
    text = "\n".join([*lines, ""]).encode()
    if not writing.holds(run.path("eval_results.txt"), text):  # a rerun adds no point
        events = _event(file_version="brain.Event:2") + _scalars(step, metrics)
        run.write(f"eval/{_events_name()}", events)
        run.write("eval_results.txt", text)
    logger.info("\n  ".join(["***** Eval results *****", *lines]))


def read_history(folder: str) -> Iterator[dict[str, Any]]:
    """The lines of `metrics.jsonl` that are whole. A kill may have cut the last one short."""
    path = posixpath.join(folder, _FILE)
    for line in storage.read_bytes(path).splitlines() if storage.exists(path) else ():
        try:
            values = orjson.loads(line)
            operator.index(values["step"])
        except (ValueError, LookupError, TypeError):
            logger.warning(f"{path}: dropping a line that was cut short or damaged.")
        else:
            yield values


def _is_done(line: Mapping[str, Any], progress: Progress) -> bool:
    is_owed = progress.owes_evaluation and "learning_rate" not in line
    return line["step"] <= progress.step - is_owed


def _events_name() -> str:
    return f"events.out.tfevents.{time.time():.6f}"


def _scalars(step: int, values: Mapping[str, float]) -> bytes:
    scalars = [{"tag": name, "simple_value": value} for name, value in values.items()]
    return _event(step=step, summary={"value": scalars})


def _event(**fields: Any) -> bytes:
    """`tf.summary` would write past `storage`, on every worker, and call a full disk no memory."""
    return frame(tf.compat.v1.Event(wall_time=time.time(), **fields).SerializeToString())
