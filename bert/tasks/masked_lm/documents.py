"""A tokenized corpus as examples for the masked-LM task, masked afresh each time they are drawn.

An example is a fixed stretch of the corpus's tokens, so every step has about as many. Where a
stretch crosses into another document it starts another sequence, which attention keeps apart.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from bert.batch import Examples, Labels
from bert.corpus.cache import TokenCache
from bert.corpus.masking import Masked
from bert.corpus.permutation import permute
from bert.errors import UserError
from bert.ragged import Ragged, ranges
from bert.tasks.groups import grouped
from bert.text.sequences import Sequences, join, special_count
from bert.text.tokenizer import Tokenizer

_HELD_OUT_SHARE, _MOST_HELD_OUT_TOKENS, _MOST_CANDIDATES = 0.02, 500_000, 100_000


@dataclasses.dataclass(frozen=True)
class DocumentData:
    cache: TokenCache
    tokenizer: Tokenizer
    mean_length: int  # and also the greatest length of a sequence
    mask: Callable[[Ragged, np.ndarray], Masked]
    held_out: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 2), np.int64))
    only_held_out: bool = False  # `held_out` has ascending [start, end) ranges of tokens

    @property
    def fingerprint(self) -> str:
        return f"{self.cache.fingerprint}-{len(self.held_out)}"

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        return np.memmap(self.cache.document_bounds.path, np.int64, "r").view(np.ndarray)

    @property
    def _stretch(self) -> int:
        return self.mean_length - special_count(self.tokenizer)

    @functools.cached_property
    def _listed(self) -> np.ndarray:
        """The stretches with any held-out token or, for training, those with no other."""
        first, last = ((self.held_out - [0, 1]) // self._stretch).T
        touched = np.unique(ranges(first, last - first + 1))
        if self.only_held_out:
            return touched
        return np.delete(touched, self._pieces(touched)[0])

    def __len__(self) -> int:
        if self.only_held_out:
            return len(self._listed)
        return -(-self.cache.num_tokens // self._stretch) - len(self._listed)

    def _pieces(self, stretches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sequence's index in `stretches`, first token and length."""
        starts = stretches * self._stretch
        ends = np.minimum(starts + self._stretch, self.cache.num_tokens)
        first = np.searchsorted(self._bounds, starts, side="right") - 1
        counts = np.searchsorted(self._bounds, ends) - first
        documents, example = ranges(first, counts), np.repeat(np.arange(len(starts)), counts)
        begins = np.maximum(self._bounds[documents], starts[example])
        lengths = np.minimum(self._bounds[documents + 1], ends[example]) - begins
        is_held_out = np.searchsorted(self.held_out.ravel(), begins, side="right") % 2 == 1
        wanted = is_held_out == self.only_held_out
        return example[wanted], begins[wanted], lengths[wanted]

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        if self.only_held_out:
            stretches = self._listed[indices]
        else:
            kept_before = self._listed - np.arange(len(self._listed))
            stretches = indices + np.searchsorted(kept_before, indices, side="right")
        example, begins, lengths = self._pieces(stretches)
        sequences = join(self.tokenizer, self.cache.read(begins, lengths))
        ids, positions, labels = self.mask(sequences.ids, keys[example] + (begins << 32))
        masked = Sequences(ids, sequences.segments)
        counts = np.bincount(example, minlength=len(indices))
        return grouped(masked, counts, "masked_lm", Labels.at(positions, labels.values))

    def split(self) -> tuple["DocumentData", "DocumentData"]:
        """Training and held-out data. The choice is the same for every seed, so losses compare."""
        cache = self.cache
        budget = min(_HELD_OUT_SHARE * cache.num_tokens, _MOST_HELD_OUT_TOKENS)
        places = np.arange(min(cache.num_documents, _MOST_CANDIDATES))
        order = permute(places, cache.num_documents, seed=0)
        spans = self._bounds[order[:, None] + [0, 1]]
        spans = spans[spans[:, 1] - spans[:, 0] <= budget]
        spans = spans[np.cumsum(spans[:, 1] - spans[:, 0]) <= budget]
        if np.diff(spans).sum() < budget / 4:  # the documents are too long to spare whole ones
            start = int(cache.num_tokens - budget) // self._stretch * self._stretch
            if not start:
                raise UserError(f"The corpus has only {cache.num_tokens} tokens. Add more text.")
            spans = np.array([[start, cache.num_tokens]])
        train = dataclasses.replace(self, held_out=np.sort(spans, axis=0))
        return train, dataclasses.replace(train, only_held_out=True)
