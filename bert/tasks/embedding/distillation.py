"""An embedder as a student: it learns the teacher's vector for each text."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert.batch import Examples
from bert.checkpoints.declarations import Declared
from bert.runtime.forward import Forward
from bert.tables.rows import Rows
from bert.tasks.distillation.comparison import Likeness, new_to_both
from bert.tasks.distillation.teacher import Teacher, check_size, with_labels
from bert.tasks.embedding.network import Pooled, unit_length
from bert.tasks.embedding.retrieval import Retriever
from bert.tasks.embedding.settings import compares_by_cosine, vector_width
from bert.tasks.embedding.sides import Side, sides_of
from bert.tasks.search.course import SearchCourse
from bert.tasks.search.data import SearchData
from bert.tasks.search.inputs import spaced
from bert.tasks.search.nearest import Similarity, nearest
from bert.tasks.seen_texts import text_hashes

UNLABELLED = "unlabelled"
_NEIGHBOURS, _COMPARED_TEXTS = 10, 500


def taught_sides(
    teacher: Teacher, declared: Declared, splits: Mapping[str, SearchData]
) -> list[Side]:
    """Every text of the training data, and the unlabelled ones. Which match is of no account."""
    train = splits.get("train")
    sides = sides_of("train", train) if train else []
    if train and not isinstance(train, Rows) and train.corpus.classes is not None:
        sides.pop()  # these documents are the queries again, and the held-out ones too
    teacher.model.takes_pairs = False
    texts = [str(row.input) for row in teacher.read_unlabelled()]
    taken = (text for data in splits.values() for text in sides_of("", data)[0].texts)
    chosen = teacher.choose(texts, texts, taken, holds_out=not splits.keys() - {"train"})
    # An unlabelled text may serve in any role, so it is learnt with each prompt that differs.
    roles = [side.prompt for side in sides] or ["default_prompt", "query_prompt", "document_prompt"]
    prompts = {(getattr(declared, n), getattr(teacher.model.declared, n)): n for n in roles}
    path, texts = str(teacher.options.unlabeled_file), [texts[row] for row in chosen]
    for role in prompts.values() if texts else ():
        name = UNLABELLED + f", with the {role.replace('_', ' ')}" * (len(prompts) > 1)
        sides.append(Side(path, name, role, texts))
    return sides


class EmbedderLessons:
    """Training data, of which each example is one text. Its labels come with `learn`."""

    def __init__(self, teacher: Teacher, task: Pooled, sides: list[Side], tokens: float) -> None:
        """The texts have about so many `tokens` in all."""
        self.teacher, self.task, self.sides = teacher, task, sides
        self._bounds = np.cumsum([0, *(len(side.texts) for side in sides)])
        self._shape = int(self._bounds[-1]), vector_width(task.start, task.head.settings)
        self.mean_length = tokens / len(self)
        check_size(len(self), max(self._shape[1], teacher.model.width))
        self.fingerprint = hashlib.sha256(
            b"".join(text_hashes(side.texts).tobytes() for side in sides)
        ).hexdigest()[:16]

    def __len__(self) -> int:
        return self._shape[0]

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        return with_labels(self._examples(indices), self._vectors[indices])

    def learn(self, forward: Forward) -> None:
        """`forward` runs the student, whose weights are still those of its start."""
        sample = spaced(len(self))
        own = None
        if not self._shares_space():
            own = forward(self._examples(sample))["states"].values

        def compute(model: Any) -> np.ndarray:
            vectors = np.concatenate(list(self._teachers_vectors(model)))
            return vectors if own is None else vectors @ _rotation(vectors[sample], own)

        self._vectors = self.teacher.outputs(self._shape, compute)

    def _shares_space(self) -> bool:
        """A student that is cut from its teacher gives vectors that stand in for the teacher's."""
        start, theirs = self.task.start.checkpoint, self.teacher.model
        is_part = start and start.folder == theirs.start.checkpoint.folder
        return self._shape[1] == theirs.width and (is_part or not start)

    def _examples(self, indices: np.ndarray) -> Examples:
        numbers = np.searchsorted(self._bounds, indices, "right") - 1
        places = zip(numbers, indices - self._bounds[numbers], strict=True)
        texts = [self.sides[number].texts[place] for number, place in places]
        prompts = [getattr(self.task.declared, self.sides[number].prompt) for number in numbers]
        return self.task.examples(texts, prompts, self.task.head.settings.train_length)

    def _teachers_vectors(self, model: Any) -> Iterator[np.ndarray]:
        retriever = Retriever(model.task, model.forward)
        for side in self.sides:
            vectors = retriever.embed(side.texts, getattr(model.declared, side.prompt))
            yield unit_length(vectors) if compares_by_cosine(model.declared) else vectors


def _rotation(theirs: np.ndarray, ours: np.ndarray) -> np.ndarray:
    """Turns the teacher's vectors to where the student's already lie, and keeps their angles.

    A narrower student gets the directions in which the teacher's vary most.
    """
    axes = np.linalg.eigh(theirs.T @ theirs)[1][:, ::-1][:, : ours.shape[1]]
    left, _, right = np.linalg.svd((theirs @ axes).T @ unit_length(ours), full_matrices=False)
    return axes @ left @ right


def likeness(course: SearchCourse, teacher: Teacher, student: Any) -> Likeness | None:
    models, name = (teacher.model, student), next(reversed(course.scored), None)
    texts: Sequence[Any] = teacher.held_out
    if name:
        texts = sides_of(name, data := course.splits[name])[0].texts
    if len(texts := list(dict.fromkeys(texts))[:_COMPARED_TEXTS]) < 3:
        return None
    count = min(_NEIGHBOURS, (len(texts) + 1) // 3)
    theirs, ours = (_neighbours(model, texts, count) for model in models)
    shared = (theirs[:, :, None] == ours[:, None, :]).any(2).mean()
    found = Likeness(texts, float(shared), f"the share of each text's nearest {count} in common")
    if not name:
        return found
    new, notes = new_to_both(models, data.texts)
    results = Retriever(teacher.model.task, teacher.model.forward).result(data), course.result(name)
    scores = [result.metrics(new)[result.goal] for result in results]
    return dataclasses.replace(found, goal=results[0].goal, scores=scores, notes=notes)


def _neighbours(model: Any, texts: Sequence[str], count: int) -> np.ndarray:
    vectors = model.embed(texts)
    similarity = Similarity(vectors, vectors, compares_by_cosine(model.declared))
    return nearest(similarity, len(texts), len(texts), count, np.arange(len(texts))).documents
