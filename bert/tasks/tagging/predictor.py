"""`bert.Tagger`: a tag for each word of a text, and the entities that they mark.

Offsets index the input: characters where it is a text, and words where it is a list of words.
"""

from collections.abc import Iterator
from typing import Any

from bert.checkpoints.start import Start
from bert.errors import UserError
from bert.inference.inputs import Input
from bert.inference.options import PredictorOptions
from bert.tasks.tagging.network import TaggerNetwork, Tagging, tagging
from bert.tasks.tagging.options import TaggerOptions
from bert.tasks.tagging.plan import plan_tagger
from bert.tasks.tagging.units import Units
from bert.tasks.trainable import Trainable


class Tagger(Trainable[Tagging]):
    """A tag for each word, and the entities that the tags mark. Its command is `run_tagger`.

    An input is a text or a list of words. Training data has a `text` and its character spans, or a
    list of words, as `tokens` or `words`, and a list of their tags.
    """

    network, takes_words = TaggerNetwork, True
    plan, training_options = plan_tagger, TaggerOptions
    hub_task, example = "token-classification", '"Ann lives in Paris."'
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
        task = self.task
        units = Units.encode(self.tokenizer, chunk, task.head.settings.unit)
        if not len(units.places.values):
            return [Tagging([], [], [], []) for _ in chunk]
        results = task.decode(chunk, units, self.forward(task.encode(units.tokens)))
        return [tagging(*each, task.scheme) for each in zip(chunk, results, strict=True)]
