"""`bert.Embedder`: a vector for each text, pooled as the model declares, or one for each word."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

import numpy as np

from bert.checkpoints.declarations import declared_files, declaring_files, read_declared
from bert.checkpoints.head import Head, Settings
from bert.checkpoints.hugging_face import model_files
from bert.checkpoints.loading import with_dense
from bert.checkpoints.start import Start
from bert.errors import UserError, listed, quoted
from bert.inference.inputs import Input, Inputs
from bert.inference.predictor import Predictor
from bert.keywords import in_keywords
from bert.nn.layers import named_weights
from bert.ragged import Ragged
from bert.runtime.forward import Forward
from bert.runtime.task import Task
from bert.tasks.embedding.network import (
    Features,
    Pooled,
    VectorSettings,
    parse_layers,
    unit_length,
    word_vectors,
)
from bert.tasks.embedding.options import EmbedderOptions
from bert.text.sequences import FIRST_START
from bert.text.words import Span, Words, split_words

WordPooling = Literal["mean", "first"]


@dataclass(frozen=True)
class Embedding:
    embedding: np.ndarray  # [width]


@dataclass(frozen=True)
class WordVectors:
    words: list[str]
    offsets: list[Span]  # in characters of a text, or in words of a list
    vectors: np.ndarray  # [words, width]


class Embedder(Predictor[Embedding]):
    """A vector for each text, pooled as the model declares, or one for each word."""

    network, options_class, takes_pairs = Pooled, EmbedderOptions, None
    finds_pairs = False  # one vector for two texts is rarely meant
    task: Pooled

    def __init__(self, start: Start, options: EmbedderOptions) -> None:
        super().__init__(start, options)
        assert start.checkpoint
        require_encoder(start)
        start.require_declarations()
        declared = read_declared(start.checkpoint.folder)
        self._declaring = declared_files(start.checkpoint.folder, declared)  # the folder may move
        layers = parse_layers(options.layers or "-1", start.config.num_hidden_layers)
        pooling = declared.pooling if options.pooling in (None, "auto") else (options.pooling,)
        if pooling == ("pooler",):
            _check_pooler(start, layers)
        # Dense modules were trained on the declared pooling, and mean nothing after another.
        is_as_declared = pooling == declared.pooling and _is_last(layers, start)
        dense = declared.dense if is_as_declared else ()
        self.declared = dataclasses.replace(declared, dense=dense, classifier=None)
        checkpoint = with_dense(start.checkpoint, self.declared)
        self.start = dataclasses.replace(start, checkpoint=checkpoint)
        self.prompt = self._prompt(options.prompt, options.prompt_name, declared.default_prompt)
        width = (
            dense[-1].outputs if dense else len(pooling) * len(layers) * start.config.hidden_size
        )
        self.width = min(width, declared.dimensions or width)
        settings = VectorSettings(
            layers=tuple(layers),
            pooling=pooling,
            dense=dense,
            normalize=declared.normalize if options.normalize is None else options.normalize,
            dimensions=self.width,
        )
        head = start.checkpoint.head
        trained = head.typed(Settings).settings.max_seq_length if head else None
        length = declared.max_length or trained or start.declared_length
        self.task = self.build(Pooled, Head(Pooled.kind, settings=settings), length)

    def model_files(self) -> dict[str, bytes]:
        """The copy declares how this one pools, which may differ from what its source declares."""
        settings, config = self.task.head.settings, self.start.config
        if not _is_last(settings.layers, self.start) or "pooler" in settings.pooling:
            raise UserError(
                "A model's files can't declare --layers or --pooling=pooler, so the copy would "
                "give other vectors. Load it without them to save it, or pickle this Embedder."
            )
        declared = dataclasses.replace(
            self.declared,
            pooling=settings.pooling,
            normalize=settings.normalize,
            max_length=self.max_length,
            default_prompt=self.prompt,
        )
        assert self.start.checkpoint
        files = declaring_files(declared, config.hidden_size, self.start.checkpoint.read)
        files |= self.tokenizer.files()
        return model_files(config, self.trained_weights(), None, files)

    def kept_weights(self, task: Task) -> Iterable[str]:
        """Dense modules have files of their own."""
        return dict(named_weights(task.model))

    def kept_parts(self) -> tuple[None, dict[str, bytes]]:
        return None, dict(self._declaring)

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
            prefix = self._prompt(prompt, prompt_name, self.prompt)
            parts = [self.vectors(chunk, prefix) for chunk in self.chunks(texts, **columns)]
        vectors = np.concatenate([np.zeros((0, self.width), np.float32), *parts])
        return vectors[0] if isinstance(texts, str) else vectors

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
            words = Words.encode(self.tokenizer, [self._cased(each) for each in sentences])
            vectors = word_vectors(*self._by_token, words, pooling)
            if self.task.head.settings.normalize:
                vectors = vectors.with_values(unit_length(vectors.values))
            results += map(WordVectors, sentences, offsets, vectors)
        return results[0] if isinstance(texts, str) else results

    def run(self, chunk: list[Input]) -> list[Embedding]:
        return list(map(Embedding, self.vectors(chunk, self.prompt)))

    def vectors(self, chunk: list[Input], prompt: str) -> np.ndarray:
        if self.declared.lower_case:
            prompt = prompt.lower()
            chunk = [c.lower() if isinstance(c, str) else tuple(self._cased(c)) for c in chunk]
        texts = self.texts(chunk, prompt)
        self.cuts.add(texts.lengths, "--max_seq_length sets the length.")
        sequences, first = texts.cut(self.max_length), 0
        if prompt and not self.declared.pools_prompt:
            first = FIRST_START + len(self.tokenizer.encode([prompt]).values)
        firsts = Ragged(np.minimum(first, sequences.ids.lengths - 1), np.arange(len(chunk) + 1))
        return self.forward(self.task.encode(sequences, firsts))["states"].values

    @functools.cached_property
    def _by_token(self) -> tuple[Features, Forward]:
        task = Features(self.task.model, self.task.head, self.start)
        return task, Forward(task, self.engine, self.options.batch_size)

    def _cased(self, texts: Sequence[str]) -> Sequence[str]:
        return [text.lower() for text in texts] if self.declared.lower_case else texts

    def _prompt(self, text: str | None, name: str | None, default: str) -> str:
        prompts = self.declared.prompts
        if name is None:
            return default if text is None else text
        if text is not None:
            raise UserError("Give a prompt or a prompt_name, not both.")
        if name not in prompts:
            raise UserError(
                f"The model declares no prompt named {quoted(name)} (it has "
                f"{listed(list(prompts)) or 'none'}). Give the prompt's text as --prompt."
            )
        return prompts[name]


def require_encoder(start: Start) -> None:
    if start.head("translation"):
        raise UserError("This is a translation model. Vectors need a BERT-style encoder.")


def _is_last(layers: Sequence[int], start: Start) -> bool:
    return list(layers) in ([-1], [start.config.num_hidden_layers - 1])


def _check_pooler(start: Start, layers: list[int]) -> None:
    if not start.has_pooler:
        raise UserError("--pooling=pooler: this model has no pooler. Choose mean or cls.")
    if not _is_last(layers, start):
        raise UserError("--pooling=pooler reads the last layer only. Leave out --layers.")
