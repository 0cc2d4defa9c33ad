"""`bert.Embedder`: a vector for each text or word, and search among texts."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, overload

import numpy as np

from bert.checkpoints.declarations import declared_files, declaring_files
from bert.checkpoints.head import Head
from bert.checkpoints.origin import declared_by_run
from bert.checkpoints.start import Start
from bert.errors import UserError, quoted
from bert.inference.inputs import Input, Inputs
from bert.keywords import in_keywords
from bert.nn.layers import named_weights
from bert.ragged import decimals
from bert.runtime.forward import Forward
from bert.runtime.task import Task
from bert.tasks.embedding.network import Features, Pooled, unit_length, word_vectors
from bert.tasks.embedding.options import EmbedderOptions, EmbedderTrainingOptions, PromptOptions
from bert.tasks.embedding.plan import plan_embedder
from bert.tasks.embedding.settings import (
    chosen_prompt,
    compares_by_cosine,
    is_last,
    own_declaration,
    vector_settings,
    vector_width,
)
from bert.tasks.search.nearest import Hit, Similarity, check_top_k, nearest
from bert.tasks.search.searcher import Searcher
from bert.text.words import Span, Words, split_words

WordPooling = Literal["mean", "first"]
_DECLARED_FLAGS = {"max_seq_length", "pooling", "normalize", "dimensions"}


@dataclass(frozen=True)
class Embedding:
    embedding: np.ndarray  # [width]


@dataclass(frozen=True)
class WordVectors:
    words: list[str]
    offsets: list[Span]  # in characters of a text, or in words of a list
    vectors: np.ndarray  # [words, width]


class _Keywords(EmbedderOptions, PromptOptions):
    pass


class Embedder(Searcher[Embedding]):
    """A vector for each text or word, and search among texts. Its command is `run_embedder`.

    Training data has matching texts, perhaps with negatives; pairs with scores; or texts with
    classes. It may also be a BEIR folder.
    """

    network, options_class, takes_pairs = Pooled, _Keywords, None
    plan, training_options = plan_embedder, EmbedderTrainingOptions
    hub_task, example = "sentence-similarity", '"A text."'
    finds_pairs = False  # one vector for two texts is rarely meant
    task: Pooled

    def __init__(self, start: Start, options: EmbedderOptions) -> None:
        own = own_declaration(start)
        start, settings = vector_settings(start, own, options)
        super().__init__(start, options)
        self.declared, self.width = settings.declared, vector_width(start, settings)
        self.prompt, checkpoint = self.declared.default_prompt, start.checkpoint
        assert checkpoint
        is_changed = own.files and options.given().keys() & _DECLARED_FLAGS
        if declared_by_run(checkpoint) or is_changed:
            is_plain = is_last(settings.layers, start) and "pooler" not in self.declared.pooling
            kept = self.declared if is_plain else own
            self._declaring = declaring_files(kept, start.config.hidden_size, checkpoint.read)
        else:
            self._declaring = declared_files(checkpoint.folder, own)  # the folder may move
        self.task = self.build(Pooled, Head(Pooled.kind, settings=settings))

    def model_files(self) -> dict[str, bytes]:
        """The copy declares how this one pools, which may differ from what its source declares."""
        if not is_last(self.task.head.settings.layers, self.start) or self.task.uses_pooler:
            raise UserError(
                "A model's files can't declare --layers or --pooling=pooler, so the copy would "
                "give other vectors. Load it without them to save it, or pickle this Embedder."
            )
        assert self.start.checkpoint
        dense = (name for module in self.declared.dense for name in module.shapes)
        values = {name: self.start.checkpoint.read(name) for name in dense}
        return self.task.model_files(self.trained_weights() | values)

    def kept_weights(self, task: Task) -> Iterable[str]:
        """Dense modules have files of their own."""
        return dict(named_weights(task.model))

    def kept_parts(self) -> tuple[None, dict[str, bytes]]:
        return None, dict(self._declaring)

    def outside_the_graph(self) -> list[str]:
        declared, sentences = self.declared, super().outside_the_graph()
        prompts = {"queries": declared.query_prompt, "documents": declared.document_prompt}
        for role, prompt in prompts.items():
            if prompt != self.prompt:
                sentences.append(f"In search, {role} get the prompt {quoted(prompt)}.")
        if sentences and not declared.pools_prompt:
            sentences.append("We leave the prompt's tokens out of the pooling, and it does not.")
        return sentences + ["You must lower-case each text."] * declared.lower_case

    def embed(
        self,
        texts: Any,
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        **columns: Any,
    ) -> np.ndarray:
        """Float32 vectors: [texts, width], or [width] for one string.

        Args:
            texts: As the inputs of `predict`.
            prompt_name: One of the prompts that the model declares, such as `query`.
            prompt: Any other text to put before each.
            **columns: `text_column` and `text_pair_column`, for a table.
        """
        with in_keywords():
            prefix = chosen_prompt(self.declared, prompt, prompt_name)
            parts = [self.vectors(chunk, prefix) for chunk in self.chunks(texts, **columns)]
        vectors = np.concatenate([np.zeros((0, self.width), np.float32), *parts])
        return vectors[0] if isinstance(texts, str) else vectors

    def search(self, queries: Any, documents: Any, top_k: int = 10) -> Any:
        """For each query, its nearest documents, best first, each with its `index` and `score`.

        One string gets one list. The search is exact, by the cosine unless the model declares the
        dot product.

        Args:
            queries: Texts, which get the model's prompt for queries, or an array of their vectors.
            documents: Texts, which get its prompt for documents, or an array of their vectors.
            top_k: The most documents for each query.
        """
        check_top_k(top_k)
        asked = self._as_vectors(queries, self.declared.query_prompt, "queries")
        known = self._as_vectors(documents, self.declared.document_prompt, "documents")
        with in_keywords():
            similarity = Similarity(asked, known, compares_by_cosine(self.declared))
        found = zip(*nearest(similarity, len(asked), len(known), top_k), strict=True)
        hits = [list(map(Hit, own.tolist(), decimals(scores))) for own, scores in found]
        return hits[0] if isinstance(queries, str) or _is_vectors(queries, 1) else hits

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """Lists of floats, with the model's prompt for documents. LangChain calls this."""
        return self.embed(texts, prompt=self.declared.document_prompt).tolist()

    def embed_query(self, text: str) -> list[float]:
        """A list of floats, with the model's prompt for queries. LangChain calls this."""
        return self.embed(text, prompt=self.declared.query_prompt).tolist()

    def _as_vectors(self, given: Any, prompt: str, name: str) -> np.ndarray:
        if not (_is_vectors(given, 1) or _is_vectors(given, 2)):
            return np.atleast_2d(self.embed(given, prompt=prompt))
        vectors = np.atleast_2d(np.asarray(given, np.float32))
        if vectors.shape[1] != self.width or not np.isfinite(vectors.sum(1)).all():
            raise UserError(
                f"The vectors of {name} must have {self.width} finite values each, as this "
                f"model's do. They have the shape {vectors.shape}."
            )
        return vectors

    @overload
    def embed_words(self, texts: str, pooling: WordPooling = "mean") -> WordVectors: ...  # type: ignore[overload-overlap]
    @overload
    def embed_words(self, texts: Inputs, pooling: WordPooling = "mean") -> list[WordVectors]: ...
    def embed_words(self, texts: Inputs, pooling: WordPooling = "mean") -> object:
        """A vector for every word of each text, or of each list of words, at any length."""
        if pooling not in ("mean", "first"):
            raise UserError(f"pooling={pooling!r}: for words, choose mean or first.")
        results: list[WordVectors] = []
        for chunk in self.chunks(texts, any_parts=True):
            sentences, offsets = zip(*map(split_words, chunk), strict=True)
            words = Words.encode(self.tokenizer, list(map(self.task.cased, sentences)))
            vectors = word_vectors(*self._by_token, words, pooling)
            if self.declared.normalize:
                vectors = vectors.with_values(unit_length(vectors.values))
            results += map(WordVectors, sentences, offsets, vectors)
        return results[0] if isinstance(texts, str) else results

    def run(self, chunk: list[Input]) -> list[Embedding]:
        return list(map(Embedding, self.vectors(chunk, self.prompt)))

    def vectors(self, chunk: list[Input], prompt: str) -> np.ndarray:
        examples = self.task.examples(chunk, [prompt] * len(chunk), cuts=self.cuts)
        return self.forward(examples)["states"].values

    @functools.cached_property
    def _by_token(self) -> tuple[Features, Forward]:
        task = Features(self.task.model, self.task.head, self.start)
        return task, Forward(task, self.engine, self.options.batch_size)


def _is_vectors(given: Any, axes: int) -> bool:
    """Whether this is an array of floats with so many axes, or such lists."""
    if isinstance(given, np.ndarray):
        return given.ndim == axes and given.dtype.kind == "f"
    if axes and isinstance(given, list) and given:
        return _is_vectors(given[0], axes - 1)
    return not axes and isinstance(given, float | np.floating)
