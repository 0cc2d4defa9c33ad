"""`bert.QuestionAnswerer`: the part of a context that answers a question, at any length."""

from dataclasses import dataclass

from bert.checkpoints.start import Start
from bert.inference.predictor import Input, Predictor
from bert.tasks.answering import decoding as span_decoding
from bert.tasks.answering.decoding import Prediction, Rules
from bert.tasks.answering.network import SpanFinder, answer
from bert.tasks.answering.options import AnswerOptions
from bert.tasks.answering.plan import plan_squad
from bert.tasks.answering.windows import LENGTH, QUERY_LENGTH, make_windows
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


class QuestionAnswerer(Predictor[Answer]):
    """An input is a pair: the question, then the context."""

    network, options_class, plan = SpanFinder, AnswerOptions, plan_squad
    takes_pairs, columns = True, (["question"], ["context"])

    def __init__(self, start: Start, options: AnswerOptions) -> None:
        super().__init__(start, options)
        head = self.trained_head()
        self.task = self.build(SpanFinder, head, LENGTH)
        self.cuts = CutCount(head.settings.max_query_length or QUERY_LENGTH)
        threshold = options.null_threshold(head.settings.abstains)
        self.top_k, kept = options.top_k, max(options.top_k, Rules.n_best_size)
        self.rules = Rules(kept, options.max_answer_length, threshold)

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
