"""What a head needs to be served: its routes, and one function that runs a batch for them all."""

import logging
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from bert.batch import LONG_ROW
from bert.errors import counted
from bert.inference.inputs import Input
from bert.inference.predictor import Predictor
from bert.serving.refusal import Refusal
from bert.text.tokenizer import SIDE

logger = logging.getLogger(__name__)

_CHARACTERS_PER_TOKEN = 4  # in English

Model = TypeVar("Model", bound=Predictor[Any])
Item = tuple[Input, str]  # with its prompt


class Cutting(msgspec.Struct, kw_only=True):
    """What text-embeddings-inference's requests say about a text that is too long."""

    truncate: bool | None = None
    truncation_direction: Literal["left", "right", "Left", "Right"] | None = None


class Query(NamedTuple):
    """What a request asks of the model, and how its results become the response."""

    inputs: Sequence[Input]
    respond: Callable[[list[Any]], Any]
    cutting: Cutting = Cutting()
    prompt: str | None = None  # if not the model's own


# A route's one parameter is annotated with the type that a request's JSON must have.
Routes = dict[str, Callable[[Any], Query]]


class Service(Generic[Model]):
    cuts = True  # a long text, where other heads read it in windows

    def __init__(self, model: Model) -> None:
        self.model = model
        passes = Predictor.chunk_characters / model.chunk_characters  # that each text needs
        tokens = model.engine.batch_tokens / passes
        self.batch_characters = math.ceil(_CHARACTERS_PER_TOKEN * tokens)

    def routes(self) -> Routes:
        """By their paths. `/` is where huggingface_hub's client posts."""
        raise NotImplementedError

    def model_type(self) -> dict[str, Any]:
        """For `/info`: the kind of model, with its details."""
        raise NotImplementedError

    def run(self, items: list[Item]) -> Sequence[Any]:
        return self.model.run([item for item, _ in items])

    def check_direction(self, cutting: Cutting) -> None:
        side = self.model.tokenizer.config.get(SIDE, "right")
        if self.cuts and (cutting.truncation_direction or side).lower() != side:
            raise Refusal(f"truncation_direction: this model cuts texts on the {side}.")

    def check_uncut(self, inputs: Sequence[Input], prompt: str) -> None:
        model, most = self.model, self.model.max_length
        lengths = model.texts(list(inputs), prompt).lengths + model.added_tokens
        if lengths.max() > most:
            raise Refusal(
                f"The input at index {lengths.argmax()} has {lengths.max():,} tokens, but the "
                f'model reads {most}. Shorten it, or send "truncate": true.'
            )

    def sample(self, words: int) -> Input:
        """An input that the model takes, with a token for each word."""
        text = " ".join("a" * words)
        return ("a", text) if self.model.takes_pairs else text

    def warm_up(self) -> None:
        """Traces the graph, and compiles all that requests would otherwise wait for."""
        model, sizes = self.model, [(1, 0)]
        if model.options.precision == "int8":
            sizes = self._compiled_sizes()
            logger.info(f"Compiling int8 for {counted(len(sizes), 'size')} of batch.")
        taken = int(model.texts([self.sample(0)], model.prompt).lengths[0])
        for rows, length in sizes:
            self.run([(self.sample(max(length - taken, 1)), model.prompt)] * rows)

    def _compiled_sizes(self) -> list[tuple[int, int]]:
        """Rows and their length, for each count of token slots that a batch can have."""
        model, shapes, by_slots = self.model, self.model.engine.shapes, {}
        lengths = {shapes.round_row(n + 1) for n in range(min(model.max_length, LONG_ROW))}
        for length in sorted(lengths, reverse=True):
            most = min(model.engine.batch_tokens // length, model.options.batch_size or sys.maxsize)
            for rows in map(shapes.round_up, range(1, most + 1)):
                by_slots[rows * length] = rows, length
        return list(by_slots.values())
