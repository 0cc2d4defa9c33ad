"""Divides a very long text into parts that give the same tokens as the whole.

This bounds the memory: the tokenizer libraries take hundreds of bytes for each character.
"""

import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np

from bert.ragged import Ragged
from bert.text.characters import HAN

_BREAK = re.compile(rf"(?<=\S)(?=\s|(?<=\w)[.,;。，]|[{HAN}])")
_CONTEXT = 256  # characters: more than any token, and than WordPiece's longest word
_TRIES = 20


def part_starts(text: str, size: int, encode: Callable[[list[str]], Ragged]) -> Iterator[int]:
    """Where parts of about `size` characters start. A stretch without a safe break stays whole."""

    def is_safe(at: int) -> bool:
        left, right = text[max(at - _CONTEXT, 0) : at], text[at : at + _CONTEXT]
        ids = encode([left + right, left, right])
        return np.array_equal(ids[0], ids.values[ids.bounds[1] :])

    yield 0
    for start in range(size, len(text), size):
        breaks = (found.start() for found in _BREAK.finditer(text, start, start + size))
        yield from itertools.islice(filter(is_safe, itertools.islice(breaks, _TRIES)), 1)
