"""`bert.Classifier`: a label, several labels or a score for a text or a pair."""

from bert.checkpoints.start import Start
from bert.inference.predictor import Input, Predictor
from bert.tasks.classification.metrics import Classification, classifications
from bert.tasks.classification.network import CUT_REMEDY, ClassifierNetwork, check_windowed
from bert.tasks.classification.options import LongTextOptions
from bert.tasks.classification.plan import plan_classifier


class Classifier(Predictor[Classification]):
    network, options_class, plan = ClassifierNetwork, LongTextOptions, plan_classifier
    task: ClassifierNetwork

    def __init__(self, start: Start, options: LongTextOptions) -> None:
        super().__init__(start, options)
        head = self.trained_head()
        if options.long_text != "auto":
            head = head.with_settings(long_text=options.long_text)
        self.labels, self.prompt, self.takes_pairs = head.labels, head.settings.prompt, None
        if columns := head.settings.columns:
            self.columns = columns.text, columns.text_pair
            self.takes_pairs = bool(columns.text_pair)
        self.task = self.build(ClassifierNetwork, head)
        if head.settings.long_text == "windows":
            self.caveat = f"Past {self.max_length} tokens we read windows, but other programs cut."

    def run(self, chunk: list[Input]) -> list[Classification]:
        texts = self.texts(chunk, self.prompt)
        if self.task.head.settings.long_text == "windows":
            check_windowed(texts.lengths.max(), "A text")
        else:
            self.cuts.add(texts.lengths, CUT_REMEDY)
        scores, _ = self.task.decode(self.forward(self.task.encode(texts)))
        return classifications(self.task.head, scores)
