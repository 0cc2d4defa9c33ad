"""The teacher of a run: its model, the texts that it labels, and its outputs for them."""

import dataclasses
import hashlib
import logging
import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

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
from bert.tasks.seen_texts import seen_by

logger = logging.getLogger(__name__)

MOST_OUTPUTS = 500_000_000  # numbers, which are all held in memory
_MOST_HELD_OUT = 1000


class Teacher:
    """`model` is its predictor. `held_out` are unlabelled texts that the student never sees."""

    def __init__(self, job: Job, options: StudentOptions, kind: str, settings: Any) -> None:
        self.job, self.options, self.settings = job, options, settings
        self.public_class = tasks.BY_KIND[kind].load()
        self.model: Any = self._load(options.precision)
        self.held_out: list[Input] = []
        checkpoint = self.model.start.checkpoint
        self.fingerprint = hashlib.sha256(str(fingerprint(checkpoint)).encode()).hexdigest()[:16]
        if options.do_train:
            if storage.among(run_folder_of(checkpoint.folder), [job.run.folder]):
                raise UserError("--teacher is in --output_dir. Give the student another folder.")
            job.seen_by_teacher = seen_by(checkpoint)
        elif job.trained_head and job.trained_head.settings.teacher != self.fingerprint:
            self._check_labels(job.trained_head.labels)

    @classmethod
    def of(cls, job: Job, options: StudentOptions, kind: str, **settings: Any) -> Self | None:
        """If the command has a use for one. `settings` are for its predictor."""
        is_needed = options.teacher and (options.do_train or options.do_eval)
        return cls(job, options, kind, settings) if is_needed else None

    def read_unlabelled(self) -> list[InputRow]:
        """As `bert predict` would. Beside a labelled table, the column flags are only hints."""
        options, flags = self.options, ColumnOptions.taken_from(self.options)
        if not options.unlabeled_file:
            return []
        if any(vars(options)[name] for name in ("train_file", "eval_file", "data_dir")):
            if flags.text_column and not options.train_file:
                names = flags.text_column, flags.text_pair_column
                self.model.columns = [name.split(",") if name else [] for name in names]
            flags = ColumnOptions(encoding=options.encoding)
        return list(Reader(options.unlabeled_file, self.model, flags, None, self.model.finds_pairs))

    def choose(
        self, inputs: Sequence[Input], texts: Iterable[str], taken: Iterable[str], holds_out: bool
    ) -> list[int]:
        """The indices of the unlabelled inputs to train on: not those whose text is `taken`.

        With no labelled rows to compare the two models on, it `holds_out` some of these.
        """
        if not (source := self.options.unlabeled_file):
            return []
        known, rows = {"", *map(folded, taken)}, []
        for row, text in enumerate(map(folded, texts)):
            if text not in known:
                known.add(text)
                rows.append(row)
        if not rows:
            beside = " that is not in the other data already" * any(map("".join, inputs))
            raise UserError(f"{source} has no text{beside}.")
        others = len(inputs) - len(rows)
        left_out = f" Left out as empty, repeated or in the other data: {others:,}." * bool(others)
        logger.info(f"{source}: {counted(len(rows), 'text')}.{left_out}")
        share = vars(self.options)["eval_share"]
        count = min(len(rows) // 10, _MOST_HELD_OUT) if share is None else int(share * len(rows))
        if not (holds_out and count) or self.options.do_eval is False:
            return rows
        held = set(random.Random(self.options.random_seed).sample(rows, count))
        self.held_out = [inputs[row] for row in sorted(held)]
        logger.info(f"Holding out {counted(count, 'text')}, to compare the two models on.")
        return [row for row in rows if row not in held]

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
        return self._load(precision)

    def _load(self, precision: str) -> Any:
        return self.public_class.load(self.options.teacher, precision=precision, **self.settings)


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
