"""The one trainer: steps, and at intervals a report, an evaluation and a checkpoint."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bert.checkpoints.progress import Progress
from bert.errors import Stopped
from bert.training.feed import Feed
from bert.training.meter import Meter
from bert.training.recipe import Recipe
from bert.training.run.folder import Run
from bert.training.run.history import History
from bert.training.run.saver import Saver
from bert.training.signals import deferred_stop
from bert.training.step import Step

logger = logging.getLogger(__name__)

_LEAST_REPORTS, _MOST_STEPS_BETWEEN_REPORTS = 20, 100
_AVERAGING_PARTS = 40  # averaged checkpoints lie this part of the run apart


class Scores(NamedTuple):
    metrics: Mapping[str, float]
    explain: Callable[[], Iterable[Any]] = tuple  # gives the report's blocks, for the final model


@dataclasses.dataclass(frozen=True)
class Evaluation:
    score: Callable[[], Scores]
    goal: str  # the metric that picks the best model
    fingerprint: str  # of the data, since a best score means nothing on other data
    lower_is_better: bool = False
    in_training: Callable[[], Scores] | None = None  # if `score` is for the final model only


def rehearse(step: Step, recipe: Recipe, feed: Feed, run: Run) -> None:
    """Takes all the recipe's steps, and neither saves nor records them. Only the weights change."""
    progress = Progress()
    meter = Meter(recipe, progress, None, step.scales_loss)
    with meter.bar, deferred_stop(run.workers, run.stop_signals) as poll:
        for batches in feed.prefetch(range(recipe.num_train_steps)):
            meter.add(*step(batches))
            progress.step += 1
            if progress.step % _MOST_STEPS_BETWEEN_REPORTS == 0:
                meter.report()
            poll()
        meter.report()
    step.start_again()


