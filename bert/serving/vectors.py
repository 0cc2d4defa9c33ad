"""An embedder's routes: OpenAI's, and text-embeddings-inference's."""

import base64
import dataclasses
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from bert.checkpoints.start import Start
from bert.errors import listed, quoted
from bert.serving.inputs import Count
from bert.serving.refusal import Refusal
from bert.serving.service import Cutting, Item, Query, Routes, Service
from bert.serving.token_ids import TokenTable
from bert.tasks.embedding.network import unit_length
from bert.tasks.embedding.options import EmbedderOptions
from bert.tasks.embedding.predictor import Embedder
from bert.tasks.embedding.settings import (
    own_declaration,
    vector_settings,
    vector_width,
    with_declared,
)


class Vector(NamedTuple):
    raw: np.ndarray
    usual: np.ndarray  # the predictor's
    tokens: int  # that were read for it


class OpenAIRequest(msgspec.Struct):
    input: str | list[str | int | list[int]]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Count | None = None


class VectorRequest(Cutting, kw_only=True):
    normalize: bool | None = None
    prompt_name: str | None = None
    dimensions: Count | None = None


class VectorParameters(VectorRequest, forbid_unknown_fields=True):
    pass


class SentencesToCompare(msgspec.Struct):
    source_sentence: str
    sentences: list[str]


class EmbedRequest(VectorRequest):
    inputs: str | list[str]


class SimilarityRequest(msgspec.Struct):
    inputs: SentencesToCompare
    parameters: VectorParameters | None = None


class HubVectorRequest(VectorRequest):
    inputs: str | list[str] | SentencesToCompare
    parameters: VectorParameters | None = None


class VectorService(Service[Embedder]):
    """The model gives whole, unscaled vectors, since each request may want them otherwise."""

    def __init__(self, start: Start, options: EmbedderOptions, table: TokenTable) -> None:
        _, settings = vector_settings(start, own_declaration(start), options)
        self.normalizes, self.width = settings.declared.normalize, vector_width(start, settings)
        self.table = table
        full_width = vector_width(start, with_declared(settings, dimensions=None))
        whole = dataclasses.replace(options, normalize=False, dimensions=full_width)
        super().__init__(Embedder(start, whole))

    def routes(self) -> Routes:
        return {
            "/v1/embeddings": self.openai,
            "/embed": self.embed,
            "/similarity": self.similarity,
            "/": self.hub,
        }

    def model_type(self) -> dict[str, Any]:
        pooling = "+".join(self.model.declared.pooling)
        return {"embedding": {"pooling": pooling, "dimensions": self.width}}

    def run(self, items: list[Item]) -> list[Vector]:
        model, (inputs, prompts) = self.model, zip(*items, strict=True)
        examples = model.task.examples(inputs, prompts, cuts=model.cuts)
        vectors = model.forward(examples)["states"].values
        usual = self._shaped(vectors, VectorRequest())
        return list(map(Vector, vectors, usual, examples.ids.lengths.tolist()))

    def openai(self, request: OpenAIRequest) -> Query:
        asked = VectorRequest(dimensions=request.dimensions)

        def respond(results: list[Vector]) -> dict[str, Any]:
            vectors: Any = self._vectors(results, asked)
            if request.encoding_format == "base64":
                vectors = [base64.b64encode(each.astype("<f4")).decode() for each in vectors]
            tokens = sum(each.tokens for each in results)
            return {
                "object": "list",
                "data": [
                    {"object": "embedding", "index": index, "embedding": vector}
                    for index, vector in enumerate(vectors)
                ],
                "model": self.model.options.init_checkpoint,
                "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            }

        return self._query(self.table.texts(request.input), asked, respond)

    def embed(self, request: EmbedRequest) -> Query:
        texts = [request.inputs] if isinstance(request.inputs, str) else request.inputs
        return self._query(texts, request, lambda results: self._vectors(results, request))

    def similarity(self, request: SimilarityRequest) -> Query:
        asked = request.parameters or VectorRequest()

        def respond(results: list[Vector]) -> np.ndarray:
            vectors = unit_length(np.array(self._vectors(results, asked)))
            return vectors[1:] @ vectors[0]

        texts = [request.inputs.source_sentence, *request.inputs.sentences]
        return self._query(texts, asked, respond)

    def hub(self, request: HubVectorRequest) -> Query:
        """The client puts its fields beside the inputs or among `parameters`, by the task."""
        inputs, inner = request.inputs, request.parameters
        fields = {
            name: getattr(request, name) if (own := getattr(inner, name, None)) is None else own
            for name in VectorRequest.__struct_fields__
        }
        if isinstance(inputs, SentencesToCompare):
            return self.similarity(SimilarityRequest(inputs, VectorParameters(**fields)))
        return self.embed(EmbedRequest(inputs=inputs, **fields))

    def _query(self, texts: list[str], asked: VectorRequest, respond: Any) -> Query:
        prompts, name = self.model.declared.prompts, asked.prompt_name
        if name is not None and name not in prompts:
            known = listed(list(prompts)) or "none"
            raise Refusal(f"prompt_name: the model has no prompt {quoted(name)}. It has {known}.")
        if (asked.dimensions or 0) > self.width:
            raise Refusal(f"dimensions: the vectors have only {self.width}.")
        return Query(texts, respond, asked, None if name is None else prompts[name])

    def _vectors(self, results: list[Vector], asked: VectorRequest) -> list[np.ndarray]:
        if asked.normalize is None and not asked.dimensions:
            return [each.usual for each in results]
        return list(self._shaped(np.array([each.raw for each in results]), asked))

    def _shaped(self, vectors: np.ndarray, asked: VectorRequest) -> np.ndarray:
        """As the predictor's, unless asked otherwise. A request's `dimensions` cut, then scale."""
        if asked.normalize or asked.dimensions:
            vectors = vectors[:, : asked.dimensions or self.width]
        if self.normalizes if asked.normalize is None else asked.normalize:
            vectors = unit_length(vectors)
        return np.ascontiguousarray(vectors[:, : self.width])
