"""`bert.Classifier`: a label, several labels or a score for a text or a pair."""

import dataclasses

from bert.checkpoints.start import Start
from bert.inference.options import LongTextOptions
from bert.inference.predictor import Input, Predictor
from bert.tasks.classification import network as classifier
from bert.tasks.classification.metrics import Classification, classifications


class Classifier(Predictor[Classification]):
    kind, options_class = "classifier", LongTextOptions

    def __init__(self, start: Start, options: LongTextOptions) -> None:
        super().__init__(start, options)
        head = self.trained_head()
        if options.long_text != "auto":
            head = dataclasses.replace(
                head, settings=head.settings | {"long_text": options.long_text}
            )
        self.labels, self.takes_pairs = head.labels, None
        if columns := head.settings.get("columns"):
            self.columns = columns["text"], columns["text_pair"]
            self.takes_pairs = bool(columns["text_pair"])
        self.task = self.build(classifier.Classifier, head)

    def run(self, chunk: list[Input]) -> list[Classification]:
        texts = self.texts(chunk, self.task.head.settings.get("prompt", ""))
        if self.task.head.settings.get("long_text") == "windows":
            classifier.check_windowed(texts.lengths.max(), "A text")
        else:
            self.cuts.add(texts.lengths, classifier.CUT_REMEDY)
        scores, _ = self.task.decode(self.forward(self.task.encode(texts)))
        return classifications(self.task.head, scores)
