"""`bert.Translator`: beam search with a model from `bert run_translation`."""

from bert.checkpoints.start import Start
from bert.inference.predictor import Input, Predictor
from bert.tasks.translation.options import TranslatorOptions
from bert.tasks.translation.plan import plan_translation
from bert.tasks.translation.search import Search, Translate, Translated


class Translator(Predictor[Translated]):
    network, options_class, plan = Search, TranslatorOptions, plan_translation

    def __init__(self, start: Start, options: TranslatorOptions) -> None:
        super().__init__(start, options)
        beam = {"beam_size": options.beam_size, "length_penalty": options.length_penalty}
        self.task = search = self.build(Search, self.trained_head().with_settings(**beam))
        self.translate = Translate(search, self.forward)

    def run(self, chunk: list[Input]) -> list[Translated]:
        return self.translate(list(map(str, chunk)))
