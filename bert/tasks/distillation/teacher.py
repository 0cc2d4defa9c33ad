"""The teacher of a run: its model, the texts that it labels, and its outputs for them."""

import dataclasses
import hashlib
import logging
import math
import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import safetensors.numpy

from bert import tasks
from bert.batch import Examples
from bert.checkpoints.layout import RUN_FILE
from bert.checkpoints.origin import fingerprint
from bert.checkpoints.progress import run_folder_of
from bert.checkpoints.tensors import blaming
from bert.errors import UserError, counted, listed
from bert.files import storage
from bert.inference.inputs import Input
from bert.inference.reader import InputRow, Reader
from bert.runtime.engine import mixed_precision
from bert.tables.columns import ColumnOptions
from bert.tables.holding_out import folded
from bert.tasks.distillation.options import TEACHER_FILE, StudentOptions
from bert.tasks.job import Job

logger = logging.getLogger(__name__)

MOST_OUTPUTS = 500_000_000  # numbers, which are all held in memory
_MOST_HELD_OUT = 1000


class Teacher:
    """`model` is its predictor. `held_out` are unlabelled texts that the student never sees."""

    def __init__(self, job: Job, options: StudentOptions, kind: str) -> None:
        self.job, self.options = job, options
        self.public_class = tasks.BY_KIND[kind].load()
        self.model: Any = self.public_class.load(options.teacher, precision=options.precision)
        checkpoint = self.model.start.checkpoint
        if options.do_train and storage.among(run_folder_of(checkpoint.folder), [job.run.folder]):
            raise UserError("--teacher is in --output_dir. Give the student a folder of its own.")
        if trained := job.trained_head:
            self._check_labels(trained.labels)
        self.fingerprint = hashlib.sha256(str(fingerprint(checkpoint)).encode()).hexdigest()[:16]
        self.held_out: list[Input] = []

    @classmethod
    def of(cls, job: Job, options: StudentOptions, kind: str) -> "Teacher | None":
        return cls(job, options, kind) if options.teacher else None

    def unlabelled(
        self,
        columns: ColumnOptions,
        as_text: Callable[[Input], str],
        taken: Iterable[str],
        holds_out: bool,
    ) -> list[InputRow]:
        """The rows of --unlabeled_file, apart from those whose text is `taken` by another split.

        With no labelled rows to compare the two models on, it `holds_out` some of these.
        """
        if not (source := self.options.unlabeled_file):
            return []
        known, rows, total = {"", *map(folded, taken)}, [], 0
        for row in Reader(source, self.model, columns, None, self.model.finds_pairs):
            total += 1
            if (text := folded(as_text(row.input))) not in known:
                known.add(text)
                rows.append(row)
        left_out = f" Left out as empty, repeated or in the other data: {total - len(rows):,}."
        logger.info(f"{source}: {counted(len(rows), 'text')}.{left_out * (len(rows) < total)}")
        if not rows:
            raise UserError(f"{source} has no text that is not in the other data already.")
        share = vars(self.options)["eval_share"]
        count = min(len(rows) // 10, _MOST_HELD_OUT) if share is None else int(share * len(rows))
        if holds_out and count and self.options.do_eval is not False:
            held = set(random.Random(self.options.random_seed).sample(range(len(rows)), count))
            self.held_out = [rows[index].input for index in sorted(held)]
            rows = [row for index, row in enumerate(rows) if index not in held]
            logger.info(f"Holding out {counted(count, 'text')}, to compare the two models on.")
        return rows

    def outputs(self, shape: tuple[int, ...], compute: Callable[[Any], np.ndarray]) -> np.ndarray:
        """`compute(predictor)`, which a run does once and keeps. Call it after the run begins."""
        run = self.job.run
        if not run.is_chief:
            return run.workers.chiefs_array(np.zeros(shape, np.float32))
        key, path, outputs = storage.digest(run.path(RUN_FILE)), run.path(TEACHER_FILE), None
        if storage.exists(path):
            with blaming(path):
                outputs = safetensors.numpy.load(storage.read_bytes(path)).get(key)
        if outputs is None:
            logger.info("Running the teacher, once for all epochs.")
            outputs = np.ascontiguousarray(compute(self._in_mixed_precision()), np.float32)
            if not np.isfinite(outputs).all():
                raise UserError("--teacher gives outputs that are not finite. Train it again.")
            run.write(TEACHER_FILE, safetensors.numpy.save({key: outputs}))
        return run.workers.chiefs_array(outputs)

    def _check_labels(self, students: tuple[str, ...]) -> None:
        if students != (own := self.model.task.head.labels):
            raise UserError(
                f"--teacher has the labels {listed(own)}, but the model has {listed(students)}. "
                "Give the teacher that it learnt from."
            )

    def _in_mixed_precision(self) -> Any:
        """As the student's steps are. `model` stays as users would run it, for the comparison."""
        precision = mixed_precision(self.job.hardware.device)
        if self.options.precision != "auto" or precision == "float32":
            return self.model
        return self.public_class.load(self.options.teacher, precision=precision)


def check_size(*shape: int) -> None:
    if math.prod(shape) > MOST_OUTPUTS:
        raise UserError(
            f"The teacher would give {math.prod(shape):,} numbers, and a run keeps at most "
            f"{MOST_OUTPUTS:,}. Give fewer texts."
        )


def unknown_outputs(*shape: int) -> np.ndarray:
    """Labels for the teacher to fill in. Those that the data knows may be written over them."""
    check_size(*shape)
    return np.full(shape, np.nan, np.float32)


def with_labels(examples: Examples, labels: np.ndarray) -> Examples:
    """The examples share the array, and so see what `blend` writes to it."""
    ((name, target),) = examples.targets.items()
    target = target._replace(labels=target.labels.with_values(labels))
    return dataclasses.replace(examples, targets={name: target})


def blend(labels: np.ndarray, outputs: np.ndarray) -> None:
    """Each label becomes the teacher's output, or its mean with the true label."""
    np.copyto(labels, outputs, where=np.isnan(labels))
    labels += outputs
    labels /= 2
