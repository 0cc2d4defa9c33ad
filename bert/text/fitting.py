"""Fits texts, or pairs of texts, into a model's length: by cutting them, or in windows."""

import dataclasses
import logging
import threading
from collections.abc import Sequence

import numpy as np

from bert.errors import counted
from bert.ragged import Ragged, ranges
from bert.text.sequences import Sequences, join, special_count, truncate, windows
from bert.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_LEAST_LENGTH = 32


@dataclasses.dataclass(frozen=True)
class Texts:
    tokenizer: Tokenizer
    first: Ragged
    second: Ragged  # an empty row means that there is no second text

    @classmethod
    def encode(
        cls, tokenizer: Tokenizer, first: Sequence[str], second: Sequence[str] | None = None
    ) -> "Texts":
        nothing = Ragged.from_lengths(np.zeros(0, np.int32), np.zeros(len(first), int))
        return cls(
            tokenizer, tokenizer.encode(first), tokenizer.encode(second) if second else nothing
        )

    @property
    def lengths(self) -> np.ndarray:
        """With the special tokens."""
        separators = np.where(self.second.lengths > 0, self.tokenizer.separators, 0)
        return self.first.lengths + self.second.lengths + special_count(self.tokenizer) + separators

    def cut(self, max_length: int) -> Sequences:
        return join(self.tokenizer, *truncate(self.tokenizer, self.first, self.second, max_length))

    def in_windows(self, max_length: int) -> tuple[Sequences, np.ndarray]:
        """The windows, which overlap by a quarter, and how many each row has.

        Window n of a pair holds window n of each text. The text with fewer repeats its last one.
        """
        texts = self.first, self.second
        kept = truncate(self.tokenizer, *texts, max_length)
        sizes = [np.maximum(part.lengths, 1) for part in kept]
        spans = [
            windows(t.lengths, size, size - size // 4) for t, size in zip(texts, sizes, strict=True)
        ]
        own_counts = [np.bincount(rows) for rows, _, _ in spans]
        counts = np.maximum(*own_counts)
        parts = []
        for text, span, own in zip(texts, spans, own_counts, strict=True):
            ends = np.cumsum(own)
            chosen = np.minimum(ranges(ends - own, counts), np.repeat(ends - 1, counts))
            parts.append(text.slices(*(field[chosen] for field in span)))
        return join(self.tokenizer, *parts), counts


def covering_length(lengths: np.ndarray, share: float = 0.99) -> int:
    """A length that this share of the rows fit in."""
    length = np.quantile(lengths, share, method="higher")
    return max(-(-int(length) // 8) * 8, _LEAST_LENGTH)


class CutCount:
    """Counts the rows and tokens that `max_length` cuts, a chunk of rows at a time."""

    def __init__(self, max_length: int) -> None:
        self.max_length, self.remedy = max_length, ""
        self._totals, self._lock = np.zeros(4, np.int64), threading.Lock()

    def add(self, lengths: np.ndarray, remedy: str, warn: bool = True) -> None:
        """Warns of the first cut only, so that a server's log doesn't fill up."""
        lost = np.maximum(lengths - self.max_length, 0)
        with self._lock:
            if warn and lost.any() and not self._totals[0]:
                logger.warning(
                    f"A text of {lengths.max():,} tokens is cut to {self.max_length}, as any other "
                    f"long one will be. {remedy}"
                )
            self._totals += np.array([np.count_nonzero(lost), len(lost), lost.sum(), lengths.sum()])
            self.remedy = remedy

    def report(self, name: str) -> None:
        cut, rows, lost, tokens = self._totals
        if cut:
            verb = "is" if cut == 1 else "are"
            logger.warning(
                f"{name}: {counted(cut, 'row')} ({cut / rows:.1%}) {verb} longer than "
                f"{self.max_length} tokens, so {lost / tokens:.1%} of all tokens are cut. "
                f"{self.remedy}"
            )


def report_cut(name: str, lengths: np.ndarray, max_length: int, remedy: str) -> None:
    count = CutCount(max_length)
    count.add(lengths, remedy, warn=False)
    count.report(name)
