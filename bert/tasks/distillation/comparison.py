"""A student beside its teacher: score, agreement, speed and size."""

import dataclasses
import functools
import logging
import math
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bert.ahead import chunked
from bert.errors import counted
from bert.inference.inputs import Input, size_of
from bert.report.blocks import Cell, Listing
from bert.report.charts import spelt
from bert.runtime.engine import resolve_precision
from bert.tasks.distillation.teacher import Teacher
from bert.tasks.intervals import figure
from bert.tasks.seen_texts import seen_by, text_hashes
from bert.training.trainer import Scores

logger = logging.getLogger(__name__)

_TIMED_INPUTS, _TIMED_CHARACTERS = 256, 30_000


@dataclasses.dataclass(frozen=True)
class Likeness:
    """What a task finds when it runs both models on the same `inputs`."""

    inputs: Sequence[Input]
    agreement: float
    meaning: str  # of the agreement
    goal: str = ""  # the metric of `scores`, if the inputs have labels
    scores: Sequence[float] = ()  # the teacher's and the student's
    notes: Sequence[str] = ()


Compare = Callable[[Teacher, Any], Likeness | None]  # the second is the student's predictor


def side_by_side(teacher: Teacher | None, compare: Compare) -> Callable[[], Scores]:
    """The chief loads the student as users would, once it is trained."""
    if not (teacher and teacher.job.run.is_chief):
        return lambda: Scores({})
    return functools.partial(_compared, teacher, compare)


def _compared(teacher: Teacher, compare: Compare) -> Scores:
    job, options = teacher.job, teacher.options
    source = job.run.folder if options.do_train else job.start.options.init_checkpoint
    student = teacher.public_class.load(source, precision=options.precision)
    if not (found := compare(teacher, student)):
        return Scores({})
    models = teacher.model, student
    sizes = [sum(map(math.prod, _shapes(model))) for model in models]
    speeds = [_speed(model, found.inputs) for model in models]
    table: dict[str, Sequence[Any]] = {spelt(found.goal): found.scores} if found.goal else {}
    table |= {"texts/s": speeds, "parameters": sizes, "MB": [round(4e-6 * n, 1) for n in sizes]}
    rows: list[dict[str, Cell]] = [
        {"": name, "Teacher": own[0], "Student": own[1], "Ratio": _ratio(*own)}
        for name, own in table.items()
    ]
    precision = resolve_precision(job.hardware.device, options.precision, training=False)
    texts = counted(len(found.inputs), "text")
    notes = [
        f"Agreement on {texts}: {figure(found.agreement)}, as {found.meaning}.",
        f"The student is {speeds[1] / speeds[0]:.1f} times as fast on this machine, in "
        f"{precision}, with {sizes[1] / sizes[0]:.0%} of the parameters.",
        *found.notes,
    ]
    metrics = {"eval_teacher_agreement": found.agreement}
    lines = notes
    if found.goal:
        metrics[f"eval_teacher_{found.goal}"] = found.scores[0]
        theirs, ours = map(figure, found.scores)
        lines = [f"{spelt(found.goal)}: {ours} against the teacher's {theirs}.", *notes]
    title = "Beside the teacher"
    logger.info("\n  ".join([f"{title}:", *lines]))
    return Scores(metrics, lambda: [Listing(title, rows, notes)])


def new_to_both(models: Sequence[Any], texts: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The indices of the texts to compare on, and what the reader must know of them."""
    hashes, is_seen, notes = text_hashes(texts), np.zeros(len(texts), bool), []
    for name, model in zip(("teacher", "student"), models, strict=True):
        if (seen := seen_by(model.start.checkpoint)) is None:
            notes.append(f"The {name} has no record of its training rows, which may include these.")
        else:
            is_seen |= np.isin(hashes, seen)
    if is_seen.all():
        notes.append("The teacher or the student trained on every one, so new text scores lower.")
    elif is_seen.any():
        notes.append(f"Left out, as either model trained on them: {counted(is_seen.sum(), 'row')}.")
    return np.flatnonzero(~is_seen | is_seen.all()), notes


def _shapes(model: Any) -> list[tuple[int, ...]]:
    """From the checkpoint, since a predictor may have narrowed its own."""
    shapes = model.start.checkpoint.shapes
    return [shapes[name] for name in model.kept_weights(model.task) if name in shapes]


def _speed(model: Any, inputs: Sequence[Input]) -> float:
    """The faster of two passes over a sample, since the first may trace."""
    order = np.random.default_rng(0).permutation(len(inputs))[:_TIMED_INPUTS]
    sample = next(chunked((inputs[index] for index in order), size_of, _TIMED_CHARACTERS))
    seconds = min(timeit.repeat(lambda: model.run(sample), number=1, repeat=2))
    return round(len(sample) / seconds, 1)


def _ratio(teachers: float, students: float) -> str:
    return f"{students / teachers:.3g}×" if teachers > 0 else ""
