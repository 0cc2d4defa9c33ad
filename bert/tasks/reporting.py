"""`report.html` for a command: what its job adds, and what the model's run has recorded.

`report.json` keeps what only the training command knew, for the report of a later evaluation. It
goes through `json`, since orjson refuses a path whose bytes are not UTF-8.
"""

import dataclasses
import datetime
import importlib.metadata
import json
import logging
import platform
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert.checkpoints.layout import RUN_FILE
from bert.checkpoints.progress import read_record, run_folder_of
from bert.files import storage
from bert.files.json_files import MAX_SETTINGS_BYTES
from bert.report.blocks import Cards, Cell, Estimate, Listing, Panel
from bert.report.charts import curves, read_series, spelt
from bert.report.inputs import Facts
from bert.report.page import render
from bert.runtime.engine import resolve_precision
from bert.tasks.intervals import ENDS, Interval
from bert.tasks.job import Job
from bert.training.run.history import read_history

logger = logging.getLogger(__name__)

PAGE, RECORD = "report.html", "report.json"
_PACKAGES = "bert-toolkit", "tensorflow", "keras", "tokenizers", "numpy"
_NOT_RECIPE = (
    "format_version",
    "data",
    "corpus",
    "config",
    "head",
    "copied_files",
    "init_fingerprint",
)


@dataclasses.dataclass(frozen=True)
class Report:
    job: Job
    task: str
    inputs: Sequence[Facts]
    metrics: Mapping[str, float] = dataclasses.field(default_factory=dict)
    findings: Sequence[Panel] = ()

    def write(self, is_stopped: bool = False) -> None:
        """A command that only predicts leaves an earlier report as it is."""
        job, path = self.job, self.job.run.path(PAGE)
        if job.run.is_chief and (job.options.do_train or self.metrics or not storage.exists(path)):
            command = _command(job) | {"inputs": list(self.inputs)}
            if job.options.do_train:
                job.run.write(RECORD, json.dumps(command, indent=2).encode())
            job.run.write(PAGE, self._page(command, is_stopped))
            logger.info(f"Wrote a report to {path}.")

    def _page(self, command: dict[str, Any], is_stopped: bool) -> bytes:
        job = self.job
        run, record, series = _recorded(job)
        commands = {"training": record} if record else {}
        if not job.options.do_train:
            commands["evaluation" if self.metrics else "prediction"] = command
        inputs = [facts for each in commands.values() for facts in each["inputs"]]
        recipe = {name: value for name, value in run.items() if name not in _NOT_RECIPE}
        recorded = run["head"]["settings"] if run else {}
        task = job.trained_head.stored().settings if job.trained_head else recorded
        settings = {
            **{f"Flags of {name}": each["flags"] for name, each in commands.items()},
            "Recipe": recipe,
            "Task": task,
            "Model": job.start.config.to_dict(),
            **{f"Versions in {name}": each["versions"] for name, each in commands.items()},
        }
        state = f"the model of step {job.step:,}" if job.step else job.options.init_checkpoint
        if is_stopped:
            state = "interrupted; the same command resumes it"
        sections: dict[str, Sequence[Panel]] = {
            "Results": self.findings,
            "Training": curves(series, None if is_stopped else job.step),
            "Text": [Cards("Cut and unknown", {i["Input"]: i for i in inputs}.values())],
            "Settings": [Listing(title, _rows(values)) for title, values in settings.items()],
        }
        title = posixpath.basename(job.run.folder.rstrip("/")).strip(".") or self.task
        subtitle = " · ".join(filter(None, (self.task, state)))
        return render(title, subtitle, _scores(self.metrics, series), sections)


def _recorded(job: Job) -> tuple[dict[str, Any], dict[str, Any], dict[str, np.ndarray]]:
    """The settings, command and curves of the run that made the model, wherever its folder is."""
    folder = job.run.folder
    if not job.options.do_train and job.start.checkpoint:
        folder = run_folder_of(job.start.checkpoint.folder)
    if not (settings := read_record(posixpath.join(folder, RUN_FILE))):
        return {}, {}, {}
    path = posixpath.join(folder, RECORD)
    record = (
        json.loads(storage.read_bytes(path, MAX_SETTINGS_BYTES)) if storage.exists(path) else {}
    )
    return settings, record, read_series(read_history(folder))


def _command(job: Job) -> dict[str, Any]:
    options = job.options
    flags = {f"--{n}": _text(value) for n, value in options.given().items() if n != "output_dir"}
    versions = {
        "devices": f"{job.replicas.count} × {job.hardware.device}",
        "precision": resolve_precision(job.hardware.device, options.precision, options.do_train),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{name: _version(name) for name in _PACKAGES},
    }
    return {"flags": flags, "versions": versions}


def _version(package: str) -> str:
    """A checkout runs without being installed, and TensorFlow has builds by other names."""
    return next((each.version for each in importlib.metadata.distributions(name=package)), "?")


def score_cells(metrics: Mapping[str, float]) -> dict[str, Cell]:
    scores: dict[str, Cell] = {}
    caveat = " on training rows" * (metrics.get("eval_new_rows") == 0)
    for name, value in metrics.items():
        if ends := [metrics[name + end] for end in ENDS if name + end in metrics]:
            scores[spelt(name)] = Estimate(value, str(Interval(*ends)))
        elif not name.endswith(ENDS):
            scores[spelt(name) + caveat * isinstance(value, float)] = value
    return scores


def _scores(metrics: Mapping[str, float], series: Mapping[str, np.ndarray]) -> dict[str, Cell]:
    scores = score_cells(metrics)
    if {"elapsed_seconds", "examples_per_second"} <= series.keys():
        seconds = round(series["elapsed_seconds"][-1, 1])
        scores["training time"] = str(datetime.timedelta(seconds=seconds))
        scores["examples/s"] = np.median(series["examples_per_second"][:, 1])
    return scores


def _rows(values: Mapping[str, Any], prefix: str = "") -> list[dict[str, Cell]]:
    rows: list[dict[str, Cell]] = []
    for name, value in values.items():
        if isinstance(value, dict):
            rows += _rows(value, f"{prefix}{name}.")
        elif value not in (None, []):
            rows.append({"Name": prefix + name, "Value": _text(value)})
    return rows


def _text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
