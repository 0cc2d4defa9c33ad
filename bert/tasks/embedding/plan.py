"""`run_embedder`: reads and checks every input first, then scores, mines, trains and scores."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from bert.checkpoints.declarations import Declared
from bert.checkpoints.head import Head
from bert.checkpoints.start import Start
from bert.errors import UserError
from bert.tables.rows import Rows
from bert.tasks.distillation.comparison import side_by_side
from bert.tasks.distillation.teacher import Teacher
from bert.tasks.embedding.distillation import UNLABELLED, EmbedderLessons, likeness, taught_sides
from bert.tasks.embedding.losses import Contrasts, ScoredPairs
from bert.tasks.embedding.network import Pooled, VectorSettings
from bert.tasks.embedding.options import EmbedderTrainingOptions
from bert.tasks.embedding.retrieval import Retriever
from bert.tasks.embedding.settings import (
    compares_by_cosine,
    own_declaration,
    vector_settings,
    vector_width,
    with_declared,
)
from bert.tasks.embedding.sides import Side, prompts_of, sides_of
from bert.tasks.job import Job
from bert.tasks.recipes import search_recipe, student_recipe
from bert.tasks.search.collection import Collection
from bert.tasks.search.course import SearchCourse
from bert.tasks.search.data import DEV, HELD_OUT, SearchData, fingerprint, is_symmetric, read_splits
from bert.tasks.search.inputs import Sample, described, example_length, spaced, training_length
from bert.tasks.search.matches import Matches
from bert.tasks.stages import Plan
from bert.text.fitting import Texts
from bert.training.feed import Data
from bert.training.fit import Rehearse
from bert.training.recipe import Recipe

_BATCH_SIZE, _DRAWS_PER_ROOT = 32, 112
_READING = "pooling", "prompt", "query_prompt", "document_prompt"


def plan_embedder(job: Job, options: EmbedderTrainingOptions) -> Plan:
    start, settings = _settings(job, options)
    is_cut = options.init_checkpoint == options.teacher  # so the flags that read it apply to both
    shared = {n: value for n, value in options.given().items() if is_cut and n in _READING}
    teacher, splits = Teacher.of(job, options, Pooled.kind, **shared), read_splits(options)
    train, matches = splits.get("train"), None
    teaching = teacher if options.do_train else None
    taught = taught_sides(teaching, settings.declared, splits) if teaching else []
    trained = taught or (sides_of("train", train) if train else [])
    scored = sides_of(DEV, splits[DEV]) if DEV in splits else []
    sides = {(side.path, side.name): side for side in (*trained, *scored)}.values()
    samples = [_sample(job, settings.declared, side) for side in sides]
    if train:
        _check_prompts(options, settings.declared, train)
        matches = None if teacher else _matches(options, splits)
    if options.do_train:
        lengths = (training_length(job, own, settings.max_seq_length) for own in samples)
        settings = replace(
            settings,
            train_seq_length=max(itertools.islice(lengths, len(trained))),
            hard_negatives=matches.negatives if matches else 0,
            teacher=teacher.fingerprint if teacher else "",
        )
    task = job.build_from(start, Pooled, Head(Pooled.kind, settings=settings), is_new=False)
    forward = job.forward(task, options.eval_batch_size)
    lessons = None
    if teaching:
        parts = [(own, own.total) for own in samples[: len(taught)]]
        tokens, _ = example_length(settings.train_length, *parts)
        lessons = EmbedderLessons(teaching, task, taught, tokens)

    def training() -> tuple[Data, Recipe]:
        if lessons:
            return lessons, student_recipe(job, options, len(lessons), lessons.mean_length)
        assert train
        texts = (samples[0], 1), (samples[1], 1 + settings.hard_negatives)
        parts = task, fingerprint(train), *example_length(settings.train_length, *texts)
        if isinstance(train, Rows):
            places = np.unique(train.labels or [], return_inverse=True)[1]
            data: Data = ScoredPairs(*parts, train, places)
        elif matches:
            data = Contrasts(*parts, matches)
        return data, search_recipe(job, options, len(data), _BATCH_SIZE, _DRAWS_PER_ROOT)

    new_judge = functools.partial(Retriever, task, forward, settings.matryoshka_dims)
    course = SearchCourse(job, task, splits, new_judge, matches, bool(start.checkpoint))
    course.trained += (text for own in taught if UNLABELLED in own.name for text in own.texts)
    plan = course.plan("Embedder", described(samples, settings.max_seq_length), training)

    def prepare(rehearse: Rehearse) -> None:
        plan.prepare(rehearse)
        if lessons:
            lessons.learn(forward)

    compare = side_by_side(teacher, functools.partial(likeness, course))
    return dataclasses.replace(plan, prepare=prepare, compare=compare)


def _settings(job: Job, options: EmbedderTrainingOptions) -> tuple[Start, VectorSettings]:
    own = own_declaration(job.start)
    start, settings = vector_settings(job.start, own, options)
    if options.do_train and options.normalize is None and not own.files:
        settings = with_declared(settings, normalize=True)
    if (declared := settings.declared).default_prompt:  # `encode_query` there would not use it
        named = {"query": declared.query_prompt, "document": declared.document_prompt}
        settings = with_declared(settings, prompts=declared.prompts | named)
    compares_by_cosine(declared)
    if max(options.sizes(), default=0) > (width := vector_width(start, settings)):
        raise UserError(f"--matryoshka_dims: the vectors have only {width} values.")
    if options.freeze_layers == start.config.num_hidden_layers and not declared.dense:
        options.refuse("freeze_layers", "leaves an embedder nothing to train. Choose fewer.")
    return start, replace(settings, matryoshka_dims=tuple(n for n in options.sizes() if n < width))


def _check_prompts(options: EmbedderTrainingOptions, declared: Declared, train: SearchData) -> None:
    if is_symmetric(train):
        options.refuse(
            "query_prompt document_prompt", "is for queries and documents. Give these a --prompt."
        )
    elif options.prompt not in prompts_of(declared, train):
        options.refuse("prompt", "is not for these. Give --query_prompt or --document_prompt.")


def _matches(options: EmbedderTrainingOptions, splits: Mapping[str, SearchData]) -> Matches | None:
    """None for scored pairs."""
    train, batch_size = splits["train"], options.train_batch_size or _BATCH_SIZE
    if isinstance(train, Rows) or is_symmetric(train):
        options.refuse("hard_negatives", "is for matching texts, not for scores or classes.")
    if isinstance(train, Collection):
        matches = Matches(train, splits.get(HELD_OUT), options.hard_negatives, least=1)
        matches.check_negatives(batch_size)
        return matches
    if batch_size == 1 or len(set(train.labels or ())) == 1:
        raise UserError(
            "A batch has no negatives: it needs pairs of different scores. Raise "
            "--train_batch_size, or add rows."
        )
    return None


def _sample(job: Job, declared: Declared, side: Side) -> Sample:
    prompt, texts = getattr(declared, side.prompt), side.texts
    some = [prompt + texts[index] for index in spaced(len(texts))]
    return Sample(side.path, side.name, Texts.encode(job.start.tokenizer, some), len(texts))
