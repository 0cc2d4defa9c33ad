"""`bert.QuestionAnswerer`: the part of a context that answers a question, at any length."""

from dataclasses import dataclass
from typing import Any

from bert.checkpoints.start import Start
from bert.inference.inputs import Input
from bert.tasks.answering import decoding as span_decoding
from bert.tasks.answering.decoding import Prediction, Rules
from bert.tasks.answering.network import SpanFinder, answer
from bert.tasks.answering.options import AnswerOptions, SquadOptions
from bert.tasks.answering.plan import plan_squad
from bert.tasks.answering.rules import as_asked, rules_of
from bert.tasks.answering.windows import LENGTH, QUERY_LENGTH, make_windows
from bert.tasks.trainable import Trainable, sources
from bert.text.fitting import CutCount


@dataclass(frozen=True)
class Candidate:
    answer: str  # context[start:end]; empty for no answer
    score: float  # its probability among the 20 best, or the `top_k` best if those are more
    start: int
    end: int


@dataclass(frozen=True)
class Answer(Candidate):
    null_odds: float  # the score of no answer, less that of the best span
    candidates: list[Candidate]  # best first


class QuestionAnswerer(Trainable[Answer]):
    """The part of a context that answers a question. Its command is `run_squad`.

    An input is a pair: the question, then the context. Training data is a SQuAD file, or has a row
    for each question, with `question`, `context` and `answers`.
    """

    network, options_class = SpanFinder, AnswerOptions
    plan, training_options = plan_squad, SquadOptions
    hub_task, example = "question-answering", '"Where does Ann live?", "Ann lives in Paris."'
    takes_pairs, columns = True, (["question"], ["context"])

    def __init__(self, start: Start, options: AnswerOptions) -> None:
        super().__init__(start, options)
        head = self.trained_head()
        self.task = self.build(SpanFinder, head, LENGTH)
        self.cuts = CutCount(head.settings.max_query_length or QUERY_LENGTH)
        self.top_k, kept = options.top_k, max(options.top_k, Rules.n_best_size)
        settings = as_asked(head.settings, options, head.settings.abstains)
        self.changed_settings = {"abstains": settings.abstains, "decoding": settings.decoding}
        self.rules = rules_of(settings, options, kept)

    @classmethod
    def data_flags(cls, data: Any, eval_data: Any) -> dict[str, Any]:
        train, dev = sources(data, eval_data)
        return {"train_file": train, "predict_file": dev, "do_eval": dev is not None}

    def run(self, chunk: list[Input]) -> list[Answer]:
        questions, contexts = zip(*chunk, strict=True)
        windows = make_windows(self.tokenizer, questions, contexts, self.task.head.settings)
        self.cuts.add(windows.question_ids.lengths, "That is the limit for a question.")
        return list(map(self._answer, answer(self.forward, windows, self.rules)))

    def _answer(self, prediction: Prediction) -> Answer:
        def fields(each: span_decoding.ScoredSpan) -> tuple[str, float, int, int]:
            return each.text, each.probability, each.start, each.end

        candidates = [Candidate(*fields(each)) for each in prediction.candidates[: self.top_k]]
        return Answer(*fields(prediction.answer), prediction.null_odds, candidates)
