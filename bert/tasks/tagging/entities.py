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
_PREFIXES = "BIESLUM"
_PREFIXED = re.compile(rf"([{_PREFIXES}])[-_](.+)", re.IGNORECASE | re.ASCII)
_SUFFIXED = re.compile(rf"(.+)[-_]([{_PREFIXES}])", re.IGNORECASE | re.ASCII)
_OPENS, _CLOSES = "BSU", "ELSU"


class Entity(NamedTuple):
    type: str
    start: int  # in words, or in characters
    end: int  # one past the last


@dataclass(frozen=True)
class Mention:
    """An entity in a prediction, with its text and score."""

    type: str
    start: int  # in characters of a text, or in words of a list
    end: int
    text: str
    score: float  # the mean probability of its words' tags


@functools.lru_cache(4096)
def split_tag(tag: str) -> tuple[str, str] | None:
    """The prefix and the type of B-PER, b_PER, PER-B or B. None for a tag that marks no entity."""
    if match := _PREFIXED.fullmatch(tag):
        return match[1].upper(), match[2]
    if match := _SUFFIXED.fullmatch(tag):
        return match[2].upper(), match[1]
    return (tag, "entity") if tag in set(_PREFIXES) else None


def meaning(tag: str) -> str:
    """One form for all spellings of a tag: B-PER, b_per and PER-B all give "b-per"."""
    return "-".join(split_tag(tag) or [tag]).casefold()


def ambiguous(tags: Collection[str]) -> set[str]:
    """Tags that read two ways, like E-MAIL-B, if others such as PER-B put the letter last."""
    suffixed = set(filter(_SUFFIXED.fullmatch, tags))
    both = set(filter(_PREFIXED.fullmatch, suffixed))
    return both if suffixed - both else set()


def has_scheme(tags: Collection[str]) -> bool:
    """Whether these distinct tags mark entities. U and L alone do not, nor NOUN-S and NOUN-M."""
    marked = {tag: parts[0] for tag in tags if (parts := split_tag(tag))}
    is_usual = 2 * len(marked) >= len(tags) - (OUTSIDE in tags)
    is_clear = (p in "BI" or tag.startswith((f"{p}-", f"{p}_")) for tag, p in marked.items())
    return is_usual and any(is_clear)


def complete_tags(tags: Collection[str]) -> tuple[str, ...]:
    """O, then every prefix of the scheme for every type, since a rare I- may be missing.

    Each type gets one spelling, with its prefix first: PER-B and B-per together give B-PER.
    """
    if not has_scheme(tags):
        return tuple(sorted(tags))
    used, endings = set(), dict[str, str]()
    for tag in tags:
        if parts := split_tag(tag):
            prefix, name = parts
            ending = tag[1:] if tag == prefix or _PREFIXED.fullmatch(tag) else f"-{name}"
            endings[name.casefold()] = min(ending, endings.get(name.casefold(), ending))
            used.add(prefix)
    prefixes = next(filter(used.issubset, _SCHEMES), sorted(used))
    return OUTSIDE, *(prefix + end for end in sorted(endings.values()) for prefix in prefixes)


def spellings(tags: Iterable[str], labels: Sequence[str]) -> dict[str, str]:
    """Each of `tags` as a model with these `labels` spells it, if its scheme has that tag."""
    known = [*complete_tags(labels), *labels] if has_scheme(labels) else []
    alike = {meaning(label): label for label in known}
    found = {tag: alike[meaning(tag)] for tag in tags if meaning(tag) in alike}
    return found | {label: label for label in labels}


def find_entities(tags: Iterable[str]) -> list[Entity]:
    """The entities that one sentence's tags mark."""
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
    truth: Iterable[Sequence[Entity]], predicted: Iterable[Sequence[Entity]]
) -> tuple[dict[str, float], dict[str, dict[str, Any]]]:
    """Over all entities, and for each type. An entity is right if its type and both ends are."""
    right, wanted, found = Counter[str](), Counter[str](), Counter[str]()
    for gold, ours in zip(truth, predicted, strict=True):
        for counts, entities in (right, set(gold) & set(ours)), (wanted, gold), (found, ours):
            counts.update(entity.type for entity in entities)
    by_type: dict[str, dict[str, Any]] = {
        name: {**_scores(right[name], wanted[name], found[name]), "support": wanted[name]}
        for name in sorted(wanted | found)
    }
    for name in found.keys() - wanted.keys():  # without a true one, no score means anything
        by_type[name] = dict.fromkeys(by_type[name]) | {"support": 0}
    return _scores(right.total(), wanted.total(), found.total()), by_type


def _scores(right: int, wanted: int, found: int) -> dict[str, float]:
    return {
        "precision": right / max(found, 1),
        "recall": right / max(wanted, 1),
        "f1": 2 * right / max(wanted + found, 1),
    }
