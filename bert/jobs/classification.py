"""`run_classifier`: reads and checks every split first, then trains, evaluates and predicts."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.jobs.classifier_data import Splits, class_weights, read_splits
from bert.jobs.options import ClassifierOptions
from bert.jobs.stages import as_eval_results, run_stages
from bert.report.blocks import Block
from bert.report.classes import classifier_findings
from bert.report.inputs import Facts, describe
from bert.tasks.classification import metrics
from bert.tasks.classification.glue import submission_text
from bert.tasks.classification.rows import Rows
from bert.tasks.classification.task import CUT_REMEDY, Classifier, check_windowed
from bert.text.fitting import Texts, report_cut
from bert.training.job import Job
from bert.training.recipe import Recipe, original_recipe, suited_recipe
from bert.training.trainer import Evaluation, Scores

ORIGINAL_LENGTH = 128
_ROWS_AT_ONCE = 4096


def run_classifier(options: ClassifierOptions) -> None:
    files = options.train_file, options.eval_file, options.predict_file, options.data_dir
    job = Job(options, "classifier", files)
    splits = read_splits(job, options)
    rows = {**({"train": splits.train} if splits.train else {}), **splits.dev, **splits.test}
    prompt, tokenizer = splits.head.settings.get("prompt", ""), job.start.tokenizer
    texts = {
        name: Texts.encode(tokenizer, [prompt + text for text in own.first], own.second)
        for name, own in rows.items()
    }
    head = _with_settings(job, options, splits, texts)
    inputs = [_check_text(name, rows[name], texts[name], head) for name in rows]
    task = job.build(Classifier, head)
    examples = {n: task.encode(texts.pop(n), rows[n].labels, _length(head, n)) for n in rows}

    def training() -> tuple[Examples, Recipe]:
        count = len(rows["train"])
        if options.task_name:
            return examples["train"], original_recipe(options, count)
        if "score_unit" in head.settings:
            _start_near_scores(job, task, rows["train"])
        return examples["train"], suited_recipe(options, count, job.start.config, bool(splits.dev))

    def predict() -> None:
        forward = job.forward(task, options.predict_batch_size)
        for name in splits.test:
            scores, _ = task.decode(forward(examples[name], "Predicting"))
            _write_predictions(job, splits, name, scores)

    evaluation = _evaluation(job, task, splits, examples) if splits.dev else None
    title = f"Classifier, {head.problem_type}".replace("_", "-")
    run_stages(job, task, title, inputs, training=training, evaluation=evaluation, predict=predict)


def _with_settings(
    job: Job, options: ClassifierOptions, splits: Splits, texts: Mapping[str, Texts]
) -> Head:
    head, train = splits.head, splits.train
    settings: dict[str, Any] = {"long_text": "cut", **head.settings}
    if options.long_text != "auto":
        settings["long_text"] = options.long_text
    if options.task_name:
        settings["max_seq_length"] = job.max_length(ORIGINAL_LENGTH)
    else:
        settings["max_seq_length"] = job.suited_length({n: t.lengths for n, t in texts.items()})
    if (
        train
        and not (options.task_name or options.max_seq_length)
        and settings["long_text"] == "cut"
    ):
        settings |= job.with_full_length(settings["max_seq_length"])
    if train and options.class_weights:
        settings["class_weights"] = class_weights(options.class_weights, head, train)
    if train and head.problem_type == "regression" and not options.task_name:
        settings["score_unit"] = 2.0 ** round(np.log2(np.std(train.labels or 0) or 1))
    return dataclasses.replace(head, settings=settings)


def _length(head: Head, split: str) -> int:
    return head.train_length if split == "train" else head.settings["max_seq_length"]


def _check_text(name: str, rows: Rows, texts: Texts, head: Head) -> Facts:
    length, lengths = _length(head, name), texts.lengths
    if in_windows := head.settings["long_text"] == "windows":
        check_windowed(lengths.max(), f"{rows.path}, line {rows.lines[lengths.argmax()]}: the text")
    else:
        report_cut(f"{rows.path} ({name})", lengths, length, CUT_REMEDY)
    parts = texts.first, texts.second
    return describe(name, rows.path, texts.tokenizer, parts, lengths, length, in_windows)


def _start_near_scores(job: Job, task: Classifier, rows: Rows) -> None:
    old = None if job.has_new(task.head) else job.start.head("classifier")
    old_unit = old.settings.get("score_unit", 1.0) if old else 1.0
    task.fit_scale(float(np.mean(rows.labels or 0)), old_unit)


def _evaluation(
    job: Job, task: Classifier, splits: Splits, examples: Mapping[str, Examples]
) -> Evaluation:
    head, forward = task.head, job.forward(task, job.options.eval_batch_size)

    def score_split(name: str, rows: Rows) -> Scores:
        scores, losses = task.decode(forward(examples[name], "Evaluating"))
        pair = metrics.label_array(head, rows.labels, len(rows)), metrics.decide(head, scores)
        measured = {each: metrics.measure(each, head, *pair) for each in splits.metrics}
        measured["loss"] = float(losses.mean())
        return Scores(measured, functools.partial(explain, rows, scores, pair))

    def explain(rows: Rows, scores: np.ndarray, pair: tuple[np.ndarray, np.ndarray]) -> list[Block]:
        if head.problem_type != "regression":
            job.run.write_json("class_scores.json", metrics.class_scores(head, *pair))
        return classifier_findings(head, rows, scores)

    def score() -> Scores:
        """The main split's metrics have plain names, and MNLI's other ends in `_mismatched`."""
        (_, main), *others = ((name, score_split(name, rows)) for name, rows in splits.dev.items())
        measured = dict(main.metrics)
        for name, other in others:
            measured |= {n + name.removeprefix("dev"): value for n, value in other.metrics.items()}
        return Scores(as_eval_results(measured), main.explain)

    goal, fingerprint = splits.metrics[0], "".join(examples[n].fingerprint for n in splits.dev)
    return Evaluation(score, f"eval_{goal}", fingerprint, lower_is_better=goal == "rmse")


def _write_predictions(job: Job, splits: Splits, name: str, scores: np.ndarray) -> None:
    head = splits.head
    suffix = "" if name == next(iter(splits.test)) else name.removeprefix("test")
    columns = scores[:, [head.labels.index(label) for label in splits.column_labels]]
    table = "".join("\t".join(map(str, row)) + "\n" for row in columns)
    job.run.write_text(f"test{suffix}_results.tsv", table)
    if submission := splits.submission_files.get(name):
        job.run.write_text(submission, submission_text(metrics.named_predictions(head, scores)))
    parts = np.array_split(scores, len(scores) // _ROWS_AT_ONCE + 1)
    records = (record for part in parts for record in metrics.classifications(head, part))
    job.run.write_predictions(records, f"predictions{suffix}.jsonl")
