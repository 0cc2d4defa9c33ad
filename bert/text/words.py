"""Sentences as words, for tasks that read one token of each. Long ones go into windows."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np
from icu4py.breakers import CharacterBreaker, WordBreaker
from tokenizers import Regex, pre_tokenizers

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
_SYMBOLS = pre_tokenizers.Split(Regex(r"(?=\p{S})\X"), "isolated")
_PARTS = pre_tokenizers.Sequence([_SPLITTER, _SYMBOLS])
_UNSPACED = re.compile(f"[{characters.HAN}{characters.UNSPACED}\u3005\uff10-\uff9f]")


def split_words(sentence: str | Sequence[str]) -> tuple[list[str], list[Span]]:
    """The words and where each lies in `sentence`. A text is split as BERT's tokenizer does it."""
    if not isinstance(sentence, str):
        return list(sentence), list(itertools.pairwise(range(len(sentence) + 1)))
    found = _SPLITTER.pre_tokenize_str(without_surrogates(sentence))
    return [word for word, _ in found], [span for _, span in found]


def split_parts(text: str) -> tuple[list[str], list[Span]]:
    """As `split_words`, but a symbol such as € or an emoji stands alone too."""
    found = _PARTS.pre_tokenize_str(without_surrogates(text))
    return [part for part, _ in found], [span for _, span in found]


def join_words(words: Sequence[str]) -> tuple[str, list[Span]]:
    """The text that these words probably came from, and where each lies in it.

    There is no space beside a script that is written without them, nor in a list of characters.
    """
    are_letters = all(len(word) == 1 for word in words)
    pieces, spans, end = [], list[Span](), 0
    for before, word in itertools.pairwise(["", *words]):
        gap = "" if not spans or are_letters or _UNSPACED.search(before[-1:] + word[:1]) else " "
        pieces.append(gap + word)
        end += len(gap + word)
        spans.append((end - len(word), end))
    return "".join(pieces), spans


def count_words(text: str) -> int:
    """By ICU's dictionaries, which know scripts without spaces."""
    return sum(word[0].isalnum() for word in WordBreaker(without_surrogates(text), "en"))


def word_edges(text: str) -> set[int]:
    """Where words start and end by ICU's dictionaries, and at an apostrophe or dot inside one."""
    lengths = map(len, WordBreaker(without_surrogates(text), "en"))
    marks = (match.span() for match in re.finditer("['\u2019.,:_]", text))
    return {*itertools.accumulate(lengths, initial=0), *itertools.chain(*marks)}


def graphemes(text: str) -> list[str]:
    """What readers take for characters: a letter with its accents, or a whole emoji."""
    return list(CharacterBreaker(without_surrogates(text), "en"))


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
