"""What a task's plan works with: the model that the flags lead to, the hardware and the run."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert.batch import LONG_ROW
from bert.checkpoints.head import Head
from bert.checkpoints.origin import fingerprint
from bert.checkpoints.start import Start, find_start
from bert.errors import UserError
from bert.files import storage
from bert.runtime.devices import Hardware
from bert.runtime.engine import choose_engine
from bert.runtime.forward import Forward
from bert.runtime.task import SomeTask, Task, build_task
from bert.tasks.options import TrainingOptions
from bert.text.fitting import covering_length
from bert.training.run.folder import Run

logger = logging.getLogger(__name__)


class Job:
    """Without --do_train, `trained_head` is the head that the model has for this task."""

    def __init__(
        self,
        task_class: type[Task],
        options: TrainingOptions,
        start: Start,
        run: Run,
        hardware: Hardware,
    ) -> None:
        self.options, self.start, self.run, self.hardware = options, start, run, hardware
        self.replicas = hardware.replicas
        head = start.named_head(task_class.kind)
        self.trained_head: Head[Any] | None = None
        if head and not options.do_train:
            self.trained_head = head.typed(task_class.settings_class)
        self.step = start.checkpoint.step if start.checkpoint else 0
        self.seen_by_teacher: np.ndarray | None = None  # see `seen_texts`
        self._forwards: dict[tuple[Task, int | None], Forward] = {}

    def reuse(self, task: Task, forward: Forward) -> None:
        """Offers a predictor's task, which is loaded and traced already."""
        self._forwards[task, None] = forward

    def max_length(self, default: int) -> int:
        """The flag, else the length that the model was fine-tuned with, else `default`."""
        trained = self.trained_head.settings.max_seq_length if self.trained_head else 0
        return self.start.max_length(
            self.options.max_seq_length, trained or min(default, self.start.config.max_length)
        )

    def suited_length(self, lengths: Mapping[str, np.ndarray]) -> int:
        """`max_length` for users' data, from the length of each row of each split."""
        if "train" in lengths:
            return self.max_length(covering_length(lengths["train"]))
        # Cut nothing, so that no row's answer depends on the other rows.
        return self.max_length(
            max((covering_length(each, share=1) for each in lengths.values()), default=0)
        )

    def with_full_length(self, length: int) -> dict[str, int]:
        """Settings by which a length that only suits the training rows cuts no other text."""
        stored = self.run.resumed()
        if stored and "train_seq_length" not in stored["head"]["settings"]:
            return {}  # a run goes on as it began
        limit = LONG_ROW if self.replicas.one_program else self.start.config.max_length
        head = self.start.checkpoint and self.start.checkpoint.head
        if not (head and head.settings.get("max_seq_length")):  # else it only suited another task
            limit = min(limit, self.start.declared_length or limit)
        return {"max_seq_length": max(self.max_length(limit), length), "train_seq_length": length}

    def has_new(self, head: Head[Any]) -> bool:
        """A checkpoint's head is trained further only if it is known to be for the same labels."""
        old = self.start.head(head.kind)
        return self.options.do_train and not (old and _meaning(old) == _meaning(head.stored()))

    def first_release_run(self) -> dict[str, Any]:
        """The settings of a run that release 0.1.0 began, and that goes on with those defaults."""
        stored = self.run.resumed() or {}
        return {} if "int8" in stored else stored

    def build(self, task_class: type[SomeTask], head: Head[Any]) -> SomeTask:
        return self.build_from(self.start, task_class, head, self.has_new(head))

    def build_from(
        self, start: Start, task_class: type[SomeTask], head: Head[Any], is_new: bool
    ) -> SomeTask:
        """For a task that has adapted the start, and knows whether its head `is_new`."""
        for loaded, _ in self._forwards:
            if type(loaded) is task_class:
                return loaded
        if is_new and start.head(head.kind):
            logger.info(
                "The checkpoint's head is not known to be for these labels: it starts anew."
            )
        if not start.checkpoint and not task_class.usually_starts_anew:
            logger.warning("There is no --init_checkpoint: this trains from random weights.")
        if self.replicas.one_program and head.settings.max_seq_length > LONG_ROW:
            raise UserError(f"--use_tpu takes a --max_seq_length of at most {LONG_ROW}.")
        self.replicas.workers.prepared()
        with self.replicas.strategy.scope():
            return build_task(task_class, head, start, self.options.random_seed, is_new)

    def forward(self, task: Task, batch_size: int | None) -> Forward:
        """The same one each time, so that evaluation and prediction trace the model only once."""
        if (task, batch_size) not in self._forwards:
            self._forwards[task, batch_size] = self._new_forward(task, batch_size)
        return self._forwards[task, batch_size]

    def _new_forward(self, task: Task, batch_size: int | None) -> Forward:
        length = task.head.settings.max_seq_length
        engine = choose_engine(
            self.hardware.device, self.hardware.precision, length, training=False
        )
        engine = dataclasses.replace(engine, whole_step=engine.whole_step and task.compiles)
        needs_host = self.replicas.one_program and not task.compiles
        return Forward(task, engine, batch_size, None if needs_host else self.replicas)


def _meaning(head: Head[dict[str, Any]]) -> tuple[Any, ...]:
    return head.labels, head.problem_type, head.settings.get("pooling") or "pooler"


def find_trained(options: TrainingOptions, network: type[Task], run: Run) -> Start:
    """As in the original, --output_dir comes before the model that its run started from."""
    named, folder, kind = options.init_checkpoint, run.folder, network.kind
    sources = [named] if named else []
    if run.has_model():
        is_part = named and storage.is_inside(named, folder)
        sources.insert(1 if is_part else 0, folder)
    for source in sources:
        own = dataclasses.replace(options, init_checkpoint=source)
        if source == folder and run.settings():  # it has its own config
            own = dataclasses.replace(own, bert_config_file=None)
            if named and named != folder:
                _check_began_with(options, run)
        if (start := find_start(own)).head(kind) or not network.needs_head:
            return start
    if not network.needs_head:
        raise UserError(f"There is no model in {folder}. Give one as --init_checkpoint.")
    raise UserError(
        f"There is no trained {kind} head in {' or '.join(sources) or folder}, so the "
        "answers would be random. Add --do_train, or give a trained model as --init_checkpoint."
    )


def _check_began_with(options: TrainingOptions, run: Run) -> None:
    named, own = options.init_checkpoint, None
    with contextlib.suppress(UserError):  # a starting model may be gone once it has served
        own = fingerprint(find_start(options).checkpoint)
    if other := run.other_start(named, own):
        raise UserError(
            f"{run.folder} holds a model of its own, which started from {other}. To use it, leave "
            f"out --init_checkpoint. To use {named}, choose another --output_dir."
        )
