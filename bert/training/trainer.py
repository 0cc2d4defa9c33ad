"""The one trainer: steps, and at intervals a report, an evaluation and a checkpoint."""

import dataclasses
import logging
import math
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import Checkpoint, open_checkpoint
from bert.errors import UserError
from bert.training.feed import Feed
from bert.training.history import History
from bert.training.recipe import Recipe
from bert.training.run_folder import MODEL_FOLDER, RunFolder
from bert.training.signals import deferred_stop
from bert.training.step import Step

logger = logging.getLogger(__name__)

_LEAST_REPORTS, _MOST_STEPS_BETWEEN_REPORTS = 20, 100
_STEPS_TO_FORECAST = 5


@dataclasses.dataclass(frozen=True)
class Evaluation:
    metrics: Callable[[], Mapping[str, float]]
    goal: str  # the metric that picks the best model: lower for a loss or error, else higher
    fingerprint: str  # of the data, since a best score means nothing on other data


class Trainer:
    def __init__(
        self,
        step: Step,
        recipe: Recipe,
        run: RunFolder,
        tokenizer_files: Mapping[str, bytes],
        evaluation: Evaluation | None,
    ) -> None:
        self.step, self.task, self.recipe, self.run = step, step.task, recipe, run
        self.tokenizer_files, self.evaluation = tokenizer_files, evaluation
        self.config = self.task.encoder.config
        self.progress = run.restore(self.config, lambda found: _load(found, step.state()))
        step.continue_from(self.progress.step, self.progress.loss_scale)
        self.history = History(run.folder, self.progress.step)
        self._unreported: list[tuple[Any, Any]] = []  # each step's loss and gradient norm
        self._first_ends: list[float] = []
        self._clock = time.perf_counter()

    def train(self, feed: Feed) -> int:
        """Leaves the final or best weights in the task and in `model/`, and returns their step."""
        progress, total = self.progress, self.recipe.num_train_steps
        if progress.step:
            verb = "This run finished" if progress.finished else "Resuming"
            logger.info(f"{verb} at step {progress.step}.")
        if not progress.finished:
            bar = tqdm(total=total, initial=progress.step, unit="step", disable=None)
            with bar, deferred_stop() as signals:
                self._loop(feed, bar, signals)
        if progress.best_step is None:
            self._write_model()
            return progress.step
        logger.info(f"Keeping the model of step {progress.best_step}, which scored best.")
        _load(open_checkpoint(self.run.path(MODEL_FOLDER)), self.task.trained_weights())
        return progress.best_step

    def _loop(self, feed: Feed, bar: tqdm, signals: list[int]) -> None:
        progress, recipe, total = self.progress, self.recipe, self.recipe.num_train_steps
        report_steps = min(max(total // _LEAST_REPORTS, 1), _MOST_STEPS_BETWEEN_REPORTS)

        options, saved_at = self.run.options, time.monotonic()

        def due(interval: int) -> bool:
            return progress.step % interval == 0 or progress.finished

        for batches in feed.prefetch(range(progress.step, total)):
            self._unreported.append(self.step(batches))
            progress.step += 1
            progress.finished = progress.step == total
            bar.update()
            self._forecast()
            stops = signals[:]
            evaluates = recipe.eval_steps and due(recipe.eval_steps)
            is_overdue = time.monotonic() - saved_at > options.save_checkpoints_secs
            saves = stops or is_overdue or due(options.save_checkpoints_steps)
            if evaluates or saves or due(report_steps):
                self._report(bar)
            if evaluates:
                self._evaluate()
            if saves or progress.finished:
                progress.loss_scale = self.step.current_loss_scale()
                self.run.save(self.config, self.step.state(), progress)
                saved_at = time.monotonic()
            if progress.finished:
                return
            if stops:
                logger.info(f"Stopped and saved at step {progress.step}. The same command resumes.")
                sys.exit(128 + stops[0])

    def _forecast(self) -> None:
        """Says early how long the run will take, by the quickest of its first steps."""
        if len(self._first_ends) < _STEPS_TO_FORECAST:
            float(self._unreported[-1][0])  # waits for the device
            self._first_ends.append(time.perf_counter())
            if len(self._first_ends) == _STEPS_TO_FORECAST:
                steps = self.recipe.num_train_steps - self.progress.step
                left = tqdm.format_interval(steps * np.diff(self._first_ends).min())
                logger.info(f"At this speed, training takes about {left} more.")

    def _report(self, bar: tqdm) -> None:
        """Waits for the device, so it also stops a diverged run before anything is saved."""
        progress, total = self.progress, self.recipe.num_train_steps
        losses, norms = np.array([[float(x) for x in pair] for pair in self._unreported]).T
        diverged = ~np.isfinite(losses if self.step.scales_loss else losses + norms)
        if diverged.any():
            raise UserError(
                f"The loss or its gradient is not finite at step "
                f"{progress.step - len(losses) + 1 + diverged.argmax()}. Earlier checkpoints are "
                "kept. Try a lower --learning_rate, or --precision=float32."
            )
        self._unreported.clear()
        seconds = time.perf_counter() - self._clock
        self._clock += seconds
        progress.elapsed_seconds += seconds
        speed = len(losses) * self.recipe.train_batch_size / seconds
        line = {
            "loss": losses.mean(),
            "learning_rate": float(self.recipe.schedule()(progress.step - 1)),
            "grad_norm": norms[-1],
            "examples_per_second": speed,
            "elapsed_seconds": progress.elapsed_seconds,
        }
        self.history.add(progress.step, line)
        bar.set_postfix_str(f"loss {losses.mean():.4f}", refresh=False)
        if bar.disable:
            left = tqdm.format_interval((total - progress.step) * seconds / len(losses))
            logger.info(
                f"Step {progress.step} of {total}: loss {losses.mean():.4f}, "
                f"{speed:.1f} examples/s, {left} left"
            )

    def _evaluate(self) -> None:
        assert self.evaluation is not None
        progress, goal = self.progress, self.evaluation.goal
        metrics = self.evaluation.metrics()
        named = {f"eval_{name.removeprefix('eval_')}": value for name, value in metrics.items()}
        self.history.add(progress.step, named, evaluation=True)
        logger.info(f"Step {progress.step}: {goal} = {metrics[goal]:.4f}")
        score = -metrics[goal] if goal.endswith(("loss", "rmse")) else metrics[goal]
        progress.evaluations_since_best += 1
        # A tie goes to the later model: a score can stand still while the model is still learning.
        if math.isfinite(score) and (progress.best_score is None or score >= progress.best_score):
            if progress.best_score is None or score > progress.best_score:
                progress.evaluations_since_best = 0
            progress.best_score, progress.best_step = float(score), progress.step
            self._write_model()
        if progress.evaluations_since_best == self.recipe.early_stopping_patience:
            logger.info(f"Stopping early: {goal} has stopped improving.")
            progress.finished = True

    def _write_model(self) -> None:
        weights, folder = self.task.exported_weights(), self.run.path(MODEL_FOLDER)
        write_model(folder, self.config, weights, self.task.head, self.tokenizer_files)


def _load(checkpoint: Checkpoint, variables: Mapping[str, Any]) -> None:
    for name, variable in variables.items():
        variable.assign(checkpoint.read(name))
