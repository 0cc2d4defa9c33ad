"""`run_classifier`: reads and checks every split first, then trains, evaluates and predicts."""

import contextlib
import functools
from collections.abc import Iterator, Mapping

import numpy as np

from bert.batch import Examples
from bert.checkpoints.declarations import read_declared
from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.files.frames import Frame
from bert.ragged import blocks
from bert.report.inputs import Facts, describe
from bert.runtime.engine import LEEWAY
from bert.tables.rows import Rows
from bert.tasks.classification import metrics
from bert.tasks.classification.course import Course, Part
from bert.tasks.classification.data import Splits, class_weights, read_splits
from bert.tasks.classification.distillation import (
    ClassifierLessons,
    joined,
    likeness,
    read_unlabelled,
)
from bert.tasks.classification.glue import submission_text
from bert.tasks.classification.network import CUT_REMEDY, ClassifierNetwork, check_windowed
from bert.tasks.classification.options import ClassifierOptions
from bert.tasks.classification.probe import with_label_names
from bert.tasks.classification.score_file import ScoreFile
from bert.tasks.classification.scoring import Scoring, run_classifier
from bert.tasks.classification.tuning import enough_rows
from bert.tasks.distillation.comparison import side_by_side
from bert.tasks.distillation.teacher import Teacher
from bert.tasks.job import Job
from bert.tasks.recipes import original_recipe, own_data_recipe
from bert.tasks.seen_texts import seen_before, text_hashes, write_seen
from bert.tasks.stages import Plan
from bert.text.fitting import Texts, report_cut
from bert.training.fit import Rehearse, training_engine
from bert.training.recipe import Recipe

ORIGINAL_LENGTH = 128
_TRAINED = "train", "unlabelled"


def plan_classifier(job: Job, options: ClassifierOptions) -> Plan:
    teacher = Teacher.of(job, options, ClassifierNetwork.kind)
    teaching = teacher if options.do_train else None
    splits = read_splits(job, options, teaching.model.task.head if teaching else None)
    unlabelled = read_unlabelled(teaching, splits) if teaching else None
    named = {"train": splits.train, "unlabelled": unlabelled, "held out": splits.held_out}
    rows = {name: own for name, own in {**named, **splits.dev, **splits.test}.items() if own}
    prompt, tokenizer = splits.head.settings.prompt, job.start.tokenizer

    def tokenized(own: Rows) -> Texts:
        return Texts.encode(tokenizer, [prompt + text for text in own.first], own.second)

    texts = {name: tokenized(own) for name, own in rows.items()}
    train = joined(splits.train, unlabelled) if teaching else splits.train
    head = _with_settings(job, options, splits, texts, teaching)
    inputs = [_check_text(name, rows[name], texts[name], head) for name in rows]
    task = job.build(ClassifierNetwork, head)
    rows.pop("unlabelled", None)
    if train:
        adds_names = not (teaching or head.settings.reads_pooler)
        rows["train"] = with_label_names(head, train) if adds_names else train
        if rows["train"] is not splits.train:
            texts["train"] = tokenized(rows["train"])
    examples = {n: task.encode(texts.pop(n), rows[n].labels, _length(head, n)) for n in rows}
    lessons = teaching and ClassifierLessons(teaching, rows["train"], examples["train"], splits)
    course = _course(job, options, task, splits, examples, train) if train else None

    def training() -> tuple[Examples, Recipe]:
        data = lessons.examples if lessons else examples["train"]
        if options.task_name:
            recipe = original_recipe(options, len(data))
        else:
            is_probed = bool(course and course.has_probe)
            picks_step = bool(splits.dev) and not splits.tried
            recipe = own_data_recipe(job, options, data, picks_step, is_probed)
        _check_memory(job, head, rows["train"], data, recipe)
        return data, recipe

    def prepare(rehearse: Rehearse) -> bool:
        assert train
        taught = lessons and lessons.learn()
        if taught and course:
            course.train = taught
        if head.settings.score_unit:
            _start_near_scores(job, task, taught.rows if taught else train)
        if not options.task_name:
            write_seen(job, task.head, train.texts)
        return bool(course and course.prepare(rehearse))

    def predict() -> None:
        forward = job.forward(task, options.predict_batch_size)
        for name in splits.test:
            scores, _ = run_classifier(task, forward, examples[name], "Predicting")
            _write_predictions(job, task.head, splits, name, scores)

    return Plan(
        task,
        f"Classifier, {head.problem_type}".replace("_", "-"),
        inputs,
        training,
        Scoring(job, task, splits, examples, course).evaluation(),
        predict,
        prepare=prepare,
        finish=course.finish if course else lambda: None,
        compare=side_by_side(teacher, functools.partial(likeness, splits)),
    )


