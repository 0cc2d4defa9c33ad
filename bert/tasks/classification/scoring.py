"""Runs a classifier on labelled rows, and gives them to `evaluation` with all that is known."""

import dataclasses
import io
import logging
import posixpath
from collections.abc import Mapping

import numpy as np

from bert.ahead import chunked
from bert.batch import Examples
from bert.checkpoints.layout import RUN_FILE
from bert.checkpoints.progress import read_record, run_folder_of
from bert.errors import UserError, counted
from bert.report.blocks import Panel
from bert.runtime.forward import Forward
from bert.tables.rows import Rows
from bert.tables.writers import WRITERS
from bert.tasks.classification import metrics, tuning
from bert.tasks.classification.course import Course
from bert.tasks.classification.data import Splits
from bert.tasks.classification.evaluation import Scored, assessed, measured, suspects
from bert.tasks.classification.network import ClassifierNetwork
from bert.tasks.classification.options import SUSPECTS_FILE, TRIALS_FILE
from bert.tasks.classification.score_file import ScoreFile
from bert.tasks.classification.trials import Trials
from bert.tasks.job import Job
from bert.tasks.seen_texts import read_seen, seen_before, text_hashes
from bert.tasks.stages import as_eval_results
from bert.training.trainer import Evaluation, Scores

logger = logging.getLogger(__name__)

_LOGITS_AT_ONCE = 1 << 22


def run_classifier(
    task: ClassifierNetwork, forward: Forward, examples: Examples, progress: str
) -> tuple[ScoreFile, float]:
    """The scores and the mean loss, from as many rows at a time as the labels leave room for."""
    scores, losses = ScoreFile(len(task.head.labels)), []
    labels = examples.targets["label"].labels
    windows, enough = labels.lengths.tolist(), _LOGITS_AT_ONCE // len(task.head.labels)
    for rows in map(np.array, chunked(range(len(examples)), windows.__getitem__, enough)):
        own, logits = task.decode(forward(examples.take(rows), progress))
        scores.append(own)
        losses.append(task.row_losses(logits, labels.values[labels.bounds[rows]]))
    return scores, float(np.concatenate(losses).mean())


