"""Shows and records how training goes: the progress bar, the log's lines and the history."""

import logging
import time
from typing import Any

import numpy as np
from tqdm import tqdm

from bert.bars import progress_bar
from bert.checkpoints.progress import Progress
from bert.errors import UserError
from bert.training.recipe import Recipe
from bert.training.run.history import History

logger = logging.getLogger(__name__)

_STEPS_TO_FORECAST = 5


class Meter:
    """With `scales_loss`, gradients overflow now and then, and that is no divergence."""

    def __init__(
        self, recipe: Recipe, progress: Progress, history: History | None, scales_loss: bool
    ) -> None:
        self.recipe, self.progress, self.history = recipe, progress, history
        self.scales_loss, self.total = scales_loss, recipe.num_train_steps
        self.bar = progress_bar(total=self.total, initial=progress.step, unit="step")
        self._unreported: list[tuple[Any, Any]] = []
        self._first_ends: list[float] = []
        self._is_warm = False  # the first report's time includes tracing and compiling
        self._reported_at = self._stepping_since = time.perf_counter()

    def add(self, loss: Any, gradient_norm: Any) -> None:
        """Says early how long the run will take, by the quickest of its first steps."""
        self._unreported.append((loss, gradient_norm))
        self.bar.update()
        if len(self._first_ends) < _STEPS_TO_FORECAST:
            float(loss)  # waits for the device
            self._first_ends.append(time.perf_counter())
            if len(self._first_ends) == _STEPS_TO_FORECAST:
                left = self._time_left(np.diff(self._first_ends).min())
                logger.info(f"At this speed, training takes about {left} more.")

    def restart(self) -> None:
        """Leaves the time since the last report out of the next one's speed."""
        self._stepping_since = time.perf_counter()

    def report(self) -> None:
        """Waits for the device, so it also stops a diverged run before anything is saved."""
        if not self._unreported:
            return
        progress = self.progress
        losses, norms = np.array([[float(x) for x in pair] for pair in self._unreported]).T
        diverged = ~np.isfinite(losses if self.scales_loss else losses + norms)
        if diverged.any():
            raise UserError(
                f"The loss or its gradient is not finite at step "
                f"{progress.step - len(losses) + 1 + diverged.argmax()}. Earlier checkpoints are "
                "kept. Try a lower --learning_rate, or --precision=float32."
            )
        self._unreported.clear()
        now = time.perf_counter()
        progress.elapsed_seconds += now - self._reported_at
        step_seconds = (now - self._stepping_since) / len(losses)
        self._reported_at = self._stepping_since = now
        speed = self.recipe.train_batch_size / step_seconds
        line = {
            "loss": losses.mean(),
            "learning_rate": float(self.recipe.schedule()(progress.step - 1)),
            "grad_norm": norms[-1],
            "examples_per_second": speed,
            "elapsed_seconds": progress.elapsed_seconds,
        }
        if self.history:
            self.history.add(progress.step, line)
        self.bar.set_postfix_str(f"loss {losses.mean():.4f}", refresh=False)
        if self.bar.disable:
            state = f"loss {losses.mean():.4f}, {speed:.1f} examples/s"
            left = f", {self._time_left(step_seconds)} left" if self._is_warm else ""
            logger.info(f"Step {progress.step} of {self.total}: {state}{left}")
        self._is_warm = True

    def _time_left(self, step_seconds: float) -> str:
        return tqdm.format_interval((self.total - self.progress.step) * step_seconds)
