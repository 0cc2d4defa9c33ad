"""An embedder as a retriever: it ranks a collection, compares pairs, and mines hard negatives."""

import logging
from collections.abc import Sequence

import numpy as np

from bert.ahead import chunked
from bert.bars import progress_bar
from bert.errors import counted
from bert.inference.predictor import CHUNK_INPUTS
from bert.runtime.forward import Forward
from bert.tables.rows import Rows
from bert.tasks.embedding.network import Pooled
from bert.tasks.embedding.settings import compares_by_cosine, vector_width
from bert.tasks.embedding.sides import prompts_of
from bert.tasks.search.collection import Collection, SearchCorpus
from bert.tasks.search.data import SearchData
from bert.tasks.search.matches import Matches
from bert.tasks.search.nearest import Rankings, Similarity, nearest
from bert.tasks.search.results import Compared, Ranked

logger = logging.getLogger(__name__)

_DEPTH = 100
_CHUNK_CHARACTERS = 1 << 20
_LEAST_MINED = 10
_MARGIN = 0.05  # of the way from a match's score down to the corpus's mean


class Retriever:
    """Keeps the vectors of the last corpus, so the weights must not change while it is in use."""

    def __init__(self, task: Pooled, forward: Forward, sizes: Sequence[int] = ()) -> None:
        self.task, self.forward, self.sizes = task, forward, sizes
        self.is_cosine = compares_by_cosine(task.declared)
        self._kept: dict[SearchCorpus, np.ndarray] = {}

    def result(self, data: SearchData) -> Ranked | Compared:
        sizes = {"": None} | {f"_first_{size}": size for size in self.sizes}
        if isinstance(data, Rows):
            rows, sides = np.arange(len(data)), (data.first, data.second or [])
            first, second = map(self.embed, sides, prompts_of(self.task.declared, data))
            cosines = {
                ending: Similarity(first[:, :size], second[:, :size], True).of_pairs(rows, rows)
                for ending, size in sizes.items()
            }
            return Compared(data, cosines.pop(""), cosines)
        vectors = self._vectors(data)
        found = {ending: self._search(data, vectors, _DEPTH, n) for ending, n in sizes.items()}
        return Ranked(data, found.pop(""), _DEPTH, found)

    def search(self, data: Collection, depth: int) -> Rankings:
        return self._search(data, self._vectors(data), depth)

    def mine(self, matches: Matches) -> np.ndarray:
        """The nearest that score clearly below every match. Higher ones often match too."""
        data = matches.collection.take(matches.wanting)
        similarity = Similarity(*self._vectors(data), self.is_cosine)
        lowest = matches.lowest(similarity.of_pairs)
        ceilings = lowest - _MARGIN * np.abs(lowest - similarity.means())

        def below(rows: slice, columns: slice) -> np.ndarray:
            scores = similarity(rows, columns)
            return np.where(scores < ceilings[rows, None], scores, -np.inf)

        depth = max(_LEAST_MINED, 2 * matches.negatives)
        return nearest(below, len(data), len(data.corpus), depth).documents

    def _search(
        self, data: Collection, vectors: Sequence[np.ndarray], depth: int, size: int | None = None
    ) -> Rankings:
        queries, documents = (each[:, :size] for each in vectors)
        similarity = Similarity(queries, documents, self.is_cosine)
        return nearest(similarity, len(queries), len(documents), depth, data.hidden)

    def _vectors(self, data: Collection) -> tuple[np.ndarray, np.ndarray]:
        corpus, (of_queries, of_documents) = data.corpus, prompts_of(self.task.declared, data)
        if corpus not in self._kept:
            self._kept.clear()
            logger.info(f"Embedding {counted(len(corpus), 'document')} of {corpus.path}.")
            self._kept[corpus] = self.embed(corpus.texts, of_documents)
        if corpus.classes is not None:
            return self._kept[corpus][data.as_documents], self._kept[corpus]
        return self.embed(data.texts, of_queries), self._kept[corpus]

    def embed(self, texts: Sequence[str], prompt: str) -> np.ndarray:
        task, done = self.task, 0
        vectors = np.empty((len(texts), vector_width(task.start, task.head.settings)), np.float32)
        with progress_bar(desc="Embedding", total=len(texts), leave=False) as bar:
            for chunk in chunked(texts, len, _CHUNK_CHARACTERS, CHUNK_INPUTS):
                outputs = self.forward(task.examples(chunk, [prompt] * len(chunk)))
                vectors[done : done + len(chunk)] = outputs["states"].values
                done += len(chunk)
                bar.update(len(chunk))
        return vectors
