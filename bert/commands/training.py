"""A `run_` command: a task's plan, run with the signals and the other workers of this process."""

import functools

from bert.commands import cli, process
from bert.tasks.options import TrainingOptions


def run_training_command(kind: str, options_class: type[TrainingOptions], doc: str | None) -> None:
    run = process.with_tensorflow("bert.commands.workers:run_on_every_worker")
    cli.run(options_class, functools.partial(run, kind), doc)
