"""The rows and labels that `run_classifier` works on, from a named task or from users' tables."""

import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from bert.checkpoints.head import Head
from bert.checkpoints.start import SCORE
from bert.errors import UserError, listed, quoted
from bert.files.frames import Frame, Source
from bert.tables.columns import ColumnOptions, Columns, choose_columns, read_rows
from bert.tables.holding_out import can_hold_out
from bert.tables.rows import Rows, to_number
from bert.tasks.classification.glue import load_task
from bert.tasks.classification.metrics import DEFAULT_METRICS, check_metric
from bert.tasks.classification.network import ClassifierSettings
from bert.tasks.classification.options import ClassifierOptions
from bert.tasks.classification.tuning import uses_thresholds
from bert.tasks.job import Job
from bert.tasks.own_data import HeldOut, read_own_data, usual_held_out

logger = logging.getLogger(__name__)

_FEW_ROWS = 2000  # below this, the held-out rows are worth a second training
_TRIAL_SHARE = 0.2
_IMBALANCE = 4  # times as many rows of the commonest label as of the rarest
_MOST_FOLD_LOGITS = 20_000_000


@dataclasses.dataclass(frozen=True)
class Splits:
    """A split that the run doesn't need is absent. The first of `dev` or `test` is the main one."""

    head: Head[ClassifierSettings]
    metrics: tuple[str, ...]
    train: Rows | None
    dev: Mapping[str, Rows]
    test: Mapping[str, Rows]
    column_labels: tuple[str, ...]  # the order of test_results.tsv
    submission_files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_named_task: bool = False
    held_out: Rows | None = None  # for the thresholds, where `dev` is a file of its own
    tried: Rows | None = None  # the training rows, if trials held some of them out


def read_splits(job: Job, options: ClassifierOptions, taught: Head | None = None) -> Splits:
    """A student takes its labels, in their order, from the teacher's head."""
    if options.task_name:
        return _named_task(options, job.trained_head, taught)
    return _tables(job, options, taught)


def _named_task(options: ClassifierOptions, trained: Head | None, taught: Head | None) -> Splits:
    name, folder = str(options.task_name), str(options.data_dir)
    task = load_task(name, folder, options.language, options.encoding)
    labels = task.labels or SCORE
    head = Head(
        "classifier", labels, "single_label" if task.labels else "regression", ClassifierSettings()
    )
    if model := trained or taught:
        head = dataclasses.replace(trained or head, labels=_in_model_order(model, head, task.name))
    evaluates = options.do_eval or options.evaluates_in_training
    train = task.train() if options.do_train else None
    if train:
        train.log_labels()
    return Splits(
        head,
        _headed_by(options.metric, head, [*task.metrics, *(["accuracy"] if task.labels else [])]),
        train,
        {name: read() for name, read in task.dev.items() if evaluates},
        {name: read() for name, read in task.test.items() if options.do_predict},
        labels,
        task.submission_files,
        is_named_task=True,
    )


def _headed_by(metric: str | None, head: Head, names: Sequence[str]) -> tuple[str, ...]:
    if metric and metric not in names:
        check_metric(head, metric)
    return tuple(dict.fromkeys(filter(None, [metric, *names])))


def _in_model_order(trained: Head, wanted: Head, task: str) -> tuple[str, ...]:
    """The task's labels, by name where the model has the same names, or else by number."""
    by_name = {label.casefold(): label for label in wanted.labels}
    if sorted(by_name) == sorted(label.casefold() for label in trained.labels):
        return tuple(by_name[label.casefold()] for label in trained.labels)
    numbers = tuple(map(str, range(len(wanted.labels))))
    is_alike = (trained.problem_type, len(trained.labels)) == (wanted.problem_type, len(numbers))
    if is_alike and (numbers in (trained.labels, wanted.labels) or wanted.labels == SCORE):
        logger.info(f"Taking the model's {listed(trained.labels)} as {listed(wanted.labels)}.")
        return wanted.labels
    raise UserError(
        f"The model was trained for the labels {listed(trained.labels)}, but {task} has "
        f"{listed(wanted.labels)}. Train it for this task, or use another model."
    )


