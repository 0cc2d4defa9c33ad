"""`run_classifier`: reads and checks every split first, then trains, evaluates and predicts."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bert.ahead import chunked
from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.files.frames import Frame
from bert.ragged import blocks
from bert.report.blocks import Panel
from bert.report.inputs import Facts, describe
from bert.runtime.engine import LEEWAY
from bert.runtime.forward import Forward
from bert.tables.rows import Rows
from bert.tasks.classification import metrics
from bert.tasks.classification.data import Splits, class_weights, read_splits
from bert.tasks.classification.glue import submission_text
from bert.tasks.classification.network import CUT_REMEDY, ClassifierNetwork, check_windowed
from bert.tasks.classification.options import ClassifierOptions
from bert.tasks.classification.report import classifier_findings
from bert.tasks.classification.score_file import ScoreFile
from bert.tasks.job import Job
from bert.tasks.recipes import original_recipe, suited_recipe
from bert.tasks.stages import Plan, as_eval_results
from bert.text.fitting import Texts, report_cut
from bert.training.fit import training_engine
from bert.training.recipe import Recipe
from bert.training.trainer import Evaluation, Scores

ORIGINAL_LENGTH = 128
_LOGITS_AT_ONCE = 1 << 22


def plan_classifier(job: Job, options: ClassifierOptions) -> Plan:
    splits = read_splits(job, options)
    rows = {**({"train": splits.train} if splits.train else {}), **splits.dev, **splits.test}
    prompt, tokenizer = splits.head.settings.prompt, job.start.tokenizer
    texts = {
        name: Texts.encode(tokenizer, [prompt + text for text in own.first], own.second)
        for name, own in rows.items()
    }
    head = _with_settings(job, options, splits, texts)
    inputs = [_check_text(name, rows[name], texts[name], head) for name in rows]
    task = job.build(ClassifierNetwork, head)
    examples = {n: task.encode(texts.pop(n), rows[n].labels, _length(head, n)) for n in rows}

    def training() -> tuple[Examples, Recipe]:
        count = len(rows["train"])
        if options.task_name:
            recipe = original_recipe(options, count)
        else:
            recipe = suited_recipe(options, count, job.start.config, bool(splits.dev))
        _check_memory(job, head, rows["train"], examples["train"], recipe)
        if head.settings.score_unit:
            _start_near_scores(job, task, rows["train"])
        return examples["train"], recipe

    def predict() -> None:
        forward = job.forward(task, options.predict_batch_size)
        for name in splits.test:
            scores, _ = _run(task, forward, examples[name], "Predicting")
            _write_predictions(job, splits, name, scores)

    evaluation = _evaluation(job, task, splits, examples) if splits.dev else None
    title = f"Classifier, {head.problem_type}".replace("_", "-")
    return Plan(task, title, inputs, training, evaluation, predict)


def _with_settings(
    job: Job, options: ClassifierOptions, splits: Splits, texts: Mapping[str, Texts]
) -> Head:
    head, train, settings = splits.head, splits.train, splits.head.settings
    long_text = settings.long_text or "cut" if options.long_text == "auto" else options.long_text
    lengths = {name: own.lengths for name, own in texts.items()}
    length = job.max_length(ORIGINAL_LENGTH) if options.task_name else job.suited_length(lengths)
    head = head.with_settings(long_text=long_text, max_seq_length=length)
    if train and not (options.task_name or options.max_seq_length) and long_text == "cut":
        head = head.with_settings(**job.with_full_length(length))
    if train and isinstance(frame := options.train_file, Frame):
        head = head.with_settings(typed_labels=_has_typed_labels(frame, head))
    if train and options.pooling not in (None, "auto"):
        head = head.with_settings(pooling=options.pooling)
    if train and options.class_weights:
        head = head.with_settings(class_weights=class_weights(options.class_weights, head, train))
    if train and head.problem_type == "regression" and not options.task_name:
        head = head.with_settings(score_unit=2.0 ** round(np.log2(np.std(train.labels or 0) or 1)))
    return head


def _has_typed_labels(frame: Frame, head: Head) -> bool:
    """Whether the classes are numbers or booleans, so that each one's name is its value as JSON."""
    columns = head.settings.columns
    if not columns or len(columns.label) != 1 or head.problem_type == "regression":
        return False
    cells = (row.get(columns.label[0]) for row in frame.rows)
    values = (value for cell in cells for value in (cell if isinstance(cell, list) else [cell]))
    return all(isinstance(value, int | float | None) for value in values)


