"""`bert.Translator`: beam search with a model from `bert run_translation`."""

from typing import Any

from bert.checkpoints.start import Start
from bert.inference.inputs import Input
from bert.tasks.trainable import Trainable
from bert.tasks.translation.data import two_sides
from bert.tasks.translation.options import BeamOptions, TranslationOptions, TranslatorOptions
from bert.tasks.translation.plan import plan_translation
from bert.tasks.translation.search import Search, Translate, Translated


class Translator(Trainable[Translated]):
    """Beam search with an encoder-decoder. Its command is `run_translation`.

    Training data is a tuple of two paths, a list of pairs, or a table with the columns `source` and
    `target`. To start from nothing, give `bert_config_file="transformer-tiny"` or another size.
    """

    network, options_class = Search, TranslatorOptions
    plan, training_options = plan_translation, TranslationOptions
    hub_task, example = "translation", '"A text."'
    usual_columns = ("source",)

    def __init__(self, start: Start, options: TranslatorOptions) -> None:
        super().__init__(start, options)
        beam = vars(self.decoding(BeamOptions))
        self.task = search = self.build(Search, self.trained_head().with_settings(**beam))
        self.translate = Translate(search, self.forward)

    @classmethod
    def data_flags(cls, data: Any, eval_data: Any) -> dict[str, Any]:
        flags = {}
        for split, name, own in ("train", "data", data), ("eval", "eval_data", eval_data):
            if own is not None:
                flags[f"{split}_source"], flags[f"{split}_target"] = two_sides(own, name)
        return flags

    def run(self, chunk: list[Input]) -> list[Translated]:
        return self.translate(list(map(str, chunk)))
