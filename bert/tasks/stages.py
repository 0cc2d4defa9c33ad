"""The course of every training command: plan, train, score, predict and report."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bert.checkpoints.layout import MODEL_FOLDER
from bert.checkpoints.shallow import lowest_layers
from bert.checkpoints.start import find_start, resumed_start
from bert.errors import Stopped
from bert.files import writing
from bert.files.readme import write_readme
from bert.report.inputs import Facts
from bert.runtime.devices import Hardware
from bert.runtime.task import Task
from bert.tasks.card import model_card
from bert.tasks.job import Job, find_trained
from bert.tasks.options import TrainingOptions
from bert.tasks.reporting import Report
from bert.training.feed import Data
from bert.training.fit import Rehearse, fit
from bert.training.recipe import Recipe
from bert.training.run.folder import Run, Saving
from bert.training.run.history import write_results
from bert.training.trainer import Evaluation, Scores


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a task makes of its inputs, once it has read and checked them all."""

    task: Task
    title: str
    inputs: Sequence[Facts]
    training: Callable[[], tuple[Data, Recipe]]
    evaluation: Evaluation | None
    predict: Callable[[], None] = lambda: None
    baseline: Mapping[str, float] | None = None  # scores from before training
    prepare: Callable[[Rehearse], bool | None] = lambda rehearse: None  # see `fit` for these two
    finish: Callable[[], bool | None] = lambda: None
    compare: Callable[[], Scores] = lambda: Scores({})  # with a teacher


def run_task(
    public_class: Any, options: TrainingOptions, hardware: Hardware, stop_signals: Sequence[int]
) -> Mapping[str, float]:
    """Gives the final scores, if any.

    Every worker runs all of it. The chief plans first, and so is the one to make any cache.
    """
    workers, network = hardware.replicas.workers, public_class.network
    hardware = dataclasses.replace(hardware, micro_batch_size=options.micro_batch_size)
    saving = options.save_checkpoints_steps, options.save_checkpoints_secs
    workers.follow()
    run = Run(
        options.output_dir,
        options.inputs(),
        overwrite=options.overwrite_output_dir,
        saving=Saving(*saving, options.keep_checkpoint_max),
        workers=workers,
        stop_signals=stop_signals,
    )
    run.check_free(options.outputs())
    if run.is_chief:
        writing.check_output(run.path("report.html"))
    with run if options.do_train else contextlib.nullcontext():
        if options.do_train:
            start = resumed_start(options, run.folder) if run.resumed() else find_start(options)
            if count := vars(options).get("keep_layers"):
                start = lowest_layers(start, count)
            run.check_start(start)
        else:
            start = find_trained(options, network, run)
        job = Job(network, options, start, run, hardware)
        return _run_stages(job, public_class.plan(job, options), public_class)


def _run_stages(job: Job, plan: Plan, public_class: Any) -> Mapping[str, float]:
    report = Report(job, plan.title, plan.inputs)
    if job.options.do_train:
        data, recipe = plan.training()
        arguments = plan.task, data, plan.evaluation, recipe, job.run, job.hardware
        try:
            job.step = fit(*arguments, prepare=plan.prepare, finish=plan.finish).step
        except Stopped:
            report.write(is_stopped=True)
            raise
    if job.options.do_eval is not False:
        own = plan.evaluation.score() if plan.evaluation else Scores({})
        beside = plan.compare()
        if metrics := {**own.metrics, **(plan.baseline or {}), **beside.metrics}:
            write_results(job.run, job.step, metrics)
            findings = list(own.explain())
            findings[1:1] = beside.explain()
            report = dataclasses.replace(report, metrics=metrics, findings=findings)
    if job.options.do_train and job.run.is_chief:
        card = model_card(public_class, plan.task, report.metrics)
        write_readme(job.run.path(MODEL_FOLDER), card)
    if job.options.stages().get("do_predict"):
        plan.predict()
    report.write()
    return report.metrics


def as_eval_results(metrics: Mapping[str, float]) -> dict[str, float]:
    """Under the original classifier's names: each starts with `eval_`, and `loss` is repeated."""
    return {f"eval_{name}": value for name, value in metrics.items()} | {"loss": metrics["loss"]}
