"""Sentences as words, for tasks that read one token of each. Long ones go into windows."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from bert.ragged import Ragged, ranges
from bert.text import characters
from bert.text.sequences import (
    FIRST_START,
    Sequences,
    has_most_context,
    join,
    special_count,
    windows,
)
from bert.text.tokenizer import Tokenizer, without_surrogates

Span = tuple[int, int]
_SPLITTER = characters.word_splitter(visible_only=True)


def split_words(sentence: str | Sequence[str]) -> tuple[list[str], list[Span]]:
    """The words and where each lies in `sentence`. A text is split as BERT's tokenizer does it."""
    if not isinstance(sentence, str):
        return list(sentence), list(itertools.pairwise(range(len(sentence) + 1)))
    found = _SPLITTER.pre_tokenize_str(without_surrogates(sentence))
    return [word for word, _ in found], [span for _, span in found]


@dataclasses.dataclass(frozen=True)
class Words:
    """Tokenized sentences. Both fields have a row for each."""

    tokenizer: Tokenizer
    ids: Ragged
    firsts: Ragged  # where in `ids.values` each word starts

    @classmethod
    def encode(cls, tokenizer: Tokenizer, sentences: Sequence[Sequence[str]]) -> "Words":
        """Each distinct word is tokenized once, as it would be after a space."""
        distinct = dict(zip(dict.fromkeys(itertools.chain(*sentences)), itertools.count()))
        words = Ragged.from_rows([list(map(distinct.get, sentence)) for sentence in sentences])
        pieces = tokenizer.encode(tokenizer.word_prefix + word for word in distinct)

        # A word of invisible characters has no tokens, but needs one to carry its tag.
        stand_in = tokenizer.roles.get("unk", tokenizer.sep_id)
        values = np.insert(pieces.values, pieces.bounds[:-1][pieces.lengths == 0], stand_in)
        ids = Ragged.from_lengths(values, np.maximum(pieces.lengths, 1)).take(words.values)
        by_sentence = Ragged(ids.values, ids.bounds[words.bounds])
        return cls(tokenizer, by_sentence, words.with_values(ids.bounds[:-1]))

    @property
    def lengths(self) -> np.ndarray:
        """With the special tokens."""
        return self.ids.lengths + special_count(self.tokenizer)

    def in_windows(self, max_length: int) -> tuple[Sequences, Ragged]:
        """Windows that overlap by half, and the positions of the words to read from each.

        Each word is read from the one window that gives it the most context, in the words' order.
        """
        ids, firsts = self.ids, self.firsts.values
        size = max_length - special_count(self.tokenizer)
        rows, starts, lengths = windows(ids.lengths, size, size - size // 2)
        offsets = ids.bounds[rows] + starts
        trusted = has_most_context(rows, starts, lengths)
        is_first = np.isin(ranges(offsets, lengths), firsts)
        window = trusted.row_of_value[trusted.values & is_first]  # of each word
        used, counts = np.unique(window, return_counts=True)
        sequences = join(self.tokenizer, ids.slices(rows[used], starts[used], lengths[used]))
        return sequences, Ragged.from_lengths(FIRST_START + firsts - offsets[window], counts)
