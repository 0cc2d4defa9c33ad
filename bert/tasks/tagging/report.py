"""What a tagger or a question answerer gets wrong, marked in the text where it happens."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert.files.squad import Question, Squad
from bert.report.blocks import Block, Cards, Cell, Share, Table, excerpt
from bert.tables.conll import Sentence
from bert.tasks.answering.decoding import Prediction, ScoredSpan
from bert.tasks.answering.metrics import question_scores
from bert.tasks.classification.report import MISTAKES, confusion, score_table
from bert.tasks.tagging.entities import Entity, find_entities
from bert.tasks.tagging.network import Tagged

_NONE = "(none)"


def tagger_findings(
    path: str,
    sentences: Sequence[Sentence],
    results: Sequence[Tagged],
    by_type: Mapping[str, Mapping[str, Any]],
    has_entities: bool,
) -> list[Block]:
    """Without entities, each word is a span of its own."""

    def spans(tags: Sequence[str]) -> dict[tuple[int, int], str]:
        found = find_entities(tags) if has_entities else map(_word, tags, itertools.count())
        return {(entity.start, entity.end): entity.type for entity in found}

    def card(index: int, confidence: float, focus: int) -> dict[str, Cell]:
        sentence = sentences[index]
        text, (true, given) = " ".join(sentence.words), both[index]
        starts = np.cumsum([0, *(len(word) + 1 for word in sentence.words)]).tolist()

        def marked(own: Mapping, other: Mapping, is_right: bool) -> Cell:
            differing = own.items() - other.items()
            marks = [(starts[a], starts[b] - 1, is_right, name) for (a, b), name in differing]
            return excerpt(text, marks, starts[focus])

        return {
            f"Line {sentence.lines[focus]}": f"{confidence:.1%} confident",
            "True": marked(true, given, is_right=True),
            "Predicted": marked(given, true, is_right=False),
        }

    both = [(spans(s.tags or ()), spans(r.tags)) for s, r in zip(sentences, results, strict=True)]
    numbers = {name: number for number, name in enumerate(by_type)}
    pairs, worst = collections.Counter[tuple[int, int]](), []
    for index, (true, given) in enumerate(both):
        places, scores = true.keys() | given.keys(), results[index].scores
        pairs.update(
            (
                numbers.get(true.get(p, ""), len(numbers)),
                numbers.get(given.get(p, ""), len(numbers)),
            )
            for p in places
        )
        wrong = [p for p in places if true.get(p) != given.get(p)]
        if wrong:
            worst.append((index, *max((float(scores[a:b].mean()), a) for a, b in wrong)))
    worst.sort(key=lambda mistake: -mistake[1])
    called, things = ("Type", "entities") if has_entities else ("Tag", "words")
    remark = f"{_NONE} means no entity with the same ends." * has_entities
    note = f"{path}. Only what differs is marked."
    return [
        *confusion([*by_type, *[_NONE] * has_entities], pairs, things, remark),
        score_table(by_type, called, things.capitalize()),
        Cards(MISTAKES, itertools.starmap(card, worst), note),
    ]


def _word(tag: str, index: int) -> Entity:
    return Entity(tag, index, index + 1)


def answer_findings(squad: Squad, predictions: Sequence[Prediction]) -> list[Block]:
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
    return [Table("Outcomes", rows), Cards(MISTAKES, mistakes(), note)]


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
