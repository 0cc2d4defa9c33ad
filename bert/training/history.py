"""A run's numbers as they come: `metrics.jsonl`, TensorBoard events and `eval_results.txt`."""

import logging
import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
import tensorflow as tf

from bert.files import storage
from bert.files.json_files import read_json_lines

logger = logging.getLogger(__name__)


class History:
    """Lines past the step that a run resumes at are dropped, so each step is there once."""

    def __init__(self, folder: str, step: int) -> None:
        self.folder, self.path = folder, posixpath.join(folder, "metrics.jsonl")
        earlier = read_json_lines(self.path) if step and storage.exists(self.path) else ()
        self._lines = bytearray().join(_line(line) for _, line in earlier if line["step"] <= step)
        self._writers: dict[str, Any] = {}

    def add(self, step: int, values: Mapping[str, float], evaluation: bool = False) -> None:
        self._lines += _line({"step": step, **values})
        storage.write_bytes(self.path, bytes(self._lines))  # object stores can't append
        folder = posixpath.join(self.folder, "eval") if evaluation else self.folder
        if folder not in self._writers:
            self._writers[folder] = tf.summary.create_file_writer(folder)
        _write_events(self._writers[folder], step, values)


def write_results(folder: str, step: int, metrics: Mapping[str, float]) -> None:
    values = {"global_step": step, **metrics}
    lines = [
        f"{name} = {value if isinstance(value, int) else np.float32(value)!s}"
        for name, value in sorted(values.items())
    ]
    text = "".join(f"{line}\n" for line in lines)
    storage.write_bytes(posixpath.join(folder, "eval_results.txt"), text.encode())
    _write_events(tf.summary.create_file_writer(posixpath.join(folder, "eval")), step, metrics)
    logger.info("\n  ".join(["***** Eval results *****", *lines]))


def _line(values: Mapping[str, Any]) -> bytes:
    return orjson.dumps(values, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def _write_events(writer: Any, step: int, values: Mapping[str, float]) -> None:
    """As raw summaries, since `tf.summary.scalar` needs TensorBoard to be installed."""
    scalars = [{"tag": name, "simple_value": value} for name, value in values.items()]
    summary = tf.compat.v1.Summary(value=scalars).SerializeToString()
    with writer.as_default():
        tf.summary.experimental.write_raw_pb(summary, step)
    writer.flush()
