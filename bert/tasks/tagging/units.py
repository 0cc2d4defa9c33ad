"""What a tagger gives a tag to. Lists of words and running text are split by the same rule.

The unit is one of:

- "parts": `split_parts` of the text, or of each word. So `6,336.96` is five units either way.
- "tokens": each token of those parts, where entities start and end inside them, as in Japanese.
- "": the words of a list as they are, and `split_words` of a text. Other programs train so.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bert.ragged import Ragged
from bert.tasks.tagging.entities import Entity
from bert.text.tokenizer import Tokenizer
from bert.text.words import Span, Words, graphemes, split_parts, split_words

Unit = Literal["", "parts", "tokens"]
Text = str | Sequence[str]  # running text, or a list of words


class Alignment(NamedTuple):
    entities: list[Entity]  # in units, and apart from each other
    cut: list[Entity]  # given entities that start or end inside a unit, and are widened
    overlapping: list[Entity]  # given entities that share a unit with a longer one, and are dropped


@dataclasses.dataclass(frozen=True)
class Units:
    """Each field has a row for each text."""

    tokens: Words  # with the first token of each unit
    places: Ragged  # each unit's [start, end), in characters of a text or in words of a list
    is_inner: Ragged  # whether a unit continues its part

    @classmethod
    def encode(cls, tokenizer: Tokenizer, texts: Sequence[Text], unit: Unit) -> "Units":
        split = [_parts(text) if unit else split_words(text) for text in texts]
        parts = [own for own, _ in split]
        spans = np.array([span for _, own in split for span in own], np.int64).reshape(-1, 2)
        places = Ragged.from_lengths(spans, list(map(len, parts)))
        if unit == "tokens":
            return _by_token(tokenizer, texts, parts, places)
        return cls(Words.encode(tokenizer, parts), places, places.with_values(spans[:, 0] < 0))

    def align(self, entities: Iterable[Sequence[Entity]]) -> list[Alignment]:
        return list(map(_aligned, self.places, entities))


def _parts(text: Text) -> tuple[list[str], list[Span]]:
    if isinstance(text, str):
        return split_parts(text)
    each = list(map(_parts_of_word, text))
    return [*itertools.chain(*each)], [(at, at + 1) for at, own in enumerate(each) for _ in own]


@functools.lru_cache(1 << 16)
def _parts_of_word(word: str) -> list[str]:
    return split_parts(word)[0] or [word]  # even a space needs a tag


def _by_token(
    tokenizer: Tokenizer, texts: Sequence[Text], parts: list[list[str]], places: Ragged
) -> Units:
    distinct, prefix = list(dict.fromkeys(itertools.chain(*parts))), tokenizer.word_prefix
    ids, offsets = tokenizer.encode_with_offsets(prefix + part for part in distinct)
    pieces, cuts = {}, {}  # of each part: what is tokenized, and its units' first characters
    for part, known, at in zip(distinct, ids, offsets, strict=True):
        letters = graphemes(part)
        bounds = np.cumsum([0, *map(len, letters)])[:-1].tolist()
        if known.tolist() == [tokenizer.unk_id]:  # one unknown letter would hide a whole clause
            pieces[part], cuts[part] = letters, [(n, 0, start) for n, start in enumerate(bounds)]
        else:
            starts = np.maximum(at[:, 0] - len(prefix), 0).tolist()
            firsts = {start: n for n, start in reversed(list(enumerate(starts)))} | {0: 0}
            pieces[part] = [part]
            cuts[part] = [(0, firsts[start], start) for start in bounds or [0] if start in firsts]
    words = Words.encode(tokenizer, [[p for part in own for p in pieces[part]] for own in parts])
    rows, counts, piece = [], [], 0
    for text, own, spans in zip(texts, parts, places, strict=True):
        for part, (left, right) in zip(own, spans.tolist(), strict=True):
            ends = [*(start for *_, start in cuts[part][1:]), len(part)]
            for (number, token, start), end in zip(cuts[part], ends, strict=True):
                span = (left + start, left + end) if isinstance(text, str) else (left, right)
                rows.append((piece + number, token, *span, start))
            piece += len(pieces[part])
        counts.append(sum(len(cuts[part]) for part in own))
    table = np.array(rows, np.int64).reshape(-1, 5)
    units = Ragged.from_lengths(words.firsts.values[table[:, 0]] + table[:, 1], counts)
    tokens = dataclasses.replace(words, firsts=units)
    return Units(tokens, units.with_values(table[:, 2:4]), units.with_values(table[:, 4] > 0))


def _aligned(places: np.ndarray, entities: Sequence[Entity]) -> Alignment:
    result, is_taken = Alignment([], [], []), np.zeros(len(places), bool)
    starts, ends = np.ascontiguousarray(places.T)
    for entity in sorted(entities, key=lambda each: each.start - each.end):
        first, end = int(ends.searchsorted(entity.start, "right")), starts.searchsorted(entity.end)
        if first >= end or (starts[first], ends[end - 1]) != (entity.start, entity.end):
            result.cut.append(entity)
        if is_taken[first:end].any():
            result.overlapping.append(entity)
        elif first < end:
            is_taken[first:end] = True
            result.entities.append(Entity(entity.type, first, int(end)))
    return result