def _course(
    job: Job,
    options: ClassifierOptions,
    task: ClassifierNetwork,
    splits: Splits,
    examples: Mapping[str, Examples],
    train: Rows,
) -> Course | None:
    """Only for training on a user's table, and not in a run that began without it."""
    if not task.head.settings.metric:
        return None
    seen = np.r_[text_hashes(train.texts), seen_before(job, task.head)]

    def new_part(name: str, rows: Rows | None) -> Part | None:
        if not rows or splits.tried:
            return None
        new = np.flatnonzero(~np.isin(text_hashes(rows.texts), seen))
        some = new[enough_rows(len(new), len(task.head.labels))]
        return Part(rows, examples[name]).take(some) if len(some) else None

    dev = new_part("dev", splits.dev.get("dev"))
    held_out = new_part("held out", splits.held_out) if options.eval_file else dev
    return Course(job, task, Part(train, examples["train"]), dev, held_out)


def _with_settings(
    job: Job,
    options: ClassifierOptions,
    splits: Splits,
    texts: Mapping[str, Texts],
    teacher: Teacher | None,
) -> Head:
    head, train, settings = splits.head, splits.train, splits.head.settings
    long_text = settings.long_text or "cut" if options.long_text == "auto" else options.long_text
    lengths = {name: own.lengths for name, own in texts.items()}
    if trained := [name for name in _TRAINED if name in texts]:
        lengths["train"] = np.concatenate([lengths[name] for name in trained])
    length = job.max_length(ORIGINAL_LENGTH) if options.task_name else job.suited_length(lengths)
    head = head.with_settings(long_text=long_text, max_seq_length=length)
    if not options.do_train:
        return head
    if teacher:
        head = head.with_settings(teacher=teacher.fingerprint)
    if train and options.class_weights:
        head = head.with_settings(class_weights=class_weights(options.class_weights, head, train))
    if options.task_name:
        return head
    if not options.max_seq_length and long_text == "cut":
        head = head.with_settings(**job.with_full_length(length))
    if isinstance(frame := options.train_file, Frame) and not teacher:
        head = head.with_settings(typed_labels=_has_typed_labels(frame, head))
    if not job.first_release_run():
        has_pairs = bool(train.second if train else len(texts["unlabelled"].second.values))
        head = head.with_settings(pooling=_pooling(job, options, head, has_pairs))
    if head.problem_type == "regression":
        unit = teacher and teacher.model.task.head.settings.score_unit
        deviation = np.std(train.labels or 0) if train else unit
        head = head.with_settings(score_unit=2.0 ** round(np.log2(deviation or 1)))
    return head


def _pooling(job: Job, options: ClassifierOptions, head: Head, has_pairs: bool) -> str:
    """A head that trains further stays as it is. Pairs keep the head that rerankers have."""
    checkpoint, old = job.start.checkpoint, job.start.head("classifier")
    if options.pooling not in (None, "auto"):
        return str(options.pooling)
    if old and (old.labels, old.problem_type) == (head.labels, head.problem_type):
        return old.settings.get("pooling") or "pooler"
    if has_pairs or not checkpoint:
        return "pooler"
    with contextlib.suppress(UserError):  # vectors that we can't give are no obstacle here
        if (ways := read_declared(checkpoint.folder).pooling) in (("cls",), ("max",)):
            return ways[0]
    return "mean"


def _has_typed_labels(frame: Frame, head: Head) -> bool:
    """Whether the classes are numbers or booleans, so that each one's name is its value as JSON."""
    columns = head.settings.columns
    if not columns or len(columns.label) != 1 or head.problem_type == "regression":
        return False
    cells = (row.get(columns.label[0]) for row in frame.rows)
    values = (value for cell in cells for value in (cell if isinstance(cell, list) else [cell]))
    return all(isinstance(value, int | float | None) for value in values)


def _length(head: Head, split: str) -> int:
    return head.settings.train_length if split in _TRAINED else head.settings.max_seq_length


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


def _start_near_scores(job: Job, task: ClassifierNetwork, rows: Rows) -> None:
    old = None if job.has_new(task.head) else job.start.head("classifier")
    old_unit = old and old.typed(task.settings_class).settings.score_unit
    task.fit_scale(float(np.mean(rows.labels or 0)), old_unit or 1.0)


def _write_predictions(job: Job, head: Head, splits: Splits, name: str, scores: ScoreFile) -> None:
    def parts() -> Iterator[np.ndarray]:
        return (scores[rows] for rows in blocks(scores.shape))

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
