"""A tagger as a student: what it learns from its teacher, and how the two compare."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert.batch import Batch, Examples
from bert.inference.inputs import Input
from bert.runtime.forward import Forward
from bert.runtime.task import Task
from bert.tasks.distillation.comparison import Likeness, new_to_both
from bert.tasks.distillation.teacher import Teacher, blend, unknown_outputs, with_labels
from bert.tasks.tagging.data import Encoded, Sentences, checked, read_split
from bert.tasks.tagging.entities import Entity, entity_scores
from bert.tasks.tagging.network import TaggerNetwork
from bert.tasks.tagging.options import TaggerOptions
from bert.tasks.tagging.units import Units


class TagProbabilities(Task):
    """Its model is the tagger."""

    def call(self, batch: Batch, *, precision: str) -> dict[str, Any]:
        return {"tag": tf.nn.softmax(self.model(batch, precision=precision)["tag"].sum())}


def read_unlabelled(
    teacher: Teacher, options: TaggerOptions, splits: Mapping[str, Sentences]
) -> Sentences:
    """In any form that --predict_file takes."""
    labels = teacher.model.task.head.labels
    split = read_split(options, options.unlabeled_file or "", False, labels)
    inputs = [_as_input(row.words if row.text is None else row.text) for row in split.rows]
    taken = (text for name, own in splits.items() if name != "test" for text in own.texts)
    chosen = teacher.choose(inputs, split.texts, taken, holds_out="dev" not in splits)
    return checked("test", split, labels, True).take(chosen)


class TaggerLessons:
    """The labelled rows, which are `known`, and then the `others`."""

    def __init__(
        self,
        teacher: Teacher,
        task: TaggerNetwork,
        known: Encoded | None,
        others: Encoded | None,
    ) -> None:
        rows = [row for own in (known, others) if own for row in own.rows]
        self.teacher, self.task = teacher, task
        self.encoded = Encoded(task.start.tokenizer, rows, task.scheme, task.head.settings.unit)
        self.labels = unknown_outputs(len(self.encoded.units.places.values), len(task.head.labels))
        truth = task.indices(known.tags() if known else ())
        tagged = np.flatnonzero(truth >= 0)
        self.labels[tagged] = truth[tagged, None] == np.arange(len(task.head.labels))
        self.examples: Examples = with_labels(task.encode(self.encoded.units.tokens), self.labels)

    def learn(self) -> None:
        blend(self.labels, self.teacher.outputs(self.labels.shape, self._probabilities))

    def _probabilities(self, model: Any) -> np.ndarray:
        """Of the student's units. Where the teacher has others, its entities become plain tags."""
        texts, own, task = self.encoded.texts, self.encoded.units, model.task
        units = Units.encode(model.tokenizer, texts, task.head.settings.unit)
        forward = Forward(TagProbabilities(task, task.head, task.start), model.engine)
        theirs = forward(task.encode(units.tokens), "Labelling")["tag"].values
        result = own.places.with_values(np.zeros_like(self.labels))
        differing = []
        for row, values in enumerate(units.places.with_values(theirs)):
            if np.array_equal(units.places[row], own.places[row]):
                result[row][:] = values
            else:
                differing.append(row)
        inputs = [_as_input(texts[row]) for row in differing]
        entities: list[Sequence[Entity]] = [()] * len(texts)
        for row, found in zip(differing, _entities(model, inputs), strict=True):
            entities[row] = found
        alignments = own.align(entities)
        for row in differing:
            tags = self.task.scheme.tags(alignments[row].entities, len(result[row]))
            result[row][np.arange(len(tags)), self.task.indices([tags])] = 1
        return result.values


def likeness(
    split: Sentences | None, dev: Encoded | None, teacher: Teacher, student: Any
) -> Likeness | None:
    """Where the tags mark no entities, each word counts as one, and F1 is the accuracy."""
    models, inputs = (teacher.model, student), teacher.held_out
    if split and dev:
        new, notes = new_to_both(models, split.texts)
        inputs = [_as_input(dev.texts[row]) for row in new]
    if not inputs:
        return None
    answers = [_entities(model, inputs) for model in models]
    goal, meaning = "accuracy", "the share of words that get the same tag"
    if student.task.scheme.has_entities:
        goal, meaning = "f1", "the F1 of the student's entities against the teacher's"
    found = Likeness(inputs, entity_scores(*answers)[0]["f1"], meaning)
    if not dev:
        return found
    scores = [entity_scores((dev.entities[row] for row in new), own)[0]["f1"] for own in answers]
    return dataclasses.replace(found, goal=goal, scores=scores, notes=notes)


def _entities(model: Any, inputs: Sequence[Input]) -> list[list[Entity]]:
    return [model.task.scheme.entities(each.tags, each.offsets) for each in model.stream(inputs)]


def _as_input(text: str | Sequence[str]) -> Input:
    return text if isinstance(text, str) else tuple(text)
