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
from bert.text.sequences import join, special_count
from bert.text.tokenizer import Tokenizer

_HELD_OUT_SHARE, _MOST_HELD_OUT_TOKENS = 0.02, 500_000


@dataclasses.dataclass(frozen=True)
class DocumentData:
    cache: TokenCache
    tokenizer: Tokenizer
    mean_length: int  # and also the greatest length of a sequence
    mask: Callable[[Ragged, np.ndarray], Masked]
    held_out: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    only_held_out: bool = False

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
    def _held_out_stretches(self) -> np.ndarray:
        first, last = (
            self._bounds[[self.held_out, self.held_out + 1]] - [[0], [1]]
        ) // self._stretch
        return np.unique(ranges(first, last - first + 1))

    def __len__(self) -> int:
        if self.only_held_out:
            return len(self._held_out_stretches)
        return -(-self.cache.num_tokens // self._stretch)

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> Examples:
        starts = (
            self._held_out_stretches[indices] if self.only_held_out else indices
        ) * self._stretch
        ends = np.minimum(starts + self._stretch, self.cache.num_tokens)
        first = np.searchsorted(self._bounds, starts, side="right") - 1
        counts = np.searchsorted(self._bounds, ends) - first
        documents, example = ranges(first, counts), np.repeat(np.arange(len(indices)), counts)
        wanted = np.isin(documents, self.held_out) == self.only_held_out
        documents, example = documents[wanted], example[wanted]
        begins = np.maximum(self._bounds[documents], starts[example])
        lengths = np.minimum(self._bounds[documents + 1], ends[example]) - begins

        sequences = join(self.tokenizer, self.cache.read(begins, lengths))
        masked = self.mask(sequences.ids, keys[example] + (documents << 32))
        windows = Ragged.from_lengths(
            masked.ids.lengths, np.bincount(example, minlength=len(indices))
        )
        bounds = masked.ids.bounds[windows.bounds]
        offsets = masked.ids.bounds[:-1] - bounds[example]  # of each sequence in its example
        positions = masked.positions.values + offsets[masked.positions.row_of_value]
        target = Labels.at(
            Ragged(positions, masked.positions.bounds[windows.bounds]), masked.labels.values
        )
        ids, segments = (Ragged(part.values, bounds) for part in (masked.ids, sequences.segments))
        return Examples(ids, segments, {"masked_lm": target}, windows)


def choose_held_out(cache: TokenCache) -> np.ndarray:
    """A fixed sample of whole documents, the same for every seed, so that losses compare."""
    documents = cache.num_documents
    if documents < 2:
        raise UserError(
            "The corpus is one document, so none can be held out. Put blank lines between its "
            "documents, or give --eval_file."
        )
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT_TOKENS / cache.num_tokens)
    return np.sort(permute(np.arange(max(round(share * documents), 1)), documents, seed=0))
