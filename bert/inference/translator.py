"""`bert.Translator`: beam search with a model from `bert run_translation`."""

from bert.inference.options import TranslatorOptions
from bert.inference.predictor import Input, Predictor
from bert.tasks.translation.search import Translate, Translated
from bert.tasks.translation.task import Search
from bert.training.start import Start


class Translator(Predictor[Translated]):
    kind = "translation"
    options_class = TranslatorOptions

    def __init__(self, start: Start, options: TranslatorOptions) -> None:
        super().__init__(start, options)
        task = self.build(Search, self.trained_head())
        search = options.beam_size, options.length_penalty
        self.translate = Translate(task, lambda _: self.forward, self.tokenizer, *search)

    def run(self, chunk: list[Input]) -> list[Translated]:
        return self.translate(list(map(str, chunk)))