class Trainer:
    def __init__(
        self, step: Step, recipe: Recipe, saver: Saver, evaluation: Evaluation | None
    ) -> None:
        self.step, self.recipe, self.saver, self.evaluation = step, recipe, saver, evaluation
        self.workers = saver.run.workers
        total = recipe.num_train_steps
        self.averaged = range(total, 0, -max(total // _AVERAGING_PARTS, 1))
        self.averaged = self.averaged[: recipe.averaged_checkpoints]
        self.progress = saver.restore(step.state())
        self._recorded = dataclasses.replace(self.progress)
        self.progress.finished |= self._has_stalled()
        step.continue_from(self.progress.step, self.progress.loss_scale)
        self.history = History(saver.run, self.progress)
        self._saved_at = time.perf_counter()

    def train(self, feed: Callable[[], Feed], finish: Callable[[], bool | None]) -> int:
        """Leaves the last, best or mean weights in the task and `model/`, and gives their step.

        `finish` may change them before they are written. It says if it went back to the start.
        """
        progress = self.progress
        if progress.step or self._recorded.finished:
            verb = "This run finished" if progress.finished else "Resuming"
            logger.info(f"{verb} at step {progress.step}.")
        if not progress.finished:
            steps = feed()
            meter = Meter(self.recipe, progress, self.history, self.step.scales_loss)
            with meter.bar, deferred_stop(self.workers, self.saver.run.stop_signals) as poll:
                try:
                    self._loop(steps, meter, poll)
                except Stopped:
                    meter.report()
                    self._save()
                    logger.info(f"Stopped and saved at step {progress.step}. Rerun to resume.")
                    raise
        self._choose_weights()
        progress.keeps_start = bool(finish())
        self.saver.write_model(self.step.task.stored_weights())
        if progress != self._recorded:  # last, so that it vouches for `model/`
            self.saver.write_progress(progress)
        return progress.model_step

    def skip(self) -> None:
        """Ends the run with the weights that it starts from."""
        if not self.progress.finished:
            self.progress.finished = True
            self.history.add(0, {})
            self._save()

    def _choose_weights(self) -> None:
        progress, best = self.progress, self.progress.best_score
        can_average = len(self.averaged) > 1 and progress.step == self.recipe.num_train_steps
        if can_average and progress.is_averaged is not False:
            self.saver.load_mean(self.averaged, is_written=bool(progress.is_averaged))
            if progress.is_averaged is None:
                progress.is_averaged = best is None or self._score("Averaged")[0] >= best
        if progress.is_averaged:
            logger.info(f"Keeping the mean of the last {len(self.averaged)} checkpoints.")
        elif progress.best_step is not None:
            logger.info(f"Keeping the model of step {progress.best_step}, which scored best.")
            self.saver.load_best(progress.best_step)

    def _loop(self, feed: Feed, meter: Meter, poll: Callable[..., bool]) -> None:
        progress, total = self.progress, self.recipe.num_train_steps
        if progress.owes_evaluation or progress.step == total:  # it was stopped just there
            self._end_step(meter, poll)
        for batches in feed.prefetch(range(progress.step, total)):
            if progress.finished:
                return
            loss, norm = self.step(batches)
            progress.step += 1
            progress.owes_evaluation = self._is_due(self.recipe.eval_steps)
            meter.add(loss, norm)
            self._end_step(meter, poll)

    def _end_step(self, meter: Meter, poll: Callable[..., bool]) -> None:
        progress, saving = self.progress, self.saver.run.saving
        total = self.recipe.num_train_steps
        is_overdue = poll(time.perf_counter() - self._saved_at > saving.seconds)
        saves = is_overdue or self._is_due(saving.steps)
        saves |= progress.step in self.averaged
        report_steps = min(max(total // _LEAST_REPORTS, 1), _MOST_STEPS_BETWEEN_REPORTS)
        evaluates = progress.owes_evaluation
        if evaluates or saves or self._is_due(report_steps):
            meter.report()
        if evaluates:
            self._evaluate()
        progress.finished |= progress.step == total
        if saves or progress.finished:
            self._save()
        if evaluates:  # whose line is the one before the next speed
            meter.restart()

    def _has_stalled(self) -> bool:
        return self.progress.evaluations_since_best == self.recipe.early_stopping_patience

    def _is_due(self, interval: int | None) -> bool:
        step = self.progress.step
        return bool(interval and (step % interval == 0 or step == self.recipe.num_train_steps))

    def _save(self) -> None:
        """A run counts as finished only once `model/` is written."""
        self.history.flush()
        self.progress.loss_scale = self.step.current_loss_scale()
        self._recorded = dataclasses.replace(self.progress, finished=False)
        self.saver.save(self.step.state(), self._recorded, self.averaged)
        self._saved_at = time.perf_counter()

    def _score(self, subject: str) -> tuple[float, Mapping[str, float]]:
        """Higher is better. It is the chief's, since other CPUs might round a metric otherwise."""
        evaluation = self.evaluation
        assert evaluation is not None
        metrics, goal = (evaluation.in_training or evaluation.score)().metrics, evaluation.goal
        logger.info(f"{subject}: {goal} = {metrics[goal]:.4f}")
        score = -metrics[goal] if evaluation.lower_is_better else metrics[goal]
        return self.workers.chiefs_array(np.array([score], np.float64)).item(), metrics

    def _evaluate(self) -> None:
        assert self.evaluation is not None
        progress = self.progress
        score, metrics = self._score(f"Step {progress.step}")
        named = {f"eval_{name.removeprefix('eval_')}": value for name, value in metrics.items()}
        self.history.add(progress.step, named, evaluation=True)
        progress.owes_evaluation = False
        progress.evaluations_since_best += 1
        # A tie goes to the later model: a score can stand still while the model is still learning.
        if math.isfinite(score) and (progress.best_score is None or score >= progress.best_score):
            if progress.best_score is None or score > progress.best_score:
                progress.evaluations_since_best = 0
            progress.best_score, progress.best_step = score, progress.step
            self.saver.keep_best()
        if self._has_stalled():
            logger.info(f"Stopping early: {self.evaluation.goal} has stopped improving.")
            progress.finished = True
