"""How a classifier learns a user's table: from a probe, through trials, to calibrated weights.

The head starts as a linear probe of the frozen vectors. Rows that were not trained on then say
whether fine-tuning beat the probe, and set the temperature and the thresholds. They are those of
--eval_file, those held out of the run, or those held out of trials that come before it.
"""

import dataclasses
import functools
import logging
from typing import Any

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
from bert.tasks.classification.tuning import Judged
from bert.tasks.job import Job
from bert.tasks.seen_texts import seen_before, text_hashes
from bert.training.fit import Rehearse

logger = logging.getLogger(__name__)

_REMEMBERED_PASSES = 8
_ROUGH_BELOW = 50  # rows to calibrate on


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


class HeadInputs(Task):
    """What the head reads. Its model is the classifier."""

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        return {"label": self.model.vectors(batch, precision)}


class Course:
    """`dev` picks the model, and `held_out` is training rows that the run leaves out.

    They may be the same, and hold no text that the model has seen. Trials take the place of both.
    """

    def __init__(
        self,
        job: Job,
        task: ClassifierNetwork,
        train: Part,
        dev: Part | None,
        held_out: Part | None,
    ) -> None:
        self.job, self.task, self.train, self.head = job, task, train, task.head
        self.dev, self.held_out = dev, held_out
        is_score = self.head.problem_type == "regression"  # whose scale may have changed
        self.has_probe = not task.uses_pooler and (job.has_new(self.head) or is_score)
        self.trials: Trials | None = None
        self._keeps_probe = False
        self._tried: Judged | None = None
        self._probe_on_dev: np.ndarray | None = None
        self._passes: dict[tuple[Part, int], np.ndarray] = {}
        self._new_weights: dict[str, np.ndarray] = {}

    def prepare(self, rehearse: Rehearse) -> bool:
        """Leaves the task at its start. Says whether trials show the probe to be the better."""
        self._remember_start()
        if (held_out := self.head.settings.held_out) and held_out.trials:
            self.trials = self._run_trials(held_out_parts(self.train.rows, held_out), rehearse)
            is_better, self._tried = self.trials.verdict(self.head, self.train.rows)
            self._keep_probe_if(is_better)
        self._start_head()
        if self.has_probe and self.dev:
            self._probe_on_dev = self._logits(self.dev)
        return self._keeps_probe

    def finish(self) -> bool:
        """Folds the calibration into the weights. Says whether they went back to the probe's."""
        if self._probe_on_dev is not None and self.dev:
            probe_logits, tuned = self._probe_on_dev, self.answers(self.dev)
            self._keep_probe_if(tuning.probe_is_better(self.head, probe_logits, *tuned))
            if self._keeps_probe:
                self._restore_start()
                self._start_head()
        scaling, thresholds = self.tuned()
        scale, shift, thresholds = self._chiefs([*scaling, thresholds])
        layer = self.task.classifier
        layer.kernel.assign(layer.kernel * scale)
        layer.bias.assign(layer.bias * scale + shift)  # type: ignore[union-attr]
        self.task.head = self.head.with_settings(thresholds=thresholds)
        if self.head.problem_type != "regression":
            self._log_tuning(scale, thresholds)
        return self._keeps_probe

    def tuned(self) -> tuple[tuning.Scaling, list[float] | None]:
        """For the weights as they are now. Thresholds come from training rows alone."""
        own = self.answers(self.held_out) if self.held_out else self._tried
        if not (own and len(own.logits)):
            judged = self.answers(self.dev) if self.dev else None
            scaling = tuning.calibrate(self.head, *judged) if judged else tuning.Scaling()
            old = None if self.job.has_new(self.head) else self.job.start.head(self.head.kind)
            keeps = old and tuning.uses_thresholds(self.head)
            inherited = self.head.settings.thresholds  # from a teacher
            return scaling, old.settings.get("thresholds") if old and keeps else inherited
        scaling = tuning.calibrate(self.head, *own)
        if not tuning.uses_thresholds(self.head):
            return scaling, None
        scores = tuning.probabilities(self.head, scaling(own.logits))
        return scaling, tuning.best_thresholds(self.head, scores, own.truth, self._shares)

    def _keep_probe_if(self, is_better: bool) -> None:
        self._keeps_probe = self._chiefs(is_better)
        if self._keeps_probe:
            logger.info("Fine-tuning did not beat the linear probe, so the probe is the model.")

    def _run_trials(self, parts: list[np.ndarray], rehearse: Rehearse) -> Trials:
        """Each is recorded as it ends, so a run that resumes repeats none."""
        run, trials, key = self.job.run, None, ""
        if run.is_chief:
            trials = Trials.read(run.folder, key := storage.digest(run.path(RUN_FILE)))
        if run.workers.count > 1:
            lists = self._chiefs(trials and [field.tolist() for field in vars(trials).values()])
            trials = lists and Trials(*map(np.array, lists, ("i8", "i8", "?", "f4", "f4")))
        for number, held in enumerate(parts):
            if trials and number in trials.trial:
                continue
            logger.info(
                f"Trial {number + 1} of {len(parts)}: holding out {counted(len(held), 'row')}."
            )
            part = self.train.take(held)
            self._start_head(without=held)
            before = self._logits(part) if self.has_probe else None
            rehearse(np.setdiff1d(np.arange(len(self.train.examples)), held))
            after = self._logits(part)
            self._restore_start()
            is_new = ~np.isin(text_hashes(part.rows.texts), seen_before(self.job, self.head))
            logits = after, after if before is None else before
            own = Trials(held, np.full(len(held), number), is_new, *logits)
            trials = trials + own if trials else own
            trials.write(run, key)
        logger.info("Now for all the rows.")
        assert trials
        return trials

    def _remember_start(self) -> None:
        """Only what the checkpoint can't give back."""
        checkpoint = self.job.start.checkpoint
        for name, weight in self.task.trained_weights().items():
            if not checkpoint or name not in checkpoint.shapes or name.startswith(HEADS):
                self._new_weights[name] = np.array(weight)

    def _restore_start(self) -> None:
        checkpoint = self.job.start.checkpoint
        for name, weight in self.task.trained_weights().items():
            own = self._new_weights.get(name)
            weight.assign(checkpoint.read(name) if checkpoint and own is None else own)

    def _start_head(self, without: Any = ()) -> None:
        """From the training rows, `without` those at these indices."""
        layer = self.task.classifier
        if self.has_probe:
            sample, vectors, truth = self._probe_rows
            known = ~np.isin(sample, without)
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
        sizes = (len(part.truth) for part in (self.held_out, self._tried, self.dev) if part)
        if not (rows := next(filter(None, sizes), 0)):
            logger.warning("No new rows are held out, so the probabilities are not calibrated.")
            return
        is_rough = rows < _ROUGH_BELOW
        caveat = f" That rests on {counted(rows, 'row')}, so they are rough." * is_rough
        logger.info(f"Calibrated the probabilities, with a temperature of {1 / scale:.3g}.{caveat}")
        if thresholds:
            logger.info(f"Tuned the labels' thresholds for {self.head.settings.metric}.")
