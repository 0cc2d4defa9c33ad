"""The one trainer: steps, and at intervals a report, an evaluation and a checkpoint."""

import dataclasses
import logging
import math
import signal
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tqdm import tqdm

from bert.errors import UserError
from bert.training.feed import Feed
from bert.training.history import History
from bert.training.recipe import Recipe
from bert.training.saver import Saver
from bert.training.signals import deferred_stop
from bert.training.step import Step

logger = logging.getLogger(__name__)

_LEAST_REPORTS, _MOST_STEPS_BETWEEN_REPORTS = 20, 100
_STEPS_TO_FORECAST = 5
_AVERAGING_PARTS = 40  # averaged checkpoints lie this part of the run apart


@dataclasses.dataclass(frozen=True)
class Evaluation:
    metrics: Callable[[], Mapping[str, float]]
    goal: str  # the metric that picks the best model: lower for a loss or error, else higher
    fingerprint: str  # of the data, since a best score means nothing on other data


class Trainer:
    def __init__(
        self, step: Step, recipe: Recipe, saver: Saver, evaluation: Evaluation | None
    ) -> None:
        self.step, self.recipe, self.saver, self.evaluation = step, recipe, saver, evaluation
        self.workers = saver.workers
        total = recipe.num_train_steps
        self.averaged = range(total, 0, -max(total // _AVERAGING_PARTS, 1))
        self.averaged = self.averaged[: recipe.averaged_checkpoints]
        self.progress = saver.restore(step.state())
        step.continue_from(self.progress.step, self.progress.loss_scale)
        self.history = History(saver.run.folder, self.progress.step)
        self._unreported: list[tuple[Any, Any]] = []  # each step's loss and gradient norm
        self._first_ends: list[float] = []
        self._reported_at = self._stepping_since = time.perf_counter()

    def train(self, feed: Feed) -> int:
        """Leaves the last, best or mean weights in the task and `model/`, and gives their step."""
        progress, total = self.progress, self.recipe.num_train_steps
        if progress.step:
            verb = "This run finished" if progress.finished else "Resuming"
            logger.info(f"{verb} at step {progress.step}.")
        if not progress.finished:
            bar = tqdm(total=total, initial=progress.step, unit="step", disable=None)
            with bar, deferred_stop() as signals:
                self._loop(feed, bar, signals)
        self._choose_weights()
        self.saver.write_model(self.step.task.stored_weights())
        return progress.model_step

    def _choose_weights(self) -> None:
        progress, best = self.progress, self.progress.best_score
        can_average = len(self.averaged) > 1 and progress.step == self.recipe.num_train_steps
        if can_average and progress.is_averaged is not False:
            self.saver.load_mean(self.averaged)
            if progress.is_averaged is None:
                progress.is_averaged = best is None or self._score("Averaged")[0] >= best
                self.saver.amend(progress)
        if progress.is_averaged:
            logger.info(f"Keeping the mean of the last {len(self.averaged)} checkpoints.")
        elif progress.best_step is not None:
            logger.info(f"Keeping the model of step {progress.best_step}, which scored best.")
            self.saver.load_best(progress.best_step)

    def _loop(self, feed: Feed, bar: tqdm, signals: list[int]) -> None:
        progress, recipe, total = self.progress, self.recipe, self.recipe.num_train_steps
        report_steps = min(max(total // _LEAST_REPORTS, 1), _MOST_STEPS_BETWEEN_REPORTS)
        options, saved_at = self.saver.run.options, time.monotonic()

        def due(interval: int) -> bool:
            return progress.step % interval == 0 or progress.finished

        for batches in feed.prefetch(range(progress.step, total)):
            self._unreported.append(self.step(batches))
            progress.step += 1
            progress.finished = progress.step == total
            bar.update()
            self._forecast()
            is_overdue = time.monotonic() - saved_at > options.save_checkpoints_secs
            wishes = np.array([is_overdue, signal.SIGINT in signals, signal.SIGTERM in signals])
            is_overdue, interrupted, terminated = self.workers.sum(wishes.astype(np.int32))
            stops = interrupted or terminated
            evaluates = recipe.eval_steps and due(recipe.eval_steps)
            saves = stops or is_overdue or due(options.save_checkpoints_steps)
            saves = saves or progress.step in self.averaged
            if evaluates or saves or due(report_steps):
                self._report(bar)
            if evaluates:
                self._evaluate()
            if saves or progress.finished:
                self._save()
                saved_at = time.monotonic()
            if evaluates:  # whose line is the one before the next speed
                self._stepping_since = time.perf_counter()
            if progress.finished:
                return
            if stops:
                logger.info(f"Stopped and saved at step {progress.step}. The same command resumes.")
                sys.exit(128 + (signal.SIGTERM if terminated else signal.SIGINT))

    def _save(self) -> None:
        self.history.flush()
        self.progress.loss_scale = self.step.current_loss_scale()
        self.saver.save(self.step.state(), self.progress, self.averaged)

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
        now = time.perf_counter()
        progress.elapsed_seconds += now - self._reported_at
        seconds = now - self._stepping_since
        self._reported_at = self._stepping_since = now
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

    def _score(self, subject: str) -> tuple[float, Mapping[str, float]]:
        """Higher is better. It is the chief's, since other CPUs might round a metric otherwise."""
        assert self.evaluation is not None
        metrics, goal = self.evaluation.metrics(), self.evaluation.goal
        logger.info(f"{subject}: {goal} = {metrics[goal]:.4f}")
        score = -metrics[goal] if goal.endswith(("loss", "rmse")) else metrics[goal]
        return self.workers.chiefs_array(np.array([score], np.float64)).item(), metrics

    def _evaluate(self) -> None:
        assert self.evaluation is not None
        progress = self.progress
        score, metrics = self._score(f"Step {progress.step}")
        named = {f"eval_{name.removeprefix('eval_')}": value for name, value in metrics.items()}
        self.history.add(progress.step, named, evaluation=True)
        progress.evaluations_since_best += 1
        # A tie goes to the later model: a score can stand still while the model is still learning.
        if math.isfinite(score) and (progress.best_score is None or score >= progress.best_score):
            if progress.best_score is None or score > progress.best_score:
                progress.evaluations_since_best = 0
            progress.best_score, progress.best_step = score, progress.step
            self.saver.keep_best()
        if progress.evaluations_since_best == self.recipe.early_stopping_patience:
            logger.info(f"Stopping early: {self.evaluation.goal} has stopped improving.")
            progress.finished = True
