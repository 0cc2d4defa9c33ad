"""`run_classifier`: reads and checks every split first, then trains, evaluates and predicts."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.files import writing
from bert.jobs.classifier_data import Splits, class_weights, read_splits
from bert.jobs.options import ClassifierOptions
from bert.jobs.own_data import write_json, write_json_lines
from bert.report.classes import classifier_findings
from bert.report.inputs import Facts, describe
from bert.report.run import Report
from bert.tasks.classification import metrics as class_metrics
from bert.tasks.classification.task import MOST_WINDOWED_TOKENS, Classifier
from bert.tasks.glue import submission_text
from bert.tasks.rows import Rows
from bert.text.fitting import Texts, covering_length, report_cut
from bert.text.tokenizer import warn_if_many_unknown
from bert.training.forward import Forward
from bert.training.job import Job
from bert.training.recipe import original_recipe, suited_recipe
from bert.training.trainer import Evaluation

logger = logging.getLogger(__name__)

ORIGINAL_LENGTH = 128
_ROWS_AT_ONCE = 4096


def run_classifier(options: ClassifierOptions) -> None:
    inputs = options.train_file, options.eval_file, options.predict_file, options.data_dir
    job = Job(options, "classifier", inputs)
    splits = read_splits(options, job.trained_head, job.start.head_size("classifier"))
    rows = {"train": splits.train} if splits.train else {}
    rows |= {**splits.dev, **splits.test}
    texts = {n: Texts.encode(job.start.tokenizer, r.first, r.second) for n, r in rows.items()}
    head = _with_settings(options, job, splits, texts)
    facts = [_check_text(name, rows[name], texts[name], head) for name in rows]
    task = job.build(Classifier, head)
    examples = {name: task.encode(texts.pop(name), rows[name].labels) for name in rows}
    evaluator = _Evaluator(job, task, splits, examples)

    with Report(job, f"Classifier, {head.problem_type}".replace("_", "-"), facts) as report:
        if splits.train:
            _train(options, evaluator, splits.train)
        if options.do_eval or (splits.train and splits.dev):
            report.add(evaluator.metrics(report))
        if options.do_eval:
            job.write_results(report.metrics)
        if options.do_predict:
            forward = job.forward(task, options.predict_batch_size)
            for name in splits.test:
                scores, _ = task.decode(forward(examples[name], "Predicting"))
                _write_predictions(job, splits, name, scores)


def _check_text(name: str, rows: Rows, texts: Texts, head: Head) -> Facts:
    place, length = f"{rows.path} ({name})", head.settings["max_seq_length"]
    in_windows, lengths = head.settings["long_text"] == "windows", texts.lengths
    warn_if_many_unknown(texts.tokenizer, texts.first, place)
    if not in_windows:
        report_cut(place, lengths, length, "--long_text=windows reads it all.")
    elif lengths.max() > MOST_WINDOWED_TOKENS:
        raise UserError(
            f"{rows.path}, line {rows.lines[lengths.argmax()]}: the text has {lengths.max():,} "
            f"tokens, but --long_text=windows reads at most {MOST_WINDOWED_TOKENS:,} in a row. "
            "Shorten it, or divide it."
        )
    parts = texts.first, texts.second
    return describe(name, rows.path, texts.tokenizer, parts, lengths, length, in_windows)


def _train(options: ClassifierOptions, evaluator: "_Evaluator", rows: Rows) -> None:
    job, task, splits = evaluator.job, evaluator.task, evaluator.splits
    if options.task_name:
        recipe = original_recipe(options, len(rows))
    else:
        recipe = suited_recipe(options, len(rows), job.start.config, bool(splits.dev))
    if "score_unit" in task.head.settings:
        old = None if job.has_new(task.head) else job.start.head("classifier")
        old_unit = old.settings.get("score_unit", 1.0) if old else 1.0
        task.fit_scale(float(np.mean(rows.labels or 0)), old_unit)
    fingerprint = "".join(evaluator.examples[name].fingerprint for name in splits.dev)
    evaluation = Evaluation(evaluator.metrics, f"eval_{splits.metrics[0]}", fingerprint)
    job.train(task, evaluator.examples["train"], recipe, evaluation if splits.dev else None)


def _with_settings(
    options: ClassifierOptions, job: Job, splits: Splits, texts: dict[str, Texts]
) -> Head:
    head, train = splits.head, splits.train
    settings: dict[str, Any] = {"long_text": "cut", **head.settings}
    if options.long_text != "auto":
        settings["long_text"] = options.long_text
    if options.task_name:
        default = ORIGINAL_LENGTH
    elif train:
        default = covering_length(texts["train"].lengths)
    else:  # so that no row's answer depends on the other rows
        default = max(covering_length(each.lengths, share=1) for each in texts.values())
    settings["max_seq_length"] = job.max_length(default)
    if train and options.class_weights:
        settings["class_weights"] = class_weights(options.class_weights, head, train)
    if train and head.problem_type == "regression" and not options.task_name:
        settings["score_unit"] = 2.0 ** round(np.log2(np.std(train.labels or 0) or 1))
    return dataclasses.replace(head, settings=settings)


@dataclasses.dataclass
class _Evaluator:
    job: Job
    task: Classifier
    splits: Splits
    examples: dict[str, Examples]

    @functools.cached_property
    def forward(self) -> Forward:
        return self.job.forward(self.task, self.job.options.eval_batch_size)

    def metrics(self, report: Report | None = None) -> dict[str, float]:
        """The main split's metrics have plain names, and MNLI's other ends in `_mismatched`."""
        metrics: dict[str, float] = {}
        for name, rows in self.splits.dev.items():
            suffix = name.removeprefix("dev") if metrics else ""
            own = self._measure(name, rows, None if metrics else report)
            metrics |= {f"eval_{metric}{suffix}": value for metric, value in own.items()}
        return metrics | {"loss": metrics["eval_loss"]}

    def _measure(self, name: str, rows: Rows, report: Report | None) -> dict[str, float]:
        head = self.task.head
        scores, losses = self.task.decode(self.forward(self.examples[name], "Evaluating"))
        pair = (
            class_metrics.label_array(head, rows.labels, len(rows)),
            class_metrics.decide(head, scores),
        )
        if report:
            report.add({}, classifier_findings(head, rows, scores))
        if report and self.job.options.do_eval and head.problem_type != "regression":
            by_class = class_metrics.class_scores(head, *pair)
            write_json(self.job.run.path("class_scores.json"), by_class)
        measured = {each: class_metrics.measure(each, head, *pair) for each in self.splits.metrics}
        return {**measured, "loss": float(losses.mean())}


def _write_predictions(job: Job, splits: Splits, name: str, scores: np.ndarray) -> None:
    head = splits.head
    suffix = "" if name == next(iter(splits.test)) else name.removeprefix("test")
    columns = scores[:, [head.labels.index(label) for label in splits.column_labels]]
    table = "".join("\t".join(map(str, row)) + "\n" for row in columns)
    writing.write_bytes(job.run.path(f"test{suffix}_results.tsv"), table.encode())

    parts = np.array_split(scores, len(scores) // _ROWS_AT_ONCE + 1)
    records = (record for part in parts for record in class_metrics.classifications(head, part))
    path = job.run.path(f"predictions{suffix}.jsonl")
    write_json_lines(path, records)
    if submission := splits.submission_files.get(name):
        labels = class_metrics.named_predictions(head, scores)
        writing.write_bytes(job.run.path(submission), submission_text(labels).encode())
    logger.info(f"Wrote {len(scores):,} predictions to {path}.")
