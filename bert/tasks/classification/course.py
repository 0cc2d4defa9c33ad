"""How a classifier learns a user's table: from a probe, through trials, to calibrated weights.

The head starts as a linear probe of the frozen vectors. Rows that were not trained on then say
whether fine-tuning beat the probe, and set the temperature and the thresholds. They are those of
--eval_file, those held out of the run, or those held out of trials that come before it.
"""

import dataclasses
import functools
import logging
from typing import Any, NamedTuple

import numpy as np

from bert.batch import Batch, Examples
from bert.checkpoints.layout import RUN_FILE
from bert.checkpoints.names import HEADS
from bert.errors import counted
from bert.files import storage
from bert.runtime.task import Task
from bert.tables.rows import Rows
from bert.tasks.classification import probe, tuning
from bert.tasks.classification.network import ClassifierNetwork
from bert.tasks.classification.trials import Trials, held_out_parts
from bert.tasks.job import Job
from bert.training.fit import Rehearse

logger = logging.getLogger(__name__)

_REMEMBERED_PASSES = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """Labelled rows. Those of training are followed by an example for each label's name."""

    rows: Rows
    examples: Examples

    @functools.cached_property
    def truth(self) -> Any:
        labels = self.examples.targets["label"].labels
        return labels.values[labels.bounds[:-1]]

    def take(self, indices: np.ndarray) -> "Part":
        return Part(self.rows.take(indices.tolist()), self.examples.take(indices))


class Judged(NamedTuple):
    logits: np.ndarray
    truth: np.ndarray


class HeadInputs(Task):
    """What the head reads. Its model is the classifier."""

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        return {"label": self.model.vectors(batch, precision)}


