"""What a tagger gets wrong, marked in the text where it happens."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert.report.blocks import Cards, Cell, Panel, excerpt
from bert.report.classes import MISTAKES, confusion, score_table
from bert.tables.conll import Sentence
from bert.tasks.tagging.entities import Entity, find_entities
from bert.tasks.tagging.network import Tagged

_NONE = "(none)"


def tagger_findings(
    path: str,
    sentences: Sequence[Sentence],
    results: Sequence[Tagged],
    by_type: Mapping[str, Mapping[str, Any]],
    has_entities: bool,
) -> list[Panel]:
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