def _length(head: Head, split: str) -> int:
    return head.settings.train_length if split == "train" else head.settings.max_seq_length


def _check_text(name: str, rows: Rows, texts: Texts, head: Head) -> Facts:
    length, lengths = _length(head, name), texts.lengths
    if in_windows := head.settings.long_text == "windows":
        check_windowed(lengths.max(), f"{rows.path}, line {rows.lines[lengths.argmax()]}: the text")
    else:
        report_cut(f"{rows.path} ({name})", lengths, length, CUT_REMEDY)
    parts = texts.first, texts.second
    return describe(name, rows.path, texts.tokenizer, parts, lengths, length, in_windows)


def _check_memory(job: Job, head: Head, rows: Rows, examples: Examples, recipe: Recipe) -> None:
    """A row's windows train in one pass, since its loss depends on them all."""
    options, config, length = job.options, job.start.config, head.settings.train_length
    longest = int(examples.ids.lengths.argmax())
    tokens = len(examples.ids[longest])
    if tokens <= length or options.micro_batch_size or job.run.resumed():
        return
    engine = training_engine(config, length, examples, recipe, job.hardware)
    slots = engine.shapes.round_up(tokens + 1)
    if slots > LEEWAY * engine.most_tokens(config, length, 0):
        raise UserError(
            f"{rows.path}, line {rows.lines[longest]}: the text's windows hold {tokens:,} tokens, "
            f"and training on them needs about "
            f"{slots * engine.bytes_per_token(config, length, 0) / 1e9:.0f} GB of memory. Shorten "
            "the text or divide it. If you have that much memory, add --micro_batch_size=1."
        )


def _run(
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


def _start_near_scores(job: Job, task: ClassifierNetwork, rows: Rows) -> None:
    old = None if job.has_new(task.head) else job.start.head("classifier")
    old_unit = old and old.typed(task.settings_class).settings.score_unit
    task.fit_scale(float(np.mean(rows.labels or 0)), old_unit or 1.0)


def _evaluation(
    job: Job, task: ClassifierNetwork, splits: Splits, examples: Mapping[str, Examples]
) -> Evaluation:
    head, forward = task.head, job.forward(task, job.options.eval_batch_size)

    def score_split(name: str, rows: Rows) -> Scores:
        scores, loss = _run(task, forward, examples[name], "Evaluating")
        truth = metrics.label_array(head, rows.labels, len(rows))
        measured = metrics.measure_all(splits.metrics, head, truth, scores) | {"loss": loss}
        return Scores(measured, functools.partial(explain, rows, truth, scores))

    def explain(rows: Rows, truth: Any, scores: ScoreFile) -> list[Panel]:
        if head.problem_type != "regression":
            outcomes = metrics.compare(head, truth, scores).outcomes
            job.run.write_json("class_scores.json", metrics.outcome_scores(head, outcomes))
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


def _write_predictions(job: Job, splits: Splits, name: str, scores: ScoreFile) -> None:
    def parts() -> Iterator[np.ndarray]:
        return (scores[rows] for rows in blocks(scores.shape))

    head = splits.head
    suffix = "" if name == next(iter(splits.test)) else name.removeprefix("test")
    places = {label: place for place, label in enumerate(head.labels)}
    columns = [places[label] for label in splits.column_labels]
    lines = ("\t".join(map(str, row)) + "\n" for part in parts() for row in part[:, columns])
    job.run.write_lines(f"test{suffix}_results.tsv", map(str.encode, lines))
    if submission := splits.submission_files.get(name):
        job.run.write(
            submission, submission_text(metrics.named_predictions(head, scores[:])).encode()
        )
    records = (record for part in parts() for record in metrics.classifications(head, part))
    job.run.write_predictions(records, f"predictions{suffix}.jsonl")
