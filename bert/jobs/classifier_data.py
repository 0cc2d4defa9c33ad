"""The rows and labels that `run_classifier` works on, from a named task or from users' tables."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.jobs.options import ClassifierOptions
from bert.jobs.own_data import held_out_settings, require_files
from bert.tasks.classification.metrics import DEFAULT_METRICS
from bert.tasks.columns import Columns, choose_columns, read_rows
from bert.tasks.glue import load_task
from bert.tasks.rows import Rows, hold_out, listed, quoted, to_number

logger = logging.getLogger(__name__)

SCORE = ("score",)  # the one output of a regression


@dataclasses.dataclass(frozen=True)
class Splits:
    """A split that the run doesn't need is absent. The first of `dev` or `test` is the main one."""

    head: Head
    metrics: tuple[str, ...]
    train: Rows | None
    dev: Mapping[str, Rows]
    test: Mapping[str, Rows]
    column_labels: tuple[str, ...]  # the order of test_results.tsv
    submission_files: Mapping[str, str] = dataclasses.field(default_factory=dict)


def read_splits(options: ClassifierOptions, trained: Head | None, outputs: int) -> Splits:
    """`trained` is the head to use when there is no training, and `outputs` its size."""
    files = options.train_file or options.eval_file or options.predict_file
    if bool(options.task_name) == bool(files):
        raise UserError(
            "Give either --task_name with --data_dir, or tables of your own as --train_file, "
            "--eval_file and --predict_file."
        )
    if trained and not trained.labels:
        unnamed = SCORE if trained.problem_type == "regression" else map(str, range(outputs))
        trained = dataclasses.replace(trained, labels=tuple(unnamed))
    return _named_task(options, trained) if options.task_name else _tables(options, trained)


def _named_task(options: ClassifierOptions, trained: Head | None) -> Splits:
    if not options.data_dir:
        raise UserError("--task_name needs --data_dir, the folder with the task's files.")
    task = load_task(str(options.task_name), options.data_dir, options.language, options.encoding)
    labels = task.labels or SCORE
    head = Head("classifier", labels, "single_label" if task.labels else "regression")
    if trained:
        head = dataclasses.replace(trained, labels=_in_model_order(trained, head, task.name))
    evaluates = options.do_eval or options.eval_steps or options.early_stopping_patience
    return Splits(
        head,
        tuple(dict.fromkeys([*task.metrics, *(["accuracy"] if task.labels else [])])),
        task.train() if options.do_train else None,
        {name: read() for name, read in task.dev.items() if evaluates},
        {name: read() for name, read in task.test.items() if options.do_predict},
        labels,
        task.submission_files,
    )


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
        f"{listed(wanted.labels)}. Add --do_train, or use a model for this task."
    )


def _tables(options: ClassifierOptions, trained: Head | None) -> Splits:
    require_files(options)
    columns = _columns(options, trained)

    def read(path: Any, labelled: bool = True) -> Rows:
        return read_rows(path, columns, options.encoding, labelled=labelled)

    evaluates = options.do_train or options.do_eval
    train, dev = None, read(options.eval_file) if options.eval_file and evaluates else None
    held_out = held_out_settings(options, trained)
    if options.do_train or (evaluates and not dev):
        train = read(options.train_file)
    head = trained or _new_head(train, columns, held_out)
    if train and held_out:
        train, dev = hold_out(train, held_out["share"], held_out["seed"])
        logger.info(f"Holding out {len(dev):,} rows of {dev.path} for evaluation.")
    if dev:
        dev.check_labels(head.labels)
    test = {"test": read(options.predict_file, labelled=False)} if options.do_predict else {}
    metrics = DEFAULT_METRICS[columns.problem_type]
    train = train if options.do_train else None
    return Splits(head, metrics, train, {"dev": dev} if dev else {}, test, head.labels)


def _columns(options: ClassifierOptions, trained: Head | None) -> Columns:
    """Those that the model was trained with, unless flags name others."""
    if not trained:
        return choose_columns(str(options.train_file), options)
    if stored := trained.settings.get("columns"):
        named = {
            role: [name.strip() for name in flag.split(",")]
            for role in ("text", "text_pair", "label")
            if (flag := getattr(options, f"{role}_column")) and flag != ",".join(stored[role])
        }
        separator = options.label_separator or stored["label_separator"]
        return Columns(**{**stored, **named, "label_separator": separator})
    path = (options.eval_file or options.train_file) if options.do_eval else options.predict_file
    options = dataclasses.replace(options, problem_type=trained.problem_type)
    columns = choose_columns(str(path), options, labelled=options.do_eval)
    return dataclasses.replace(columns, problem_type=str(trained.problem_type))


def _new_head(train: Rows | None, columns: Columns, held_out: Mapping[str, Any] | None) -> Head:
    assert train is not None
    labels = SCORE if columns.problem_type == "regression" else tuple(train.label_names())
    if len(set(train.labels or ())) < 2:
        raise UserError(
            f"{train.path}: every row has the same label, so there is nothing to learn."
        )
    settings = {"columns": dataclasses.asdict(columns), "held_out": held_out}
    return Head("classifier", labels, columns.problem_type, settings)


def class_weights(flag: str, head: Head, train: Rows) -> list[float]:
    """For multi-label rows, a weight applies to the rows that have the label."""
    if head.problem_type == "regression":
        raise UserError("--class_weights needs classes, but the labels here are scores.")
    if flag == "balanced":
        is_single = head.problem_type == "single_label"
        counts = Counter(
            n for label in train.labels or () for n in ([label] if is_single else label)
        )
        sizes = [max(counts[label], 1) for label in head.labels]
        if is_single:
            return [len(train) / len(sizes) / size for size in sizes]
        return [max(len(train) - size, 1) / size for size in sizes]
    weights = dict.fromkeys(head.labels, 1.0)
    for entry in flag.split(","):
        label, _, number = (part.strip() for part in entry.rpartition("="))
        weight = to_number(number)
        if label not in weights or weight is None or weight <= 0:
            raise UserError(
                f"--class_weights: {quoted(entry)} should be label=weight, with a weight above 0 "
                f"and one of the labels {listed(head.labels)}."
            )
        weights[label] = weight
    return list(weights.values())