def _tables(job: Job, options: ClassifierOptions, taught: Head | None) -> Splits:
    model = job.trained_head or taught
    known = model.labels if model else None
    if options.do_train and options.train_file:
        columns, flags = _new_columns(options, taught), ColumnOptions(header=options.header)
    else:
        assert model
        columns, flags = _models_columns(options, model), ColumnOptions(header=options.header)
        if model.settings.columns:  # otherwise `columns` follows the flags
            flags = ColumnOptions.taken_from(options)

    label = options.label_column or ",".join(columns.label)
    class_names = model.settings.class_names if model else ()
    if isinstance(options.train_file, Frame) and not model:
        class_names = tuple(options.train_file.class_names.get(label, ()))

    def read(path: Source, name: str) -> Rows:
        nonlocal known
        if isinstance(path, Frame):
            path = _by_class_name(path, label, class_names, known or ())
        rows = read_rows(
            path, columns, options.encoding, labelled=name != "test", known=known, flags=flags
        )
        rows.log_labels()
        if taught and name != "test":
            rows.check_labels(taught.labels, "the teacher's labels")
        known = known or tuple(rows.label_names())  # the training file is read first
        if name == "train" and len(set(rows.labels or ())) < 2:
            raise UserError(f"{path}: every row has the same label, so there is nothing to learn.")
        return rows

    head = job.trained_head or (taught and _students(options, taught, columns))

    def adapt(train: Rows, usual: HeldOut | None) -> HeldOut | None:
        nonlocal head
        labels = SCORE if columns.problem_type == "regression" else tuple(train.label_names())
        settings = ClassifierSettings(columns=columns, class_names=class_names)
        head = head or Head("classifier", labels, columns.problem_type, settings)
        if job.first_release_run():
            options.refuse("folds metric", "can't change a run that has begun.")
            return usual
        head = head.with_settings(metric=options.metric or _suited_metric(head, train))
        return _suited_held_out(options, head, train, usual)

    rows, held_out = read_own_data(job, options, read, adapt)
    assert head
    if options.do_train:
        head = head.with_settings(held_out=held_out)
    elif held_out and held_out.trials:
        reason = "needs --eval_file, since the model has trained on every row of --train_file."
        options.refuse("max_seq_length long_text precision", reason)
    if "dev" in rows:
        rows["dev"].check_labels(head.labels)
    dev, test = ({n: own for n, own in rows.items() if n == name} for name in ("dev", "test"))
    return Splits(
        head,
        _headed_by(head.settings.metric, head, DEFAULT_METRICS[columns.problem_type]),
        rows.get("train") if options.do_train else None,
        dev,
        test,
        head.labels,
        held_out=rows.get("held out"),
        tried=rows["train"] if held_out and held_out.trials else None,
    )


def _students(options: ClassifierOptions, taught: Head, columns: Columns) -> Head:
    """Without labels of its own to tune thresholds on, it takes the teacher's."""
    old, usual = taught.settings, DEFAULT_METRICS[columns.problem_type][0]
    metric = options.metric or old.metric or usual
    settings = ClassifierSettings(
        columns=columns if columns.text else None,
        long_text=old.long_text,
        typed_labels=old.typed_labels,
        class_names=old.class_names,
        metric=metric,
        thresholds=None if options.train_file or metric != old.metric else old.thresholds,
    )
    return dataclasses.replace(taught, settings=settings)


def _suited_metric(head: Head, train: Rows) -> str:
    """With rare labels, the usual metrics reward a model that never gives them."""
    counts = train.label_counts().values()
    is_imbalanced = counts and max(counts) >= _IMBALANCE * min(counts)
    return "macro_f1" if is_imbalanced else DEFAULT_METRICS[str(head.problem_type)][0]


