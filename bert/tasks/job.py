"""What every training command does around its task: find the model, train it, and run it."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterable, Mapping

import numpy as np

from bert.batch import LONG_ROW
from bert.checkpoints import google
from bert.checkpoints.head import Head
from bert.checkpoints.origin import fingerprint
from bert.checkpoints.start import Start, find_start
from bert.commands import process
from bert.errors import UserError
from bert.files import storage
from bert.runtime.devices import find_device, find_replicas
from bert.runtime.engine import LEEWAY, choose_engine, rough_seconds
from bert.runtime.forward import Forward
from bert.runtime.task import SomeTask, Task, build_task
from bert.tasks.options import TrainingOptions
from bert.text.fitting import covering_length
from bert.training.feed import Data, Feed
from bert.training.recipe import Recipe
from bert.training.run.folder import RunFolder
from bert.training.run.saver import Saver
from bert.training.step import Step
from bert.training.trainer import Evaluation, Trainer

logger = logging.getLogger(__name__)


class Job:
    """`kind` is that of the task's `Head`. Without --do_train, the model must have such a head.

    Every worker runs the whole job. The chief goes first, as far as `build`, and so is the one to
    make any cache. After `build`, the others' writes are discarded.
    """

    def __init__(
        self, options: TrainingOptions, kind: str, inputs: Iterable[str | None] = ()
    ) -> None:
        self.options, self.kind = options, kind
        self.device = find_device(options, options.do_train)
        self.replicas = find_replicas(options, self.device)
        self.is_chief = self.replicas.workers.is_chief
        self.replicas.workers.follow()
        self.run = RunFolder(options, filter(None, inputs))
        if options.do_train and self.is_chief:
            process.until_exit.enter_context(self.run.held())
        self.start = find_start(options) if options.do_train else self._trained_model()
        self.trained_head = None if options.do_train else self.start.named_head(kind)
        self.step = self.start.checkpoint.step if self.start.checkpoint else 0
        self._identity: dict[str, str | None] = {}
        self._forwards: dict[tuple[Task, int | None], Forward] = {}
        if options.do_train:
            self._check_start()

    def _check_start(self) -> None:
        run, named, checkpoint = self.run, self.options.init_checkpoint, self.start.checkpoint
        self._identity["init_fingerprint"] = own = fingerprint(checkpoint)
        resumes = run.settings() and run.has_model() and not self.options.overwrite_output_dir
        if resumes and not run.began_with(named, own):
            raise run.holds_another(f"it started from {self._other_start(named)}")
        run.check_copies(self._copies())

    def _other_start(self, named: str | None) -> str:
        first = (self.run.settings() or {}).get("init_checkpoint") or "random weights"
        return f"another model than is now in {named}" if first == named else first

    def _copies(self) -> dict[str, bytes]:
        tokenizer = self.start.optional_tokenizer
        files = tokenizer.files() if tokenizer else {}
        return {google.CONFIG: self.start.config.to_json_string().encode(), **files}

    def _trained_model(self) -> Start:
        """As in the original, --output_dir comes before the model that its run started from."""
        options, named, folder = self.options, self.options.init_checkpoint, self.run.folder
        sources = [named] if named else []
        if self.run.has_model():
            is_part = named and storage.is_inside(named, folder)
            sources.insert(1 if is_part else 0, folder)
        for source in sources:
            own = dataclasses.replace(options, init_checkpoint=source)
            if source == folder and self.run.settings():  # it has its own config
                own = dataclasses.replace(own, bert_config_file=None)
                if named and named != folder:
                    self._check_began_with(named)
            if (start := find_start(own)).head(self.kind):
                return start
        raise UserError(
            f"There is no trained {self.kind} head in {' or '.join(sources) or folder}, so the "
            "answers would be random. Add --do_train, or give a trained model as --init_checkpoint."
        )

    def _check_began_with(self, named: str) -> None:
        own = None
        with contextlib.suppress(UserError):  # a starting model may be gone once it has served
            own = fingerprint(find_start(self.options).checkpoint)
        if not self.run.began_with(named, own):
            raise UserError(
                f"{self.run.folder} holds a model of its own, which started from "
                f"{self._other_start(named)}. To use it, leave out --init_checkpoint. To use "
                f"{named}, choose another --output_dir."
            )

    def max_length(self, default: int) -> int:
        """The flag, else the length that the model was fine-tuned with, else `default`."""
        if self.trained_head:
            default = self.trained_head.settings.get("max_seq_length", default)
        return self.start.max_length(self.options.max_seq_length, default)

    def suited_length(self, lengths: Mapping[str, np.ndarray]) -> int:
        """`max_length` for users' data, from the length of each row of each split."""
        if "train" in lengths:
            return self.max_length(covering_length(lengths["train"]))
        # Cut nothing, so that no row's answer depends on the other rows.
        return self.max_length(max(covering_length(each, share=1) for each in lengths.values()))

    def with_full_length(self, length: int) -> dict[str, int]:
        """Settings by which a length that only suits the training rows cuts no other text."""
        stored = not self.options.overwrite_output_dir and self.run.settings()
        if stored and "train_seq_length" not in stored["head"]["settings"]:
            return {}  # a run goes on as it began
        limit = LONG_ROW if self.replicas.one_program else self.start.config.max_length
        limit = min(limit, self.start.declared_length or limit)
        return {"max_seq_length": max(self.max_length(limit), length), "train_seq_length": length}

    def identify(self, name: str, fingerprint: str) -> None:
        """Refuses a run of other data now, before that data is prepared."""
        self._identity[name] = fingerprint
        self.run.check(self._identity)

    def has_new(self, head: Head) -> bool:
        """A checkpoint's head is trained further only if it is known to be for the same labels."""
        old = self.start.head(head.kind)
        is_same = old and (old.labels, old.problem_type) == (head.labels, head.problem_type)
        return self.options.do_train and not is_same

    def build(self, task_class: type[SomeTask], head: Head) -> SomeTask:
        if self.has_new(head) and self.start.head(head.kind):
            logger.info(
                "The checkpoint's head is not known to be for these labels: it starts anew."
            )
        if not self.start.checkpoint and head.kind not in ("pretraining", "translation"):
            logger.warning("There is no --init_checkpoint: this trains from random weights.")
        if self.replicas.one_program and head.settings["max_seq_length"] > LONG_ROW:
            raise UserError(f"--use_tpu takes a --max_seq_length of at most {LONG_ROW}.")
        self.replicas.workers.prepared()
        with self.replicas.strategy.scope():
            seed = self.options.random_seed
            return build_task(task_class, head, self.start, seed, self.has_new(head))

    def forward(self, task: Task, batch_size: int | None) -> Forward:
        """The same one each time, so that evaluation and prediction trace the model only once."""
        if (task, batch_size) not in self._forwards:
            self._forwards[task, batch_size] = self._new_forward(task, batch_size)
        return self._forwards[task, batch_size]

    def _new_forward(self, task: Task, batch_size: int | None) -> Forward:
        length = task.head.settings["max_seq_length"]
        engine = choose_engine(self.device, self.options.precision, length, training=False)
        engine = dataclasses.replace(engine, whole_step=engine.whole_step and task.compiles)
        needs_host = self.replicas.one_program and not task.compiles
        return Forward(task, engine, batch_size, None if needs_host else self.replicas)

    def train(self, task: Task, data: Data, recipe: Recipe, evaluation: Evaluation | None) -> None:
        if recipe.eval_steps and not evaluation:
            raise UserError("--eval_steps and --early_stopping_patience need data to evaluate on.")
        config, tokenizer = self.start.config, self.start.optional_tokenizer
        files = tokenizer.files() if tokenizer else {}
        settings = {
            **dataclasses.asdict(recipe),
            "random_seed": self.options.random_seed,
            "data": [data.fingerprint, recipe.eval_steps and evaluation and evaluation.fingerprint],
            "config": config.to_dict(),
            "head": task.head,
            **self._identity,
        }
        self.replicas.workers.check_same(settings)
        if self.is_chief:
            self.run.begin(settings, self._copies())
        step, feed = self._step_and_feed(task, data, recipe)
        saver = Saver(self.run, task, files, self.replicas.workers)
        self.step = Trainer(step, recipe, saver, evaluation).train(feed)

    def _step_and_feed(self, task: Task, data: Data, recipe: Recipe) -> tuple[Step, Feed]:
        options, config, replicas = self.options, self.start.config, self.replicas
        size, steps = recipe.train_batch_size, recipe.num_train_steps
        length = task.head.train_length
        logger.info(
            f"Training on {len(data):,} examples of up to {length} tokens: {steps:,} steps of "
            f"{size} ({steps * size / len(data):.3g} epochs), at rate {recipe.learning_rate:g}."
        )
        if replicas.count > 1:
            logger.info(f"{replicas.count} devices share each step.")
        seconds = rough_seconds(config, steps, size * data.mean_length)
        engine = choose_engine(self.device, options.precision, length, True, seconds)
        most_tokens = engine.most_tokens(config, length, task.logits_per_token)
        fitting = options.micro_batch_size or max(most_tokens / data.mean_length, 1)
        micro_batches = max(math.ceil(size / replicas.count / fitting), 1)
        limit = math.inf if options.micro_batch_size else LEEWAY * most_tokens
        feed = Feed(data, engine.shapes, options.random_seed, size, micro_batches, replicas, limit)
        with replicas.strategy.scope():
            return Step(task, recipe.optimizer(), engine, replicas, feed.accumulates), feed
