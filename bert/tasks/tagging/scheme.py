"""A model's tags: how they spell an entity, and which of them may follow which."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from bert.tasks.tagging.entities import (
    OUTSIDE,
    Entity,
    find_entities,
    has_scheme,
    meaning,
    split_tag,
)
from bert.text.words import Span


class Scheme:
    """Where the tags mark no entities, as NOUN does, each word counts as one of its tag's type."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels, self.has_entities = labels, has_scheme(labels)
        self._spelt = {meaning(label): label for label in labels}
        self._parts = [split_tag(label) or (OUTSIDE, "") for label in labels]
        used = {prefix for prefix, _ in self._parts}
        self._inner = "M" if "M" in used and "I" not in used else "I"
        self._last = next(filter(used.__contains__, "EL"), self._inner)
        self._only = next(filter(used.__contains__, "SU"), "B")

    def entities(self, tags: Sequence[str], offsets: Sequence[Span] = ()) -> list[Entity]:
        """In words or, given the words' `offsets`, in characters."""
        plain = (Entity(tag, at, at + 1) for at, tag in enumerate(tags))
        found = find_entities(tags) if self.has_entities else list(plain)
        if not offsets:
            return found
        return [Entity(name, offsets[start][0], offsets[end - 1][1]) for name, start, end in found]

    def tags(self, entities: Iterable[Entity], length: int) -> list[str]:
        tags = [self._spelt.get("o", OUTSIDE) if self.has_entities else ""] * length
        for name, start, end in entities:
            own = [name] * (end - start)
            if self.has_entities:
                inner = self._inner * (len(own) - 2)
                prefixes = f"B{inner}{self._last}" if len(own) > 1 else self._only
                own = [self._spelt.get(meaning(t), t) for t in (f"{p}-{name}" for p in prefixes)]
            tags[start:end] = own
        return tags

    def best_path(self, scores: np.ndarray) -> np.ndarray:
        """The likeliest tags, from [units, tags] log-probabilities, in which entities are whole."""
        follows, begins, ends = self._rules
        best = scores.argmax(1)
        if not np.r_[begins[best[:1]], follows[best[:-1], best[1:]], ends[best[-1:]]].any():
            return best
        total, before = scores[0] + begins, np.zeros(scores.shape, np.int32)
        for at in range(1, len(scores)):  # Viterbi
            paths = total[:, None] + follows
            before[at], total = paths.argmax(0), paths.max(0) + scores[at]
        best[-1] = (total + ends).argmax()
        for at in range(len(scores) - 1, 0, -1):
            best[at - 1] = before[at, best[at]]
        return best

    @functools.cached_property
    def _rules(self) -> list[np.ndarray]:
        """0 where allowed, else -inf: a tag after another, at the start, and at the end."""
        prefixes, types = np.array([(p, name.casefold()) for p, name in self._parts]).T
        continues, is_open = np.isin(prefixes, [*"IMEL"]), np.isin(prefixes, [*"BIM"])
        may_end = ~is_open | (self._last == self._inner) | (prefixes == self._only)
        goes_on = is_open[:, None] & (types[:, None] == types)
        allowed = np.where(continues, goes_on, may_end[:, None]), ~continues, may_end
        return [np.where(each, 0, -np.inf) for each in allowed]