def _suited_held_out(
    options: ClassifierOptions, head: Head, train: Rows, usual: HeldOut | None
) -> HeldOut | None:
    if options.folds:
        if len(train) * len(head.labels) > _MOST_FOLD_LOGITS:
            raise UserError(
                f"--folds keeps a score for each row and label, and at most {_MOST_FOLD_LOGITS:,}. "
                f"{train.path} has {len(train):,} rows of {len(head.labels):,} labels."
            )
        return replace(usual_held_out(options), share=1 / options.folds, trials=options.folds)
    tunes = uses_thresholds(head) and not options.class_weights and options.eval_share != 0
    if options.eval_file and options.may_evaluate and tunes and can_hold_out(train):
        usual = usual_held_out(options)
    keeps_out = options.eval_share or options.evaluates_in_training or options.teacher
    if not usual or len(train) >= _FEW_ROWS or keeps_out:
        return usual
    is_possible = options.do_eval or can_hold_out(train)  # else each label has one example
    return replace(usual, share=_TRIAL_SHARE, trials=1) if is_possible else None


def _by_class_name(
    frame: Frame, column: str, class_names: Sequence[str], labels: Sequence[str]
) -> Frame:
    """A dataset may number its classes in another order than the model does."""
    ours: dict[str, int | str] = {name.casefold(): n for n, name in enumerate(class_names)}
    ours = ours or {name.casefold(): name for name in labels}
    theirs = frame.class_names.get(column, [])
    if not any(name.casefold() in ours and not name.isdecimal() for name in theirs):
        return frame
    by_number = {number: ours.get(name.casefold(), name) for number, name in enumerate(theirs)}

    def renamed(cell: Any) -> Any:
        return list(map(renamed, cell)) if isinstance(cell, list) else by_number.get(cell, cell)

    return Frame(frame.name, [row | {column: renamed(row.get(column))} for row in frame.rows])


def _new_columns(options: ClassifierOptions, taught: Head | None) -> Columns:
    flags = ColumnOptions.taken_from(options)
    if taught:
        if flags.problem_type not in (None, taught.problem_type):
            options.refuse("problem_type", f"differs from the teacher's, {taught.problem_type}.")
        flags = dataclasses.replace(flags, problem_type=taught.problem_type)
    return choose_columns(options.train_file or "", flags)


def _models_columns(options: ClassifierOptions, trained: Head) -> Columns:
    """Those that the model was trained with, or else those of the first table."""
    flags = ColumnOptions.taken_from(options)
    if stored := trained.settings.columns:
        separator = flags.label_separator or stored.label_separator
        return dataclasses.replace(
            stored, problem_type=str(trained.problem_type), label_separator=separator
        )
    path = (options.eval_file or options.train_file) if options.do_eval else options.predict_file
    if not path:  # a student's unlabelled texts are the only data
        return Columns([], problem_type=str(trained.problem_type))
    flags = dataclasses.replace(flags, problem_type=trained.problem_type)
    ranks = len(trained.labels) == 1
    columns = choose_columns(path, flags, labelled=bool(options.do_eval), ranks=ranks)
    return dataclasses.replace(columns, problem_type=str(trained.problem_type))


def class_weights(flag: str, head: Head, train: Rows) -> list[float]:
    """For multi-label rows, a weight applies to the rows that have the label."""
    if head.problem_type == "regression":
        raise UserError("--class_weights needs classes, but the labels here are scores.")
    if flag == "balanced":
        is_single = head.problem_type == "single_label"
        counts = train.label_counts()
        sizes = [max(counts[label], 1) for label in head.labels]
        if is_single:
            return [len(train) / len(sizes) / size for size in sizes]
        return [max(len(train) - size, 1) / size for size in sizes]
    weights = dict.fromkeys(head.labels, 1.0)
    by_folded = {label.casefold(): label for label in head.labels}
    for entry in re.findall(r".*?=[^,=]*(?:,|$)|.+", flag):  # a label may hold commas
        entry = entry.removesuffix(",")
        label, _, number = (part.strip() for part in entry.rpartition("="))
        label = label if label in weights else by_folded.get(label.casefold(), label)
        weight = to_number(number)
        if label not in weights or weight is None or weight <= 0:
            raise UserError(
                f"--class_weights: {quoted(entry)} should be label=weight, with a weight above 0 "
                f"and one of the labels {listed(head.labels)}."
            )
        weights[label] = weight
    return list(weights.values())
