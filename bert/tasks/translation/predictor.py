"""`bert.Translator`: beam search with a model from `bert run_translation`."""

from bert.checkpoints.start import Start
from bert.inference.options import TranslatorOptions
from bert.inference.predictor import Input, Predictor
from bert.tasks.translation.search import Search, Translate, Translated, with_search


class Translator(Predictor[Translated]):
    kind = "translation"
    options_class = TranslatorOptions

    def __init__(self, start: Start, options: TranslatorOptions) -> None:
        super().__init__(start, options)
        head = with_search(self.trained_head(), start, options.beam_size, options.length_penalty)
        task = self.build(Search, head)
        self.translate = Translate(task, self.forward, self.tokenizer)

    def run(self, chunk: list[Input]) -> list[Translated]:
        return self.translate(list(map(str, chunk)))
