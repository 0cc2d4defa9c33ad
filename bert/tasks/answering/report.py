"""What a question answerer gets wrong, marked in the text where it happens."""

from collections.abc import Iterator, Sequence

import numpy as np

from bert.files.squad import Question, Squad
from bert.report.blocks import Cards, Cell, Listing, Panel, Share, excerpt
from bert.report.classes import MISTAKES
from bert.tasks.answering.decoding import Prediction, ScoredSpan
from bert.tasks.answering.metrics import question_scores

_NONE = "(none)"


def answer_findings(squad: Squad, predictions: Sequence[Prediction]) -> list[Panel]:
    pairs = zip(squad.questions, predictions, strict=True)
    questions, answers = zip(
        *((q, p.answer) for q, p in pairs if q.answers is not None), strict=True
    )
    is_exact, f1 = question_scores(questions, [answer.text for answer in answers]).T
    has_answer = np.array([bool(question.answers) for question in questions])
    is_silent, is_wrong = np.array([not answer.text for answer in answers]), f1 == 0
    outcomes = {
        "The exact answer": has_answer & (is_exact > 0),
        "Some of the answer's words": has_answer & (is_exact == 0) & ~is_wrong,
        "A wrong answer": has_answer & (is_exact == 0) & is_wrong & ~is_silent,
        "No answer, but there is one": has_answer & (is_exact == 0) & is_silent,
        "No answer, and there is none": ~has_answer & ~is_wrong,
        "An answer, but there is none": ~has_answer & is_wrong,
    }
    rows: list[dict[str, Cell]] = [
        {"The model gave": name, "Questions": flags.sum(), "Share": Share(flags.mean())}
        for name, flags in outcomes.items()
        if flags.any()
    ]

    def mistakes() -> Iterator[dict[str, Cell]]:
        wrong = np.flatnonzero(is_exact == 0)
        for index in sorted(wrong, key=lambda i: (not is_wrong[i], -answers[i].probability)):
            yield _answer_card(questions[index], answers[index])

    note = f"{squad.path}. Those that share no word with a true answer come first."
    return [Listing("Outcomes", rows), Cards(MISTAKES, mistakes(), note)]


def _answer_card(question: Question, answer: ScoredSpan) -> dict[str, Cell]:
    context, golds = question.context, question.answers or ()
    marks = [(answer.start, answer.end, False, "predicted")] if answer.text else []
    for text, start in golds[:1]:  # a file's offsets may be wrong
        if (start := start if context.startswith(text, start) else context.find(text)) >= 0:
            marks.append((start, start + len(text), True, "true"))
    return {
        "Question": question.text,
        "True": " | ".join(dict.fromkeys(gold.text for gold in golds)) or _NONE,
        "Predicted": f"{answer.text or _NONE} ({answer.probability:.1%})",
        "Context": excerpt(context, marks, answer.start),
        "Id": question.id,
    }
