"""A classifier as a student: what it learns from its teacher, and how the two compare."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert.bars import progress_bar
from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.inference.inputs import Input
from bert.tables.columns import ColumnOptions
from bert.tables.rows import Rows
from bert.tasks.classification import metrics
from bert.tasks.classification.course import Part
from bert.tasks.classification.data import Splits
from bert.tasks.distillation.comparison import Likeness, new_to_both
from bert.tasks.distillation.teacher import Teacher, blend, unknown_outputs, with_labels

_AGREEMENT = {
    "single_label": ("accuracy", "the share of texts that get the same label"),
    "multi_label": ("micro_f1", "the F1 of the student's labels against the teacher's"),
    "regression": ("pearson", "the correlation of their scores"),
}


class Lessons:
    """`rows` are the labelled training rows, and then the `unlabelled` ones."""

    def __init__(self, teacher: Teacher, splits: Splits) -> None:
        self.teacher, self.head, self.labelled = teacher, splits.head, splits.train
        self.unlabelled = _unlabelled(teacher, splits)
        parts = [own for own in (splits.train, self.unlabelled) if own]
        lines = [line for own in parts for line in own.lines]
        inputs = [item for own in parts for item in _inputs(own)]
        self.rows = _as_rows(" or ".join(own.path for own in parts), lines, inputs)

    def examples(self, blank: Examples) -> Examples:
        """From those of `rows`. Their labels are whole once `learn` has run."""
        head, self._row = self.head, blank.targets["label"].labels.row_of_value  # of each window
        labels = unknown_outputs(len(self._row), len(head.labels))
        if self.labelled:
            own = self._row[self._row < len(self.labelled)]
            truth = metrics.label_array(head, self.labelled.labels, len(self.labelled))[own]
            if head.problem_type == "single_label":
                truth = truth[:, None] == np.arange(len(head.labels))
            labels[: len(own)] = truth.reshape(len(own), -1)
        self._labels = labels
        self._examples = with_labels(blank, labels[:, 0] if _is_score(head) else labels)
        return self._examples

    def learn(self) -> Part:
        """Runs the teacher. Gives the rows with their likeliest labels, for the probe."""
        head, inputs = self.head, _inputs(self.rows)
        shape = len(inputs), len(head.labels)
        outputs = self.teacher.outputs(shape, lambda model: _scores(model, inputs))
        blend(self._labels, outputs[self._row])
        by_row = self._labels[self._examples.targets["label"].labels.bounds[:-1]]
        names = metrics.named_predictions(head, by_row)
        labels = list(map(tuple, names)) if head.problem_type == "multi_label" else names
        decided = with_labels(self._examples, metrics.decide(head, self._labels))
        return Part(dataclasses.replace(self.rows, labels=labels), decided)


def likeness(splits: Splits, teacher: Teacher, student: Any) -> Likeness | None:
    head, dev, notes = splits.head, next(iter(splits.dev.values()), None), list[str]()
    models = teacher.model, student
    if dev and not splits.is_named_task:  # whose official split counts whole
        new, notes = new_to_both(models, dev.texts)
        dev = dev.take(new.tolist())
    if not (inputs := _inputs(dev) if dev else teacher.held_out):
        return None
    answers = [metrics.decide(model.task.head, _scores(model, inputs)) for model in models]
    name, meaning = _AGREEMENT[str(head.problem_type)]
    found = Likeness(inputs, metrics.measure(name, head, *answers), meaning)
    if not dev:
        return found
    goal, truth = splits.metrics[0], metrics.label_array(head, dev.labels, len(dev))
    scores = [metrics.measure(goal, head, truth, own) for own in answers]
    return dataclasses.replace(found, goal=goal, scores=scores, notes=notes)


def _unlabelled(teacher: Teacher, splits: Splits) -> Rows | None:
    """They are read by the columns of the labelled rows, if there are any."""
    model, train, options = teacher.model, splits.train, teacher.options
    flags = ColumnOptions.taken_from(options)
    if train:
        if problem := model.problem(_inputs(train)[0]):
            raise UserError(f"{train.path} doesn't suit --teacher: each input {problem}")
        flags, model.takes_pairs = ColumnOptions(encoding=options.encoding), bool(train.second)
        if columns := splits.head.settings.columns:
            model.columns = columns.text, columns.text_pair
    others = filter(None, (train, splits.held_out, *splits.dev.values()))
    taken = (text for own in others for text in own.texts)
    found = teacher.unlabelled(flags, _as_text, taken, holds_out=not splits.dev)
    lines, inputs = [row.line or 0 for row in found], [row.input for row in found]
    return _as_rows(str(options.unlabeled_file), lines, inputs) if found else None


def _scores(model: Any, inputs: Sequence[Input]) -> np.ndarray:
    parts = []
    with progress_bar(desc="Labelling", total=len(inputs), leave=False) as bar:
        for chunk in model.chunks(inputs):
            parts.append(model.score_table(chunk))
            bar.update(len(chunk))
    return np.concatenate(parts)


def _inputs(rows: Rows) -> list[Input]:
    return list(zip(rows.first, rows.second, strict=True) if rows.second else rows.first)


def _as_rows(path: str, lines: list[int], inputs: Sequence[Input]) -> Rows:
    pairs = [(item, "") if isinstance(item, str) else item for item in inputs]
    first, second = map(list, zip(*pairs, strict=True))
    return Rows(path, lines, first, second if any(second) else None)


def _as_text(item: Input) -> str:
    return _as_rows("", [0], [item]).texts[0]


def _is_score(head: Head) -> bool:
    return head.problem_type == "regression"
