"""The tasks, a folder each. This list is the only one, and nothing loads until it is asked for.

In a folder, `options` has the flags, `network` the head with its settings, loss and outputs,
`plan` the course of a training command, and `predictor` the public class.
"""

import importlib
from typing import Any, NamedTuple


class TaskEntry(NamedTuple):
    kind: str  # of its head, as a model's files record it, unless it borrows another task's
    folder: str
    class_name: str
    command: str
    summary: str  # of the command, for `bert --help`

    def load(self) -> Any:
        """The public class. This imports TensorFlow."""
        module = importlib.import_module(f"{__name__}.{self.folder}.predictor")
        return getattr(module, self.class_name)


TASKS = (
    TaskEntry("pretraining", "masked_lm", "MaskFiller", "run_pretraining", "Pretrain an encoder"),
    TaskEntry("classifier", "classification", "Classifier", "run_classifier", "Fine-tune on GLUE or a table of your own"),
    TaskEntry("span", "answering", "QuestionAnswerer", "run_squad", "Fine-tune for question answering"),
    TaskEntry("tagger", "tagging", "Tagger", "run_tagger", "Fine-tune for named entities"),
    TaskEntry("translation", "translation", "Translator", "run_translation", "Train and run a translation model"),
    TaskEntry("features", "embedding", "Embedder", "run_embedder", "Train or score an embedder for search"),
    TaskEntry("reranker", "ranking", "Reranker", "run_reranker", "Train or score a reranker for search"),
)  # fmt: skip
BY_KIND = {task.kind: task for task in TASKS}


def predictor_options(base: type) -> list[type]:
    """The subclasses of `base` that the tasks define among their options."""
    modules = [importlib.import_module(f"{__name__}.{task.folder}.options") for task in TASKS]
    return [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, base)
        if value.__module__ == module.__name__
    ]