class Course:
    """`dev` picks the model, if there is any. `held_out` is rows that the run leaves out."""

    def __init__(
        self,
        job: Job,
        task: ClassifierNetwork,
        train: Part,
        dev: Part | None,
        held_out: Part | None,
    ) -> None:
        self.job, self.task, self.train, self.head = job, task, train, task.head
        self.dev, self.held_out = self._limited(dev), self._limited(held_out)
        self.has_probe = not task.uses_pooler and job.has_new(task.head)
        self.trials: Trials | None = None
        self.keeps_probe = False
        self._probe_on_dev: np.ndarray | None = None
        self._passes: dict[tuple[Part, int], np.ndarray] = {}
        self._new_weights: dict[str, np.ndarray] = {}

    def prepare(self, rehearse: Rehearse) -> bool:
        """Leaves the task at its start. Says whether trials show the probe to be the better."""
        self._remember_start()
        if (held_out := self.head.settings.held_out) and held_out.trials:
            self.trials = self._run_trials(held_out_parts(self.train.rows, held_out), rehearse)
        self._go_to_start(np.arange(len(self.train.examples)))
        if self.has_probe and self.dev:
            self._probe_on_dev = self._logits(self.dev)
        elif self.trials:
            self._judge(self._tried(of_probe=True).logits, self._tried(of_probe=False))
        return self.keeps_probe

    def finish(self) -> bool:
        """Folds the calibration into the weights. Says whether they went back to the probe's."""
        if self._probe_on_dev is not None and self.dev:
            self._judge(self._probe_on_dev, self.answers(self.dev))
            if self.keeps_probe:
                self._go_to_start(np.arange(len(self.train.examples)))
        calibration, thresholds = self.tuned()
        scale, shift, thresholds = self._chiefs([*calibration, thresholds])
        layer = self.task.classifier
        layer.kernel.assign(layer.kernel * scale)
        layer.bias.assign(layer.bias * scale + shift)  # type: ignore[union-attr]
        self.task.head = self.head.with_settings(thresholds=thresholds)
        if self.head.problem_type != "regression":
            self._log_tuning(scale, thresholds)
        return self.keeps_probe

    def tuned(self) -> tuple[tuning.Scaling, list[float] | None]:
        """For the weights as they are now. Thresholds come from training rows alone."""
        own = self.answers(self.held_out) if self.held_out else None
        own = self._tried(self.keeps_probe) if self.trials else own
        choosing = self.answers(self.dev) if self.dev else own
        calibration = tuning.calibrate(self.head, *choosing) if choosing else tuning.Scaling()
        if not (own and tuning.uses_thresholds(self.head)):
            return calibration, None
        is_same = not self.trials or own is choosing  # a trial's model has a temperature of its own
        logits = (calibration if is_same else tuning.calibrate(self.head, *own))(own.logits)
        scores = tuning.probabilities(self.head, logits)
        return calibration, tuning.best_thresholds(self.head, scores, own.truth, self._shares)

    def _judge(self, of_probe: np.ndarray, tuned: Judged) -> None:
        self.keeps_probe = self._chiefs(tuning.probe_is_better(self.head, of_probe, *tuned))
        if self.keeps_probe:
            logger.info("Fine-tuning did not beat the linear probe, so the probe is the model.")

    def _run_trials(self, parts: list[np.ndarray], rehearse: Rehearse) -> Trials:
        """Each is recorded as it ends, so a run that resumes repeats none."""
        run, trials, key = self.job.run, None, ""
        if run.is_chief:
            trials = Trials.read(run.folder, key := storage.digest(run.path(RUN_FILE)))
        if run.workers.count > 1:
            lists = self._chiefs(trials and [field.tolist() for field in vars(trials).values()])
            trials = lists and Trials(*map(np.array, lists, ("i8", "i8", "f4", "f4")))
        for number, held in enumerate(parts):
            if trials and number in trials.trial:
                continue
            logger.info(
                f"Trial {number + 1} of {len(parts)}: holding out {counted(len(held), 'row')}."
            )
            kept, part = (
                np.setdiff1d(np.arange(len(self.train.examples)), held),
                self.train.take(held),
            )
            self._go_to_start(kept)
            before = self._logits(part) if self.has_probe else None
            rehearse(kept)
            after = self._logits(part)
            own = Trials(
                held, np.full(len(held), number), after, after if before is None else before
            )
            trials = trials + own if trials else own
            trials.write(run, key)
        logger.info("Now for all the rows.")
        assert trials
        return trials

    def _tried(self, of_probe: bool) -> Judged:
        assert self.trials
        logits = self.trials.probe if of_probe else self.trials.tuned
        some = tuning.enough_rows(*logits.shape)
        return Judged(logits[some], self.train.take(self.trials.rows[some]).truth)

    def _remember_start(self) -> None:
        """Only what the checkpoint can't give back."""
        checkpoint = self.job.start.checkpoint
        for name, weight in self.task.trained_weights().items():
            if not checkpoint or name not in checkpoint.shapes or name.startswith(HEADS):
                self._new_weights[name] = np.array(weight)

    def _go_to_start(self, rows: np.ndarray) -> None:
        """The starting weights, with a head that has learned from these examples only."""
        checkpoint, layer = self.job.start.checkpoint, self.task.classifier
        if self._passes:  # else nothing has run yet
            for name, weight in self.task.trained_weights().items():
                own = self._new_weights.get(name)
                weight.assign(checkpoint.read(name) if checkpoint and own is None else own)
        if self.has_probe:
            sample, vectors, truth = self._probe_rows
            known = np.isin(sample, rows)
            kernel, bias = probe.fit_probe(self.head, vectors[known], truth[known], self._shares)
            layer.kernel.assign(self.job.run.workers.chiefs_array(kernel))
            layer.bias.assign(self.job.run.workers.chiefs_array(bias))  # type: ignore[union-attr]
        elif self.head.problem_type == "multi_label" and self.job.has_new(self.head):
            layer.bias.assign(np.log(self._shares / (1 - self._shares)))  # type: ignore[union-attr]

    @functools.cached_property
    def _probe_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their indices, frozen vectors and labels."""
        sample = probe.sample_rows(self.head, self.train.rows, len(self.train.examples))
        examples = self.train.examples.take(sample)
        reader = HeadInputs(self.task, self.head, self.task.start)
        windows = self.job.forward(reader, None)(examples, "Linear probe")["label"]
        vectors = np.add.reduceat(windows.values, windows.bounds[:-1]) / windows.lengths[:, None]
        return sample, vectors, Part(self.train.rows, examples).truth

    @functools.cached_property
    def _shares(self) -> np.ndarray:
        counts = self.train.rows.label_counts()
        return np.array([counts[name] + 0.5 for name in self.head.labels]) / (
            len(self.train.rows) + 1
        )

    def _limited(self, part: Part | None) -> Part | None:
        return part and part.take(tuning.enough_rows(len(part.rows), len(self.head.labels)))

    def answers(self, part: Part) -> Judged:
        return Judged(self._logits(part), part.truth)

    def _logits(self, part: Part) -> np.ndarray:
        """Every step changes the head, so that tells whether these weights have had a pass."""
        key = part, hash(np.asarray(self.task.classifier.kernel).tobytes())
        if key not in self._passes:
            forward = self.job.forward(self.task, self.job.options.eval_batch_size)
            self._passes = dict(list(self._passes.items())[-_REMEMBERED_PASSES:])
            self._passes[key] = self.task.decode(forward(part.examples, "Evaluating"))[1].numpy()
        return self._passes[key]

    def _chiefs(self, value: Any) -> Any:
        """Other CPUs might round otherwise, and the workers must agree."""
        return self.job.run.workers.chiefs_json(value)

    def _log_tuning(self, scale: float, thresholds: list[float] | None) -> None:
        if not (self.dev or self.trials or self.held_out):
            logger.warning("No rows are held out, so the probabilities are not calibrated.")
            return
        logger.info(f"Calibrated the probabilities, with a temperature of {1 / scale:.3g}.")
        if thresholds:
            logger.info(f"Tuned the labels' thresholds for {self.head.settings.metric}.")
