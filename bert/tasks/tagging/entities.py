"""From words' tags to entities and their scores.

One lenient reading serves every scheme, as in the CoNLL script: a tag that cannot continue the
entity before it starts a new one. So gold and predicted tags may even be in different schemes.
"""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bert.ragged import decimals

OUTSIDE = "O"
_SCHEMES = ("BI", "BIES", "BILU", "BMES")
_TAG = re.compile(r"([BIESLUM])(?:[-_](.+))?")
_OPENS, _CLOSES = "BSU", "ELSU"


class Entity(NamedTuple):
    type: str
    start: int  # in words
    end: int  # one past the last word


@dataclass(frozen=True)
class Mention:
    """An entity as users get it."""

    type: str
    start: int  # in characters of a text, or in words of a list
    end: int
    text: str
    score: float  # the mean probability of its words' tags


@functools.lru_cache(4096)
def split_tag(tag: str) -> tuple[str, str] | None:
    """The prefix and the type, or None for a tag that marks no entity."""
    match = _TAG.fullmatch(tag)
    return (match[1], match[2] or "entity") if match else None


def has_scheme(tags: Collection[str]) -> bool:
    """Whether these distinct tags mark entities. Bare letters such as U and L alone do not."""
    marked = list(filter(split_tag, tags))
    is_usual = 2 * len(marked) >= len(tags) - (OUTSIDE in tags)
    return is_usual and any(len(tag) > 1 or tag in "BI" for tag in marked)


def complete_tags(tags: Collection[str]) -> tuple[str, ...]:
    """O, then every prefix of the scheme for every type, since a rare I- may be missing."""
    if not has_scheme(tags):
        return tuple(sorted(tags))
    marked = list(filter(split_tag, tags))
    used = {tag[0] for tag in marked}
    prefixes = next(filter(used.issubset, _SCHEMES), sorted(used))
    endings = sorted({tag[1:] for tag in marked})
    return OUTSIDE, *(prefix + ending for ending in endings for prefix in prefixes)


def find_entities(tags: Iterable[str]) -> list[Entity]:
    """Those of one sentence."""
    entities: list[Entity] = []
    open_type = None
    for index, parts in enumerate(map(split_tag, tags)):
        if not parts:
            open_type = None
            continue
        prefix, name = parts
        start = entities.pop().start if name == open_type and prefix not in _OPENS else index
        entities.append(Entity(name, start, index + 1))
        open_type = None if prefix in _CLOSES else name
    return entities


def mentions(
    sentence: str | Sequence[str],
    tags: Sequence[str],
    scores: np.ndarray,
    offsets: Sequence[tuple[int, int]] = (),
) -> list[Mention]:
    """`tags` and `scores` have an entry for each word. A text needs its words' `offsets` too."""
    found = []
    for name, start, end in find_entities(tags):
        score = decimals(scores[start:end].mean())
        if isinstance(sentence, str):
            start, end = offsets[start][0], offsets[end - 1][1]
            found.append(Mention(name, start, end, sentence[start:end], score))
        else:
            found.append(Mention(name, start, end, " ".join(sentence[start:end]), score))
    return found


def entity_scores(
    truth: Iterable[Sequence[str]], predicted: Iterable[Sequence[str]]
) -> tuple[dict[str, float], dict[str, dict[str, Any]]]:
    """Over all entities, and for each type. An entity is right if its type and both ends are."""
    right, wanted, found = Counter[str](), Counter[str](), Counter[str]()
    for gold, ours in zip(map(find_entities, truth), map(find_entities, predicted), strict=True):
        for counts, entities in (right, set(gold) & set(ours)), (wanted, gold), (found, ours):
            counts.update(entity.type for entity in entities)
    by_type = {
        name: {**_scores(right[name], wanted[name], found[name]), "support": wanted[name]}
        for name in sorted(wanted | found)
    }
    return _scores(right.total(), wanted.total(), found.total()), by_type


def _scores(right: int, wanted: int, found: int) -> dict[str, float]:
    return {
        "precision": right / max(found, 1),
        "recall": right / max(wanted, 1),
        "f1": 2 * right / max(wanted + found, 1),
    }
