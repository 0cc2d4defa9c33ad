"""`run_reranker`: a retriever finds the documents that it learns from and is scored on."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from bert.bars import progress_bar
from bert.batch import Examples
from bert.checkpoints.head import Head
from bert.checkpoints.origin import fingerprint as weights_fingerprint
from bert.checkpoints.start import SCORE
from bert.errors import UserError
from bert.inference.predictor import CHUNK_INPUTS
from bert.runtime.forward import Forward
from bert.tasks.embedding.predictor import Embedder
from bert.tasks.embedding.retrieval import Retriever
from bert.tasks.job import Job
from bert.tasks.ranking.bm25 import Bm25
from bert.tasks.ranking.network import RerankerNetwork, as_reranker
from bert.tasks.ranking.options import RerankerTrainingOptions
from bert.tasks.recipes import search_recipe
from bert.tasks.search.collection import NONE, Collection
from bert.tasks.search.course import SearchCourse
from bert.tasks.search.data import HELD_OUT, fingerprint, read_splits, sized
from bert.tasks.search.inputs import Sample, described, example_length, spaced, training_length
from bert.tasks.search.matches import Matches
from bert.tasks.search.nearest import Rankings
from bert.tasks.search.results import Ranked
from bert.tasks.stages import Plan
from bert.text.fitting import Texts
from bert.training.feed import Data
from bert.training.recipe import Recipe

logger = logging.getLogger(__name__)

_BATCH_SIZE, _DRAWS_PER_ROOT, _NEGATIVES = 8, 56, 3
NO_RERANKER = (
    "has no head that ranks pairs: one that reads the pooler, and gives a score or two labels. "
    "Train one with `bert run_reranker --do_train`."
)


def plan_reranker(job: Job, options: RerankerTrainingOptions) -> Plan:
    ranking = as_reranker(job.start, options.relevant_label)
    if not (ranking or options.do_train):
        raise UserError(f"The model {NO_RERANKER}")
    start = ranking or job.start
    head = ranking.head("classifier") if ranking else Head("classifier", SCORE, "regression")
    assert head
    typed = head.typed(RerankerNetwork.settings_class)
    usual = typed.settings.max_seq_length or start.declared_length or start.config.max_length
    length = start.max_length(options.max_seq_length, usual)
    prompt = typed.settings.prompt
    splits = cast(Mapping[str, Collection], read_splits(options, has_grades=True))
    samples = [_sample(job, prompt, n, own) for n, own in splits.items() if n != HELD_OUT]
    typed, matches = typed.with_settings(max_seq_length=length), None
    if options.do_train:
        matches = Matches(splits["train"], splits.get(HELD_OUT), options.hard_negatives, _NEGATIVES)
        matches.check_negatives(batch_size=1)
        typed = typed.with_settings(train_seq_length=training_length(job, samples[0], length))
    retrieve, retriever = _retriever(job, options)
    task = job.build_from(start, RerankerNetwork, typed, is_new=not ranking)

    def training() -> tuple[Data, Recipe]:
        assert matches
        tokens = example_length(typed.settings.train_length, (samples[0], 1 + matches.negatives))
        own = (
            f"{fingerprint(splits['train'])} {retriever} {options.rerank_depth} {matches.negatives}"
        )
        data = Choices(task, matches, own, *tokens)
        return data, search_recipe(job, options, len(data), _BATCH_SIZE, _DRAWS_PER_ROOT)

    forward = job.forward(task, options.eval_batch_size)
    judge = Reranking(task, forward, retrieve, options.rerank_depth)
    course = SearchCourse(job, task, splits, lambda: judge, matches, bool(ranking))
    return course.plan("Reranker", described(samples, length), training)


def _retriever(
    job: Job, options: RerankerTrainingOptions
) -> tuple[Callable[[Collection], Rankings], str | None]:
    """What gives each query's documents, and its model's fingerprint."""
    retriever: Bm25 | Retriever = Bm25(job.start.tokenizer)
    own = None
    if options.retriever:
        embedder = Embedder.load(options.retriever, precision=options.precision)
        retriever = Retriever(embedder.task, embedder.forward)
        own = weights_fingerprint(embedder.start.checkpoint)

    @functools.cache
    def retrieve(data: Collection) -> Rankings:
        found = retriever.search(data, options.rerank_depth)
        return Rankings(*map(job.replicas.workers.chiefs_array, found))  # CPUs may round otherwise

    return retrieve, own


def _sample(job: Job, prompt: str, name: str, data: Collection) -> Sample:
    """Of the judged pairs."""
    queries, documents = (own[spaced(len(own))] for own in data.grades.tocoo().coords)
    pairs = [prompt + data.texts[n] for n in queries], [data.corpus.texts[n] for n in documents]
    return Sample(data.path, name, Texts.encode(job.start.tokenizer, *pairs), data.grades.nnz)


@dataclasses.dataclass(frozen=True)
class Choices:
    """Each query with its match and its negatives."""

    task: RerankerNetwork
    matches: Matches
    fingerprint: str
    mean_length: float
    length_deviation: float
    varies = True

    def __len__(self) -> int:
        return len(self.matches)

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        data, drawn = self.matches.collection, list(map(self.matches.draw, indices, keys))
        queries = [data.texts[query] for query, own in drawn for _ in own]
        documents = [data.corpus.texts[document] for _, own in drawn for document in own]
        counts = np.array([len(own) for _, own in drawn], int)
        return self.task.choices(self.task.pairs(queries, documents), counts)


@dataclasses.dataclass(frozen=True)
class Reranking:
    task: RerankerNetwork
    forward: Forward
    retrieve: Callable[[Collection], Rankings]
    depth: int

    def result(self, data: Collection) -> Ranked:
        retrieved = self.retrieve(data)
        logger.info(f"Reranking the top {self.depth} for {sized(data)}.")
        documents, scores = retrieved.documents, np.full_like(retrieved.scores, -np.inf)
        places = np.argwhere(documents != NONE)
        for first in progress_bar(range(0, len(places), CHUNK_INPUTS), "Reranking", leave=False):
            rows, ranks = places[first : first + CHUNK_INPUTS].T
            texts = [data.corpus.texts[document] for document in documents[rows, ranks]]
            pairs = self.task.pairs([data.texts[row] for row in rows], texts)
            scores[rows, ranks] = self.task.relevance(self.forward, pairs)
        found = Rankings(documents, scores).best(self.depth)
        return Ranked(data, found, self.depth, {"_retriever": retrieved})

    def mine(self, matches: Matches) -> np.ndarray:
        """Also those that the retriever puts above the match: they are what reranking must mend."""
        return self.retrieve(matches.collection.take(matches.wanting)).documents
