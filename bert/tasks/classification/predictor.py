"""`bert.Classifier`: a label, several labels or a score for a text or a pair."""

import os
from typing import Any, Self, cast

import numpy as np
import orjson

from bert.checkpoints.start import Start
from bert.inference.inputs import Input
from bert.tasks.classification.metrics import Classification, classifications
from bert.tasks.classification.network import CUT_REMEDY, ClassifierNetwork, check_windowed
from bert.tasks.classification.options import ClassifierOptions, LongTextOptions
from bert.tasks.classification.plan import plan_classifier
from bert.tasks.trainable import Trainable


class Classifier(Trainable[Classification]):
    """A label, several labels or a score for each text or pair. Its command is `run_classifier`.

    Training data has a column of texts, perhaps one of second texts, and one of labels. Labels that
    a frame holds as integers come back as integers. `labels` lists them in the model's order.
    """

    network, options_class = ClassifierNetwork, LongTextOptions
    plan, training_options = plan_classifier, ClassifierOptions
    hub_task, example = "text-classification", '"A text."'
    task: ClassifierNetwork

    def __init__(self, start: Start, options: LongTextOptions) -> None:
        super().__init__(start, options)
        head = self.trained_head()
        if options.long_text != "auto":
            head = head.with_settings(long_text=options.long_text)
            self.changed_settings["long_text"] = options.long_text
        self.prompt, self.takes_pairs = head.settings.prompt, None
        self.labels = (
            tuple(map(orjson.loads, head.labels)) if head.settings.typed_labels else head.labels
        )
        if columns := head.settings.columns:
            self.columns = columns.text, columns.text_pair
            self.takes_pairs = bool(columns.text_pair)
        self.task = self.build(ClassifierNetwork, head)
        if head.settings.long_text == "windows":
            self.caveat = f"Past {self.max_length} tokens we read windows, but other programs cut."

    @classmethod
    def load(cls, source: str | os.PathLike[str], **settings: Any) -> Self:
        """Loads a model once, to be called as often as you like, from any thread.

        Args:
            source: An `output_dir`, a model folder, a Google checkpoint or a hub id.
            **settings: Flags of `bert predict`, such as `max_seq_length`. With `candidate_labels`,
                an NLI model or an embedder chooses among them, without training.
        """
        from bert.tasks.zero_shot.predictor import load_zero_shot  # which imports this module

        return cast(Self, load_zero_shot(source, settings) or super().load(source, **settings))

    def for_python(self, result: Classification) -> Classification:
        if not self.task.head.settings.typed_labels:
            return result
        is_list = isinstance(result.label, list)
        label = list(map(orjson.loads, result.label)) if is_list else orjson.loads(result.label)
        return Classification(label, dict(zip(self.labels, result.scores.values(), strict=True)))

    def run(self, chunk: list[Input]) -> list[Classification]:
        return classifications(self.task.head, self.scores_and_logits(chunk)[0])

    def scores_and_logits(self, chunk: list[Input]) -> tuple[np.ndarray, np.ndarray]:
        texts = self.texts(chunk, self.prompt)
        if self.task.head.settings.long_text == "windows":
            check_windowed(texts.lengths.max(), "A text")
        else:
            self.cuts.add(texts.lengths, CUT_REMEDY)
        scores, logits = self.task.decode(self.forward(self.task.encode(texts)))
        return scores, np.asarray(logits)
