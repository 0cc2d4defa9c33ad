"""The flags of `run_reranker`, and the settings of `bert.Reranker`."""

from bert.inference.options import PredictorOptions
from bert.options import option
from bert.tasks.search.options import SearchOptions


class RerankerOptions(PredictorOptions):
    relevant_label: str | None = option(
        default=None,
        help="Makes a two-label classifier a reranker, whose score is this label's probability.",
    )


class RerankerTrainingOptions(SearchOptions):
    relevant_label: str | None = RerankerOptions.flag("relevant_label")
    retriever: str | None = option(
        default=None,
        help="The embedder that finds the documents to rerank, and the negatives. By default BM25.",
    )
    rerank_depth: int = option(
        default=30,
        minimum=10,
        maximum=1000,
        help="How many of the retriever's documents to rerank.",
    )

    def inputs(self) -> list[str]:
        return super().inputs() + ([self.retriever] if self.retriever else [])

    def check(self) -> None:
        super().check()
        if self.hard_negatives == 0:
            self.refuse(
                "hard_negatives", "must be 1 or more, or a reranker's batch has no negatives."
            )
