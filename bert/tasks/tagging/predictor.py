"""`bert.Tagger`: a tag for each word of a text, and the entities that they mark.

Offsets index the input: characters where it is a text, and words where it is a list of words.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bert.checkpoints.start import Start
from bert.errors import UserError
from bert.inference.inputs import Input
from bert.inference.options import PredictorOptions
from bert.tasks.tagging.entities import Mention, has_scheme, mentions
from bert.tasks.tagging.network import TaggerNetwork
from bert.tasks.tagging.options import TaggerOptions
from bert.tasks.tagging.plan import plan_tagger
from bert.tasks.trainable import Trainable
from bert.text.words import Span, Words, split_words


@dataclass(frozen=True)
class Tagging:
    words: list[str]
    tags: list[str]
    offsets: list[Span]  # of each word
    entities: list[Mention]  # none if the tags have no B- or I-


class Tagger(Trainable[Tagging]):
    """A tag for each word, and the entities that the tags mark. Its command is `run_tagger`.

    An input is a text or a list of words. Training data has lists of words, as `tokens` or `words`,
    and lists of their tags.
    """

    network, takes_words = TaggerNetwork, True
    plan, training_options = plan_tagger, TaggerOptions
    task: TaggerNetwork

    def __init__(self, start: Start, options: PredictorOptions) -> None:
        super().__init__(start, options)
        self.task = self.build(TaggerNetwork, self.trained_head())
        self.labels = self.task.head.labels
        self.reading = self.task.head.settings.reading
        self.usual_columns = self.reading.get("word_column", "tokens"), "tokens", "words"

    def evaluate(self, data: Any, **flags: Any) -> dict[str, float]:
        return super().evaluate(data, **self.reading | flags)

    def stream(self, inputs: Any, second: Any = None, **columns: Any) -> Iterator[Tagging]:
        if second is not None:  # a pair would pass for a sentence of two words
            raise UserError("A Tagger takes single texts. Put several in a list.")
        return super().stream(inputs, **columns)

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
