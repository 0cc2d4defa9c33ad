"""A classifier as a student: what it learns from its teacher, and how the two compare."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert.bars import progress_bar
from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.inference.inputs import Input, two_sides
from bert.tables.rows import Rows
from bert.tasks.classification import metrics
from bert.tasks.classification.course import Part
from bert.tasks.classification.data import Splits
from bert.tasks.distillation.comparison import Likeness, new_to_both
from bert.tasks.distillation.teacher import Teacher, blend, unknown_outputs, with_labels

_ROWS_TO_CHECK = 200
_AGREEMENT = {
    "single_label": ("accuracy", "the share of texts that get the same label"),
    "multi_label": ("micro_f1", "the F1 of the student's labels against the teacher's"),
    "regression": ("pearson", "the correlation of their scores"),
}


class ClassifierLessons:
    """The labelled training rows and then the unlabelled ones, as `rows` and as `examples`."""

    def __init__(self, teacher: Teacher, rows: Rows, blank: Examples, splits: Splits) -> None:
        """The examples' labels are whole once `learn` has run."""
        self.teacher, self.rows, self.head = teacher, rows, splits.head
        head, self._windows = splits.head, blank.targets["label"].labels  # a row for each row
        self._labels = unknown_outputs(self._windows.bounds[-1], len(head.labels))
        if labelled := splits.train:
            own = self._windows.row_of_value[: self._windows.bounds[len(labelled)]]
            truth = metrics.label_array(head, labelled.labels, len(labelled))[own]
            if head.problem_type == "single_label":
                truth = truth[:, None] == np.arange(len(head.labels))
            self._labels[: len(own)] = truth.reshape(len(own), -1)
        is_score = head.problem_type == "regression"
        self.examples = with_labels(blank, self._labels[:, 0] if is_score else self._labels)

    def learn(self) -> Part:
        """Runs the teacher. Gives the rows with their likeliest labels, for the probe."""
        head, inputs = self.head, _inputs(self.rows)
        shape = len(inputs), len(head.labels)
        outputs = self.teacher.outputs(shape, lambda model: _scores(model, inputs))
        blend(self._labels, outputs[self._windows.row_of_value])
        names = metrics.named_predictions(head, self._labels[self._windows.bounds[:-1]])
        labels = list(map(tuple, names)) if head.problem_type == "multi_label" else names
        decided = with_labels(self.examples, metrics.decide(head, self._labels))
        return Part(dataclasses.replace(self.rows, labels=labels), decided)


def joined(*parts: Rows | None) -> Rows:
    """Without their labels."""
    given = list(filter(None, parts))
    lines = [line for own in given for line in own.lines]
    inputs = [item for own in given for item in _inputs(own)]
    return Rows(" or ".join(own.path for own in given), lines, *two_sides(inputs))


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


def read_unlabelled(teacher: Teacher, splits: Splits) -> Rows | None:
    """By the columns of the labelled rows, if there are any."""
    if train := splits.train:
        _check_suits(teacher.model, splits.head, train)
        teacher.model.takes_pairs = bool(train.second)
    if columns := splits.head.settings.columns:
        teacher.model.columns = columns.text, columns.text_pair
    if not teacher.options.unlabeled_file:
        return None
    found = teacher.read_unlabelled()
    lines, inputs = [row.line or 0 for row in found], [row.input for row in found]
    rows = Rows(str(teacher.options.unlabeled_file), lines, *two_sides(inputs))
    others = filter(None, (train, splits.held_out, *splits.dev.values()))
    taken = (text for own in others for text in own.texts)
    return rows.take(teacher.choose(inputs, rows.texts, taken, holds_out=not splits.dev))


def _check_suits(model: Any, head: Head, train: Rows) -> None:
    some = train.take(range(0, len(train), len(train) // _ROWS_TO_CHECK + 1))
    if problem := model.problem(_inputs(some)[0]):
        raise UserError(f"{train.path} doesn't suit --teacher: each input {problem}")
    if head.problem_type == "regression":
        truth, given = np.array(some.labels), _scores(model, _inputs(some))[:, 0]
        if np.mean(np.square(given - truth)) > truth.var():
            raise UserError(
                f"--teacher predicts the scores of {train.path} worse than their mean does: they "
                f"run from {truth.min():.3g} to {truth.max():.3g}, and its own from "
                f"{given.min():.3g} to {given.max():.3g}. Train it on them first, or give the "
                "texts as --unlabeled_file."
            )


def _scores(model: Any, inputs: Sequence[Input]) -> np.ndarray:
    parts = []
    with progress_bar(desc="Labelling", total=len(inputs), leave=False) as bar:
        for chunk in model.chunks(inputs):
            parts.append(model.scores_and_logits(chunk)[0])
            bar.update(len(chunk))
    return np.concatenate(parts)


def _inputs(rows: Rows) -> list[Input]:
    return list(zip(rows.first, rows.second, strict=True) if rows.second else rows.first)
