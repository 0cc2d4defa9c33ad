"""`bert.Tagger`: a tag for each word of a text, and the entities that they mark.

Offsets index the input: characters where it is a text, and words where it is a list of words.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bert.checkpoints.start import Start
from bert.errors import UserError
from bert.inference.options import PredictorOptions
from bert.inference.predictor import Input, Inputs, Predictor
from bert.tasks.tagging.entities import Mention, has_scheme, mentions
from bert.tasks.tagging.network import TaggerNetwork
from bert.tasks.tagging.plan import plan_tagger
from bert.text.words import Span, Words, split_words


@dataclass(frozen=True)
class Tagging:
    words: list[str]
    tags: list[str]
    offsets: list[Span]  # of each word
    entities: list[Mention]  # none if the tags have no B- or I-


class Tagger(Predictor[Tagging]):
    network, plan, takes_words = TaggerNetwork, plan_tagger, True
    task: TaggerNetwork

    def __init__(self, start: Start, options: PredictorOptions) -> None:
        super().__init__(start, options)
        self.task = self.build(TaggerNetwork, self.trained_head())
        self.labels = self.task.head.labels

    def stream(self, inputs: Inputs, second: Iterable[str] | None = None) -> Iterator[Tagging]:
        if second is not None:  # a pair would pass for a sentence of two words
            raise UserError("A Tagger takes single texts. Put several in a list.")
        return super().stream(inputs)

    def problem(self, item: Input) -> None:
        """Any number of words will do."""

    def run(self, chunk: list[Input]) -> list[Tagging]:
        sentences, offsets = zip(*map(split_words, chunk), strict=True)
        words = Words.encode(self.tokenizer, sentences)
        if not any(sentences):
            return [Tagging([], [], [], []) for _ in chunk]
        results = self.task.decode(words, self.forward(self.task.encode(words)))
        marks = has_scheme(self.labels)
        return [
            Tagging(own, tags, spans, mentions(item, tags, scores, spans) if marks else [])
            for item, own, spans, (tags, scores, _) in zip(
                chunk, sentences, offsets, results, strict=True
            )
        ]
