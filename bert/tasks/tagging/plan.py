"""`run_tagger`: reads and checks every file first, then trains, evaluates and predicts."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.errors import listed
from bert.files.frames import Source
from bert.report.inputs import Facts, describe
from bert.tasks.distillation.comparison import side_by_side
from bert.tasks.distillation.teacher import Teacher
from bert.tasks.job import Job
from bert.tasks.own_data import read_own_data
from bert.tasks.recipes import own_data_recipe
from bert.tasks.seen_texts import write_seen
from bert.tasks.stages import Plan
from bert.tasks.tagging import data
from bert.tasks.tagging.data import Encoded, Sentences
from bert.tasks.tagging.distillation import TaggerLessons, likeness, read_unlabelled
from bert.tasks.tagging.entities import has_scheme
from bert.tasks.tagging.evaluation import tagger_evaluation
from bert.tasks.tagging.network import TaggerNetwork, TaggerSettings, tagging
from bert.tasks.tagging.options import TaggerOptions
from bert.tasks.tagging.scheme import Scheme
from bert.training.recipe import Recipe

logger = logging.getLogger(__name__)


def plan_tagger(job: Job, options: TaggerOptions) -> Plan:
    teacher = Teacher.of(job, options, TaggerNetwork.kind)
    head = job.trained_head or (teacher and _students(options, teacher))
    known = set(head.labels if head else ())

    def read(source: Source, name: str) -> Sentences:
        split = data.read_split(options, source, name != "test", known)
        known.update(*split.labels)
        return split

    splits, held_out = read_own_data(job, options, read)
    head = head or _new_head(job, options, splits["train"])
    head = head if job.trained_head else head.with_settings(held_out=held_out)
    splits = {n: data.checked(n, split, head.labels, bool(teacher)) for n, split in splits.items()}
    if teacher and options.do_train and options.unlabeled_file:
        splits["unlabelled"] = read_unlabelled(teacher, options, splits)
    scheme, tokenizer, unit = Scheme(head.labels), job.start.tokenizer, head.settings.unit
    rows = {name: split.rows for name, split in splits.items()}
    if unit and "train" in rows:
        rows["train"] = rows["train"] + data.as_running_text(splits["train"])
        unit = unit if teacher else data.suited_unit(tokenizer, rows["train"], scheme)
    encoded = {name: Encoded(tokenizer, own, scheme, unit) for name, own in rows.items()}
    lengths = {name: own.units.tokens.lengths for name, own in encoded.items()}
    if trained := [name for name in ("train", "unlabelled") if name in splits]:
        lengths["train"] = np.concatenate([lengths[name] for name in trained])
    length = job.suited_length(lengths)
    inputs = [_describe(name, splits[name], own, length) for name, own in encoded.items()]
    task = job.build(TaggerNetwork, head.with_settings(max_seq_length=length, unit=unit))
    lessons = None
    if teacher and options.do_train:
        lessons = TaggerLessons(teacher, task, encoded.get("train"), encoded.get("unlabelled"))

    @functools.cache
    def examples() -> Examples:
        if lessons:
            return lessons.examples
        return task.encode(encoded["train"].units.tokens, encoded["train"].tags())

    def training() -> tuple[Examples, Recipe]:
        return examples(), own_data_recipe(job, options, examples(), "dev" in splits)

    def prepare(_: object) -> None:
        if lessons:
            lessons.learn()
        if job.has_new(task.head):
            task.start_at_priors(examples())
        write_seen(job, task.head, (text for name in trained for text in splits[name].texts))

    def predict() -> None:
        forward, test = job.forward(task, options.predict_batch_size), encoded["test"]
        outputs = forward(task.encode(test.units.tokens), "Predicting")
        results = task.decode(test.texts, test.units, outputs)
        taggings = (tagging(*each, scheme) for each in zip(test.texts, results, strict=True))
        job.run.write_predictions(map(_record, test.texts, map(vars, taggings)))

    dev = tagger_evaluation(job, task, splits, encoded["dev"]) if "dev" in splits else None
    alike = functools.partial(likeness, splits.get("dev"), encoded.get("dev"))
    compare = side_by_side(teacher, alike)
    return Plan(task, "Tagger", inputs, training, dev, predict, prepare=prepare, compare=compare)


def _students(options: TaggerOptions, teacher: Teacher) -> Head[TaggerSettings]:
    """With the teacher's unit, which makes their outputs line up whatever the tokenizers."""
    old = teacher.model.task.head
    settings = TaggerSettings(
        reading=_reading(options), unit=old.settings.unit, teacher=teacher.fingerprint
    )
    return Head("tagger", old.labels, settings=settings)


def _reading(options: TaggerOptions) -> dict[str, str]:
    names = "word_column", "tag_column", "tag_names"
    return {name: value for name, value in options.given().items() if name in names}


def _new_head(job: Job, options: TaggerOptions, train: Sentences) -> Head[TaggerSettings]:
    settings = {"reading": _reading(options), "unit": "parts"}
    if stored := job.run.resumed():  # a run goes on as it began
        settings = {n: value for n, value in stored["head"]["settings"].items() if n in settings}
    labels = data.new_labels(train, job.start.head("tagger"), splits_words="unit" in settings)
    score = "entity F1" if has_scheme(labels) else "word accuracy, as they have no B- or I-"
    logger.info(f"The tags are {listed(labels)}. They are scored by {score}.")
    return Head("tagger", labels, settings=settings).typed(TaggerSettings)


def _describe(name: str, split: Sentences, encoded: Encoded, length: int) -> Facts:
    tokens, own = encoded.units.tokens, np.arange(len(split))
    ids, lengths = tokens.ids.take(own), tokens.lengths[own]
    facts = describe(name, split.path, tokens.tokenizer, [ids], lengths, length, True)
    if name in ("test", "unlabelled") or split.rows[0].text is None:
        return facts
    return facts | {"Spans": data.report_misfits(split.path, name == "train", encoded)}


def _record(text: str | Sequence[str], result: dict[str, Any]) -> dict[str, Any]:
    if isinstance(text, str):
        return {"text": text, **result}
    return {name: value for name, value in result.items() if name != "offsets"}