@dataclasses.dataclass(frozen=True)
class Scoring:
    job: Job
    task: ClassifierNetwork
    splits: Splits
    examples: Mapping[str, Examples]
    course: Course | None

    def evaluation(self) -> Evaluation | None:
        if not (self.splits.dev or self.splits.tried):
            return None
        goal = self.splits.metrics[0]
        is_error = goal in metrics.LOWER_IS_BETTER
        return Evaluation(
            self._final, f"eval_{goal}", self._fingerprint(), is_error, self._in_training
        )

    def _fingerprint(self) -> str:
        return "".join(self.examples[name].fingerprint for name in self.splits.dev)

    def _in_training(self) -> Scores:
        """As the model would score if the run ended here."""
        head, names, course = self.task.head, self.splits.metrics, self.course
        if not (course and course.dev):
            scored = dataclasses.replace(self._scored(), train=None, seen=None)  # all rows count
            return Scores(as_eval_results(self._with_others(measured(head, names, scored))))
        calibration, thresholds = course.tuned()
        scored = self._from_logits(course.dev.rows, calibration(course.answers(course.dev).logits))
        return Scores(
            as_eval_results(measured(head.with_settings(thresholds=thresholds), names, scored))
        )

    def _final(self) -> Scores:
        job, head, names = self.job, self.task.head, self.splits.metrics
        tried = self._tried() if self.splits.tried else None
        of_folds = None
        if tried and tried.folds is not None and job.options.do_train:
            of_folds = assessed(job.run, head, names, tried) if self.splits.dev else None
            self._write_suspects(tried)
        main = assessed(
            job.run, head, names, self._scored() if self.splits.dev or not tried else tried
        )
        results = as_eval_results(self._with_others(main.metrics))
        if not of_folds:
            return Scores(results, main.explain)

        def explain() -> list[Panel]:
            table, *_, cards = of_folds.explain()  # first, since both write the classes' scores
            return [*main.explain(), table, cards]

        return Scores(results | {f"folds_{n}": v for n, v in of_folds.metrics.items()}, explain)

    def _with_others(self, main: Mapping[str, float]) -> dict[str, float]:
        """The main split's metrics have plain names, and MNLI's other ends in `_mismatched`."""
        results = dict(main)
        for name in list(self.splits.dev)[1:]:
            other = measured(self.task.head, self.splits.metrics, self._scored(name))
            results |= {n + name.removeprefix("dev"): value for n, value in other.items()}
        return results

    def _scored(self, name: str | None = None) -> Scored:
        job, name = self.job, name or next(iter(self.splits.dev))
        forward = job.forward(self.task, job.options.eval_batch_size)
        scores, loss = run_classifier(self.task, forward, self.examples[name], "Evaluating")
        rows, head = self.splits.dev[name], self.task.head
        scored = Scored(rows, scores, loss, chose_model=self._chose_model())
        if self.splits.is_named_task:  # its official split counts whole
            return scored
        held_out = head.settings.held_out
        has_other_rows = held_out and not held_out.train_file  # beside --eval_file
        tunes = head.settings.metric and head.problem_type != "regression" and not has_other_rows
        return dataclasses.replace(
            scored,
            train=self.splits.train,
            seen=seen_before(job, head) if job.options.do_train else read_seen(job),
            tuned=scored.chose_model and bool(tunes),
        )

    def _chose_model(self) -> bool:
        """Whether the run that made the model evaluated on these rows as it trained."""
        job, folder = self.job, self.job.run.folder
        if not job.options.do_train and job.start.checkpoint:
            folder = run_folder_of(job.start.checkpoint.folder)
        run = read_record(posixpath.join(folder, RUN_FILE)) or {}
        return self._fingerprint() in run.get("data", ())

    def _tried(self) -> Scored:
        """The rows that trials held out, since the model has trained on them since."""
        head, rows, trials = self.task.head, self.splits.tried, self._trials()
        assert rows
        held = rows.take(trials.rows.tolist())
        is_probe, judged = trials.verdict(head, rows)
        logits = trials.probe if is_probe else trials.tuned
        scored = self._from_logits(held, tuning.calibrate(head, *judged)(logits))
        others = np.setdiff1d(np.arange(len(rows)), trials.rows).tolist()
        return dataclasses.replace(
            scored,
            train=(rows.take(others) if others else rows) if self.course else None,
            seen=text_hashes(held.texts)[~trials.is_new],
            folds=None if others else trials.trial,
            chose_model=not np.array_equal(trials.probe, trials.tuned),
            tuned=head.problem_type != "regression",
            before_refit=True,
        )

    def _trials(self) -> Trials:
        checkpoint = self.job.start.checkpoint
        if self.course:
            trials = self.course.trials
        else:
            trials = Trials.read(run_folder_of(checkpoint.folder)) if checkpoint else None
        if not trials:
            raise UserError(
                f"The model trained on every row of --train_file, and its run's {TRIALS_FILE}, "
                "with the answers from before that, is not beside it. Give --eval_file."
            )
        return trials

    def _from_logits(self, rows: Rows, logits: np.ndarray) -> Scored:
        head = self.task.head
        losses = self.task.row_losses(logits, metrics.label_array(head, rows.labels, len(rows))[:])
        return Scored(rows, tuning.probabilities(head, logits), float(np.mean(losses)))

    def _write_suspects(self, tried: Scored) -> None:
        path, records = self.job.run.path(SUSPECTS_FILE), suspects(self.task.head, tried)
        with WRITERS["csv"](path, file := io.BytesIO()) as write:
            write(records)
        self.job.run.write(SUSPECTS_FILE, file.getvalue())
        logger.info(f"Listed {counted(len(records), 'row')} whose label may be wrong in {path}.")
