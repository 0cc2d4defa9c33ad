"""The course of every `run_` command, once its inputs are checked and its task is built."""

from collections.abc import Callable, Mapping, Sequence

from bert.report.inputs import Facts
from bert.runtime.task import Task
from bert.tasks.job import Job
from bert.tasks.reporting import Report
from bert.training.feed import Data
from bert.training.recipe import Recipe
from bert.training.run.history import write_results
from bert.training.trainer import Evaluation


def run_stages(
    job: Job,
    task: Task,
    title: str,
    inputs: Sequence[Facts],
    *,
    training: Callable[[], tuple[Data, Recipe]],
    evaluation: Evaluation | None,
    predict: Callable[[], None] = lambda: None,
    baseline: Mapping[str, float] | None = None,
) -> None:
    """Trains under --do_train, scores if there is data for it, predicts under --do_predict, and
    writes the report. `baseline` holds scores from before training, to list with the others.
    """
    report = Report(job, title, inputs)
    if job.options.do_train:
        try:
            job.train(task, *training(), evaluation)
        except SystemExit:  # it was told to stop, and has saved
            report.write(is_stopped=True)
            raise
    if evaluation and job.options.do_eval is not False:
        scores = evaluation.score()
        metrics = {**scores.metrics, **(baseline or {})}
        write_results(job.run, job.step, metrics)
        report = Report(job, title, inputs, metrics, list(scores.explain()))
    if job.options.stages().get("do_predict"):
        predict()
    report.write()


def as_eval_results(metrics: Mapping[str, float]) -> dict[str, float]:
    """Under the original classifier's names: each starts with `eval_`, and `loss` is repeated."""
    return {f"eval_{name}": value for name, value in metrics.items()} | {"loss": metrics["loss"]}
