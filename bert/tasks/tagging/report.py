"""What a tagger gets wrong, marked in the text where it happens."""

import bisect
import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert.report.blocks import Cards, Cell, Panel, excerpt
from bert.report.classes import MISTAKES, confusion, score_table
from bert.tables.conll import Sentence
from bert.tasks.tagging.network import Tagged
from bert.tasks.tagging.scheme import Scheme
from bert.text.words import Span

_NONE = "(none)"


def tagger_findings(
    path: str,
    sentences: Sequence[Sentence],
    results: Sequence[Tagged],
    by_type: Mapping[str, Mapping[str, Any]],
    scheme: Scheme,
) -> list[Panel]:
    """Without entities, each word is a span of its own."""
    has_entities = scheme.has_entities

    def spans(tags: Sequence[str], offsets: Sequence[Span]) -> dict[Span, str]:
        return {(start, end): name for name, start, end in scheme.entities(tags, offsets)}

    def card(index: int, confidence: float, focus: int) -> dict[str, Cell]:
        sentence, (true, given) = sentences[index], both[index]
        text, line = sentence.text or "", sentence.lines[0]
        starts = ends = np.arange(len(text) + 1).tolist()
        if sentence.text is None:
            text, line = " ".join(sentence.words), sentence.lines[focus]
            starts = np.cumsum([0, *(len(word) + 1 for word in sentence.words)]).tolist()
            ends = [start - 1 for start in starts]

        def marked(own: Mapping, other: Mapping, is_right: bool) -> Cell:
            differing = own.items() - other.items()
            marks = [(starts[a], ends[b], is_right, name) for (a, b), name in differing]
            return excerpt(text, marks, starts[focus])

        return {
            f"Line {line}": f"{confidence:.1%} confident",
            "True": marked(true, given, is_right=True),
            "Predicted": marked(given, true, is_right=False),
        }

    both = [
        (spans(sentence.tags or (), sentence.offsets), spans(result.tags, result.offsets))
        for sentence, result in zip(sentences, results, strict=True)
    ]
    numbers = {name: number for number, name in enumerate(by_type)}
    pairs, worst = collections.Counter[tuple[int, int]](), []
    for index, (true, given) in enumerate(both):
        places = true.keys() | given.keys()
        pairs.update(
            (
                numbers.get(true.get(p, ""), len(numbers)),
                numbers.get(given.get(p, ""), len(numbers)),
            )
            for p in places
        )
        wrong = [p for p in places if true.get(p) != given.get(p)]
        if wrong:
            worst.append((index, *max((_confidence(results[index], *p), p[0]) for p in wrong)))
    worst.sort(key=lambda mistake: -mistake[1])
    called, things = ("Type", "entities") if has_entities else ("Tag", "words")
    remark = f"{_NONE} means no entity with the same ends." * has_entities
    note = f"{path}. Only what differs is marked."
    return [
        *confusion([*by_type, *[_NONE] * has_entities], pairs, things, remark),
        score_table(by_type, called, things.capitalize()),
        Cards(MISTAKES, itertools.starmap(card, worst), note),
    ]


def _confidence(result: Tagged, start: int, end: int) -> float:
    """The mean score of the words that this span touches."""
    first = bisect.bisect_right(result.offsets, start, key=lambda span: span[1])
    scores = result.scores[first : bisect.bisect_left(result.offsets, (end,))]
    return float(scores.sum() / max(len(scores), 1))
