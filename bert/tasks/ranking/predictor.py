"""`bert.Reranker`: how relevant each passage is to a query."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from bert.checkpoints.start import Start
from bert.errors import UserError
from bert.inference.inputs import Input
from bert.keywords import in_keywords
from bert.ragged import decimals
from bert.tasks.ranking.network import RerankerNetwork, as_reranker
from bert.tasks.ranking.options import RerankerOptions, RerankerTrainingOptions
from bert.tasks.ranking.plan import NO_RERANKER, plan_reranker
from bert.tasks.search.nearest import Hit, check_top_k
from bert.tasks.search.searcher import Searcher


@dataclasses.dataclass(frozen=True)
class Relevance:
    score: float


class Reranker(Searcher[Relevance]):
    """How relevant a passage is to a query: higher is better. Its command is `run_reranker`.

    The model has one score, or two labels of which one means relevant. Training data has matching
    texts, perhaps with negatives or grades. It may also be a BEIR folder.
    """

    network, options_class, takes_pairs = RerankerNetwork, RerankerOptions, True
    plan, training_options = plan_reranker, RerankerTrainingOptions
    hub_task, example = "text-ranking", '"A query", "A passage."'
    task: RerankerNetwork

    def __init__(self, start: Start, options: RerankerOptions) -> None:
        if not (ranking := as_reranker(start, options.relevant_label)):
            raise UserError(f"{options.init_checkpoint} {NO_RERANKER}")
        super().__init__(ranking, dataclasses.replace(options, relevant_label=None))
        self.task = self.build(RerankerNetwork, self.trained_head())
        self.prompt = self.task.head.settings.prompt

    def rank(self, query: str, passages: Iterable[str], top_k: int | None = None) -> list[Hit]:
        """The passages, best first, each with its `index` and `score`.

        Args:
            query: One text.
            passages: The texts to put in order.
            top_k: The most to return. By default, all.
        """
        if not isinstance(query, str) or isinstance(passages, str):
            raise UserError("rank takes one query, and a list of passages.")
        if top_k is not None:
            check_top_k(top_k)
        with in_keywords():
            parts = [self._logits(chunk) for chunk in self.chunks(query, passages)]
        logits = np.concatenate([np.zeros(0, np.float32), *parts])
        order = np.argsort(-logits, kind="stable")[:top_k]
        return list(map(Hit, order.tolist(), decimals(self.task.scores(logits[order]))))

    def run(self, chunk: list[Input]) -> list[Relevance]:
        return list(map(Relevance, decimals(self.task.scores(self._logits(chunk)))))

    def scores_and_logits(self, chunk: list[Input]) -> tuple[np.ndarray, np.ndarray]:
        logits = self._logits(chunk)[:, None]
        return np.asarray(self.task.scores(logits)), logits

    def _logits(self, chunk: list[Input]) -> np.ndarray:
        texts = self.texts(chunk, self.prompt)
        self.cuts.add(texts.lengths, "--max_seq_length sets the length.")
        return self.task.relevance(self.forward, texts)
