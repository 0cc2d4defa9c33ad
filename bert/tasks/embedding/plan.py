"""`run_embedder`: reads and checks every input first, then scores, mines, trains and scores."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from bert.checkpoints.declarations import Declared
from bert.checkpoints.head import Head
from bert.checkpoints.start import Start
from bert.errors import UserError
from bert.tables.rows import Rows
from bert.tasks.embedding.losses import Contrasts, ScoredPairs, prompts_of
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
from bert.tasks.job import Job
from bert.tasks.recipes import search_recipe
from bert.tasks.search.collection import Collection
from bert.tasks.search.course import SearchCourse
from bert.tasks.search.data import HELD_OUT, SearchData, fingerprint, is_symmetric, read_splits
from bert.tasks.search.inputs import Sample, described, example_length, spaced, training_length
from bert.tasks.search.matches import Matches
from bert.tasks.stages import Plan
from bert.text.fitting import Texts
from bert.training.feed import Data
from bert.training.recipe import Recipe

_BATCH_SIZE, _DRAWS_PER_ROOT = 32, 112


def plan_embedder(job: Job, options: EmbedderTrainingOptions) -> Plan:
    start, settings = _settings(job, options)
    splits, matches = read_splits(options), None
    samples = _samples(job, settings.declared, splits)
    if options.do_train:
        _check_prompts(options, settings.declared, splits["train"])
        matches = _matches(options, splits)
        length = max(training_length(job, own, settings.max_seq_length) for own in samples[:2])
        negatives = matches.negatives if matches else 0
        settings = replace(settings, train_seq_length=length, hard_negatives=negatives)
    task = job.build_from(start, Pooled, Head(Pooled.kind, settings=settings), is_new=False)

    def training() -> tuple[Data, Recipe]:
        train = splits["train"]
        texts = (samples[0], 1), (samples[1], 1 + settings.hard_negatives)
        parts = task, fingerprint(train), *example_length(settings.train_length, *texts)
        if isinstance(train, Rows):
            places = np.unique(train.labels or [], return_inverse=True)[1]
            data: Data = ScoredPairs(*parts, train, places)
        elif matches:
            data = Contrasts(*parts, matches)
        return data, search_recipe(job, options, len(data), _BATCH_SIZE, _DRAWS_PER_ROOT)

    forward = job.forward(task, options.eval_batch_size)
    new_judge = functools.partial(Retriever, task, forward, settings.matryoshka_dims)
    course = SearchCourse(job, task, splits, new_judge, matches, bool(start.checkpoint))
    return course.plan("Embedder", described(samples, settings.max_seq_length), training)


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


def _samples(job: Job, declared: Declared, splits: Mapping[str, SearchData]) -> list[Sample]:
    """Of each split's two kinds of text. Those of training are first."""
    samples = {}
    for name, data in ((name, own) for name, own in splits.items() if name != HELD_OUT):
        sides: dict[tuple[str, str], Sequence[str]]
        if isinstance(data, Rows):
            sides = {(data.path, f"{name}, first texts"): data.first}
            sides[data.path, f"{name}, second texts"] = data.second or []
        else:
            sides = {(data.path, f"{name} queries"): data.texts}
            sides[data.corpus.path, "documents"] = data.corpus.texts
        for (key, texts), prompt in zip(sides.items(), prompts_of(declared, data), strict=True):
            some = [prompt + texts[index] for index in spaced(len(texts))]
            samples[key] = Sample(*key, Texts.encode(job.start.tokenizer, some), len(texts))
    return list(samples.values())
