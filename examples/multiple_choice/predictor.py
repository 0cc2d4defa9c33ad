"""`bert.Chooser`: the index of the best choice."""

from dataclasses import dataclass

from bert.checkpoints.start import Start
from bert.inference.inputs import Input
from bert.inference.options import PredictorOptions
from bert.tasks.trainable import Trainable

from .network import ChoiceNetwork
from .options import ChoiceOptions
from .plan import plan_choices


@dataclass(frozen=True)
class Choice:
    answer: int


class Chooser(Trainable[Choice]):
    """An input is a question, followed by its choices."""

    network, takes_pairs = ChoiceNetwork, True
    plan, training_options = plan_choices, ChoiceOptions

    def __init__(self, start: Start, options: PredictorOptions) -> None:
        super().__init__(start, options)
        self.task = self.build(ChoiceNetwork, self.trained_head())

    def problem(self, item: Input) -> str | None:
        return "needs a question and choices." if isinstance(item, str) or len(item) < 2 else None

    def run(self, chunk: list[Input]) -> list[Choice]:
        logits = self.forward(self.task.encode(chunk))["choice"]
        return [Choice(int(own.argmax())) for own in logits]
