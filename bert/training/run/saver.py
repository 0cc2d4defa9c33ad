"""A run's checkpoints and its `model/`. Only the chief touches them, and it tells the others.

A checkpoint is `model.ckpt-<step>` in the original's layout, and counts once its `Progress` is
there. The weights of its best step lie in `best.ckpt-<step>`. A run ends by making `model/` from
these, so whatever a killed run left in `model/` doesn't matter.
"""

import contextlib
import logging
import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bert.checkpoints import bundle, google
from bert.checkpoints.layout import MODEL_FOLDER
from bert.checkpoints.loading import Checkpoint, open_own
from bert.checkpoints.progress import Progress, complete_checkpoints, progress_json, read_progress
from bert.checkpoints.tensors import DamagedCheckpointError
from bert.errors import UserError
from bert.files import storage
from bert.runtime.task import Task
from bert.training.run.folder import Run

logger = logging.getLogger(__name__)

_BEST = "best"


@dataclass(frozen=True)
class Saver:
    run: Run
    task: Task
    _unsaved_best: dict[str, np.ndarray] = field(default_factory=dict)

    def keep_best(self) -> None:
        """In memory until the next checkpoint, so that frequent evaluations write nothing."""
        if self.run.is_chief:
            for name, weight in self.task.stored_weights().items():
                self._unsaved_best[name] = np.array(weight)

    def save(self, state: Mapping[str, Any], progress: Progress, needed: Collection[int]) -> None:
        """Old checkpoints go only once the new one is durable, and those of `needed` steps stay."""
        if not self.run.is_chief:
            return
        best = self._unsaved_best
        if best and progress.best_step:
            self._write_tensors(_BEST, progress.best_step, best)
        if progress.step not in complete_checkpoints(self.run.folder):  # else it just resumed there
            self._write_tensors("model", progress.step, state)
        self.write_progress(progress)
        self._remove_old(needed)
        if best:
            self.write_model(best)
        best.clear()

    def _write_tensors(self, stem: str, step: int, tensors: Mapping[str, Any]) -> None:
        self.run.claim(*_files(f"{stem}.ckpt-{step}"))
        google.write_checkpoint(self._prefix(step, stem), self.task.model.config, tensors, step)

    def _remove(self, prefix: str) -> None:
        """The names stay the run's own, so that a checkpoint can be copied back."""
        self.run.remove(_files(posixpath.basename(prefix)), forget=False)

    def _remove_old(self, needed: Collection[int]) -> None:
        folder, complete = self.run.folder, complete_checkpoints(self.run.folder)
        newest, bests = list(complete)[-self.run.saving.kept :], set()
        for step in newest:
            with contextlib.suppress(DamagedCheckpointError):
                bests.add(read_progress(complete[step]).best_step)
        kept = {step: complete[step] for step in complete if step in newest or step in needed}
        self.run.write(google.STATE, google.checkpoint_state(list(kept.values())))
        for stem, steps in ("model", set(kept)), (_BEST, bests):
            for step, prefix in google.list_checkpoints(folder, stem).items():
                if step not in steps:
                    self._remove(prefix)

    def write_progress(self, progress: Progress) -> None:
        self.run.write(f"model.ckpt-{progress.step}.json", progress_json(progress))

    def write_model(self, values: Mapping[str, Any]) -> None:
        if self.run.is_chief:
            self.run.replace(self.task.model_files(values), MODEL_FOLDER)

    def restore(self, state: Mapping[str, Any]) -> Progress:
        """Loads the newest checkpoint that is whole, if there is any."""
        progress = self._restore(state) if self.run.is_chief else None
        progress = Progress(**self.run.workers.chiefs_json(progress))
        if progress.step:
            self._share(state)
        return progress

    def _restore(self, state: Mapping[str, Any]) -> Progress:
        folder, failures = self.run.folder, []
        complete = complete_checkpoints(folder)
        for step, prefix in sorted((google.list_checkpoints(folder) | complete).items())[::-1]:
            if step not in complete:
                logger.warning(f"{prefix} was not completed, or has lost its .json. Skipping it.")
                continue
            try:
                progress = read_progress(prefix)
                checkpoint = self._open(prefix)
                for name, variable in state.items():
                    variable.assign(checkpoint.read(name))
            except DamagedCheckpointError as error:
                logger.warning(f"{error} Trying the checkpoint before it.")
                failures.append(prefix)
                continue
            for damaged in failures:
                self._remove(damaged)
            whole = [each for each in complete.values() if each not in failures]
            self.run.write(google.STATE, google.checkpoint_state(whole))  # a kill may precede it
            return progress
        if failures or storage.exists(self.run.path(google.STATE)):  # which says there was one
            raise UserError(
                f"No checkpoint in {folder} is whole. Copy one back, or start again with "
                "--overwrite_output_dir."
            )
        return Progress()

    def load_best(self, step: int) -> None:
        self._load_mean([self._prefix(step, _BEST)])

    def load_mean(self, steps: Collection[int], is_written: bool) -> None:
        """Once `model/` holds the mean, deleting checkpoints to free space must not change it."""
        model, prefixes = self.run.path(MODEL_FOLDER), [self._prefix(step) for step in steps]
        are_kept = all(storage.exists(f"{prefix}.index") for prefix in prefixes)
        uses_model = is_written and not are_kept and storage.exists(model)
        self._load_mean([model] if uses_model else prefixes)

    def _load_mean(self, prefixes: list[str]) -> None:
        weights, count = self.task.trained_weights(), 0
        if self.run.is_chief:
            totals: dict[str, np.ndarray] = {}
            for prefix in prefixes:
                try:
                    totals, count = self._added(totals, prefix), count + 1
                except DamagedCheckpointError as error:
                    logger.warning(f"{error} Making the model without it.")
            if not count:  # `model/` got the best weights when they were saved
                totals, count = self._added({}, self.run.path(MODEL_FOLDER)), 1
            for name, weight in weights.items():
                weight.assign(totals.pop(name) / count)
        self._share(weights)

    def _added(self, totals: dict[str, np.ndarray], source: str) -> dict[str, np.ndarray]:
        checkpoint, names = self._open(source), self.task.trained_weights()
        return {name: checkpoint.read(name) + totals.get(name, 0) for name in names}

    def _open(self, source: str) -> Checkpoint:
        if not (storage.exists(f"{source}.index") or storage.is_dir(source)):
            raise DamagedCheckpointError(f"{source} is missing, or has lost its .index.")
        return open_own(source, self.task.model.config)

    def _share(self, variables: Mapping[str, Any]) -> None:
        for variable in variables.values() if self.run.workers.count > 1 else ():
            variable.assign(self.run.workers.chiefs_array(np.asarray(variable)))

    def _prefix(self, step: int, stem: str = "model") -> str:
        return self.run.path(f"{stem}.ckpt-{step}")


def _files(prefix: str) -> list[str]:
    """In the order to remove them in, so that what is left never looks whole."""
    return [f"{prefix}.json", prefix + bundle.INDEX, prefix + bundle.DATA]
