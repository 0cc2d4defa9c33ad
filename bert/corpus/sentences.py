"""Sentences by Unicode's rules, which hold for Chinese and Japanese too and lose no character."""

from collections.abc import Iterator

from icu4py.breakers import SentenceBreaker

# ICU finds no break before a lower-case word, nor in text without punctuation.
MAX_SENTENCE_CHARACTERS = 1000


def split_sentences(text: str, space: str = "") -> list[str]:
    """The sentences, with `space` in place of any whitespace before them. A line's end ends one."""
    sentences, before = [], ""
    for sentence in SentenceBreaker(text, "en"):
        for part in cut(sentence, MAX_SENTENCE_CHARACTERS):
            if bare := part.strip():
                sentences.append(space + bare if space and before[-1:].isspace() else bare)
            before = part
    return sentences


def cut(text: str, limit: int) -> Iterator[str]:
    """Parts of at most `limit` characters, which end at a space wherever there is one."""
    start = 0
    while len(text) - start > limit:
        end = text.rfind(" ", start, start + limit) + 1 or start + limit
        yield text[start:end]
        start = end
    yield text[start:]
