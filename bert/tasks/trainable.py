"""`train` and `evaluate` in Python. They take the same course as the task's command."""

import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from bert.checkpoints.options import ModelOptions
from bert.errors import Stopped, UserError
from bert.files.readme import read_readme
from bert.inference.inputs import as_source
from bert.inference.predictor import Predictor, Result
from bert.keywords import from_keywords, in_keywords
from bert.runtime.devices import Hardware, find_device, find_hardware
from bert.runtime.forks import check_not_forked
from bert.tasks.card import model_card, title
from bert.tasks.job import Job
from bert.tasks.options import TrainingOptions
from bert.tasks.stages import Plan, run_task
from bert.training.run.folder import Run

_FOR_COMMANDS = "do_train do_predict predict_file input_file task_name use_tpu"


class Trainable(Predictor[Result]):
    training_options: ClassVar[type[TrainingOptions]]
    plan: ClassVar[Callable[[Job, Any], Plan]]
    eval_results: Mapping[str, float] = {}  # of `train`, on `eval_data` or on held-out rows
    hub_task = ""  # the hub's name for the task, for the model card
    example = "inputs"  # the arguments of `predict` there

    @classmethod
    def train(
        cls,
        data: Any,
        init_checkpoint: str | os.PathLike[str] | None = None,
        eval_data: Any = None,
        output_dir: str | os.PathLike[str] | None = None,
        **flags: Any,
    ) -> Self:
        """Trains a model, and returns it ready to predict. Its scores are in `eval_results`.

        An interrupt saves the run, and raises `KeyboardInterrupt`. The same call resumes it.

        Args:
            data: A path, a pandas or Polars frame, an Arrow table, a Hugging Face dataset or a list
                of dicts.
            init_checkpoint: The model to start from: a hub id, a folder or a Google checkpoint.
            eval_data: Data to score on, in any form that `data` takes. It also chooses the best
                model, except for search. Without it, the task does as its command does.
            output_dir: Where the checkpoints, the model and the report go. By default they go to a
                temporary folder, so call `save` to keep the model.
            **flags: Any other flag of the task's command, such as `learning_rate`. A `teacher` may
                be a loaded model, and `unlabeled_file` a list of texts or any form of `data`.
        """
        check_not_forked()
        scratch = None if output_dir else tempfile.TemporaryDirectory(prefix="bert-")
        folder = scratch.name if scratch else output_dir
        given = {"init_checkpoint": init_checkpoint, "output_dir": folder, "do_train": True}
        with in_keywords():
            if (texts := flags.get("unlabeled_file")) is None:
                _require(data, eval_data)
            else:
                flags["unlabeled_file"] = as_source(texts, "unlabeled_file")
            options = cls._options(given | cls.data_flags(data, eval_data), flags)
            hardware = find_hardware(options.precision, training=True)
            try:
                metrics = run_task(cls, options, hardware, [signal.SIGINT])
                own = cls.options_class.fields().keys() - ModelOptions.fields()  # such as beam_size
                own -= {"relevant_label"}  # the trained reranker has no labels
                model = cls.load(options.output_dir, **{n: v for n, v in flags.items() if n in own})
            except BaseException as error:
                if is_kept := scratch and any(Path(scratch.name).glob("*.ckpt-*")):
                    folder = _kept(str(folder))
                if is_kept or (isinstance(error, Stopped) and not scratch):
                    error.add_note(
                        f"The run is saved. To resume, call again with output_dir={str(folder)!r}."
                    )
                raise
        if scratch:
            for checkpoint in Path(scratch.name).glob("*.ckpt-*"):  # several times the model's size
                checkpoint.unlink()
        model.scratch, model.eval_results = scratch, _plain_names(metrics)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), {"eval_results": self.eval_results}

    def card(self) -> str:
        """The source's own card has its scores, which hold unless a setting changes the answers."""
        assert self.start.checkpoint
        own = read_readme(self.start.checkpoint.folder) or ""
        is_changed = _own_settings(self)
        if title(type(self)) in own.splitlines() and (self.eval_results or not is_changed):
            return own
        metrics = {f"eval_{name}": value for name, value in self.eval_results.items()}
        return model_card(type(self), self.task, metrics)

    def evaluate(self, data: Any, **flags: Any) -> dict[str, float]:
        """The task's scores on labelled data, as in `{"accuracy": 0.93, ...}`. It writes nothing.

        Args:
            data: In any form that `train` takes.
            **flags: Flags that say how to read it, such as `label_column` and `encoding`.
        """
        check_not_forked()
        for name in flags.keys() & self.options_class.fields():
            raise UserError(f"{name} is a setting of the model. Give it to load.")
        shared = (self.options.given() | self.changed_settings.get("decoding", {})).items()
        given = {name: value for name, value in shared if name in self.training_options.fields()}
        given |= {"do_eval": True, "max_seq_length": self.max_length}
        with in_keywords(), tempfile.TemporaryDirectory(prefix="bert-") as scratch:
            _require(data)
            options = self._options(
                given | self.data_flags(None, data), flags | {"output_dir": scratch}
            )
            hardware = Hardware(find_device(options.precision, False), options.precision)
            job = Job(self.network, options, self.start, Run(scratch), hardware)
            job.reuse(self.task, self.forward)
            plan = type(self).plan(job, options)
            assert plan.evaluation
            return _plain_names({**plan.evaluation.score().metrics, **plan.compare().metrics})

    @classmethod
    def data_flags(cls, data: Any, eval_data: Any) -> dict[str, Any]:
        """The flags that stand for the two arguments. Either may be None."""
        train, dev = sources(data, eval_data)
        return {"train_file": train, "eval_file": dev}

    @classmethod
    def _options(cls, own: dict[str, Any], flags: dict[str, Any]) -> TrainingOptions:
        for name in flags.keys() & {*_FOR_COMMANDS.split(), *own} - {"do_eval"}:
            raise UserError(f"{name} is for commands. Here, the arguments take its place.")
        if isinstance(teacher := flags.get("teacher"), Predictor):
            flags = flags | {"teacher": _files_of(teacher)}
        return from_keywords(cls.training_options, own | flags)


def sources(data: Any, eval_data: Any) -> list[Any]:
    name = "data" if data is None else "eval_data"  # as the caller knows it
    named = (data, "data"), (eval_data, name)
    return [None if each is None else as_source(each, name) for each, name in named]


def _own_settings(model: Predictor[Any]) -> set[str]:
    """The names of those by which it may answer otherwise than its files say."""
    return model.options.given().keys() - {"init_checkpoint", "batch_size", "precision"}


def _files_of(teacher: Predictor[Any]) -> str:
    for name in _own_settings(teacher):
        raise UserError(
            f"The teacher was loaded with {name}, but a student learns from a model's files. Save "
            "it, and give that folder."
        )
    return teacher.options.init_checkpoint


def _require(*data: Any) -> None:
    if all(each is None for each in data):
        raise UserError("There is no data. Give a path, a data frame or a list of dicts.")


def _kept(scratch: str) -> str:
    """The same files, in a folder that outlives this call."""
    return shutil.move(scratch, tempfile.mkdtemp(prefix="bert-stopped-"))


def _plain_names(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name.removeprefix("eval_"): float(value) for name, value in metrics.items()}
