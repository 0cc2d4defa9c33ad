"""What a reader must know to trust a score, in the same words for every task."""

import logging
import posixpath
from collections.abc import Mapping, Sequence

import numpy as np

from bert.checkpoints.layout import RUN_FILE
from bert.checkpoints.progress import read_record, run_folder_of
from bert.report.blocks import Estimate, Listing
from bert.report.charts import spelt
from bert.tasks.intervals import ENDS, Interval, figure
from bert.tasks.job import Job

logger = logging.getLogger(__name__)


def overlap_notes(path: str, lines: Sequence[int], is_seen: np.ndarray | None) -> list[str]:
    """`is_seen` says which rows also occur in training, if that is known."""
    if is_seen is None:
        return ["These rows were not checked against the training rows."]
    if is_seen.all():
        return [
            f"Every row of {path} also occurs in training, so these scores don't show how the "
            "model does on new text. Evaluate on rows that it did not train on."
        ]
    return [
        f"Left out for also occurring in training: {is_seen.sum():,} of the {len(is_seen):,} rows, "
        f"the first on line {lines[first]}."
        for first in np.flatnonzero(is_seen)[:1]
    ]


def choice_notes(job: Job, fingerprint: str) -> list[str]:
    """Whether the run that made the model chose it by the data with this fingerprint."""
    folder, checkpoint = job.run.folder, job.start.checkpoint
    if checkpoint and not job.options.do_train:
        folder = run_folder_of(checkpoint.folder)
    run = read_record(posixpath.join(folder, RUN_FILE)) or {}
    chose = fingerprint in run.get("data", ())[1:] and run["eval_steps"] < run["num_train_steps"]
    return ["The same rows chose the model, so new rows may score a little lower."] * chose


def headline(
    title: str,
    metrics: Mapping[str, float],
    goal: str,
    notes: list[str],
    is_misleading: bool = False,
) -> Listing:
    """Logs the main score with its interval and the notes, and gives them for the report."""
    interval = str(Interval(*(metrics[goal + end] for end in ENDS)))
    score = f"{spelt(goal)} {figure(metrics[goal])} (95% interval: {interval})"
    log = logger.warning if is_misleading else logger.info
    log("\n  ".join([f"{title}: {score}", *notes]))
    return Listing(title, [{spelt(goal): Estimate(metrics[goal], interval)}], notes)
