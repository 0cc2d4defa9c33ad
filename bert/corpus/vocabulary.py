"""Learns a vocabulary from a seeded sample of the corpus's lines, which bounds the memory."""

import heapq
import io
import logging
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import sentencepiece
import tokenizers

from bert.corpus.sentences import split_sentences
from bert.errors import UserError
from bert.text import characters
from bert.text.extension import count_words
from bert.text.sentence_piece import parse_model, sentencepiece_tokenizer
from bert.text.tokenizer import BERT_NAMES, Tokenizer
from bert.text.wordpiece import MAX_WORD_CHARACTERS, wordpiece_tokenizer

logger = logging.getLogger(__name__)

SAMPLE_CHARACTERS = 30_000_000
_LINE_COST = 20  # in characters: short lines take more memory than their text
_COVERAGE = 0.9999  # the rarest characters are left unknown, to leave room for words
_SOURCE = "the new vocabulary"


def train_tokenizer(
    documents: Iterable[str],
    vocab_size: int,
    *,
    vocab_type: str = "wordpiece",
    lower_case: bool = False,
    for_writing: bool = False,
    seed: int = 12345,
    sample_characters: int = SAMPLE_CHARACTERS,
) -> Tokenizer:
    """A tokenizer of `vocab_size` tokens, or fewer if the text has too few words to fill it.

    A SentencePiece model `for_writing` keeps characters such as ， and ², which NFKC would replace.
    """
    lines = sample_lines(documents, sample_characters, seed)
    logger.info(f"Learning a vocabulary from {sum(map(len, lines)):,} characters.")
    if vocab_type == "wordpiece":
        tokenizer = _train_wordpiece(lines, vocab_size, lower_case)
    else:
        settings = _writing_settings(lines, lower_case) if for_writing else {}
        tokenizer = _train_sentencepiece(lines, vocab_size, lower_case, settings)
    if tokenizer.size < vocab_size:
        logger.warning(f"The text fills only {tokenizer.size:,} of {vocab_size:,} tokens.")
    return tokenizer


def sample_lines(documents: Iterable[str], limit: int, seed: int) -> list[str]:
    """Gives each line a random number, and keeps those with the highest that fit in `limit`."""
    draw = random.Random(seed)
    kept: list[tuple[float, str]] = []
    size, bar = 0, 0.0
    for document in documents:
        for line in document.split("\n"):
            if (number := draw.random()) >= bar:
                heapq.heappush(kept, (number, line))
                size += len(line) + _LINE_COST
                while size > limit and len(kept) > 1:
                    bar, dropped = heapq.heappop(kept)
                    size -= len(dropped) + _LINE_COST
    return sorted(line for _, line in kept)


def _train_wordpiece(lines: list[str], size: int, lower_case: bool) -> Tokenizer:
    splitter = characters.word_splitter()
    words = count_words(lines, characters.normalizer(lower_case, strip_accents=False), splitter)
    words = Counter({word: n for word, n in words.items() if len(word) <= MAX_WORD_CHARACTERS})
    alphabet = _choose_alphabet(words)
    inner = [letter for letter in alphabet if len(splitter.pre_tokenize_str(letter * 2)) == 1]
    # The trainer breaks ties by id, and numbers the ## pieces at random unless it is given them.
    given = [*BERT_NAMES.values(), *alphabet, *(f"##{letter}" for letter in inner)]
    if len(given) > size:
        raise _too_small(size, len(given))

    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=size, min_frequency=2, special_tokens=given, show_progress=False
    )
    backend.train_from_iterator(_repeat(words, set(alphabet)), trainer)
    ids = backend.get_vocab(with_added_tokens=False)
    pieces = sorted(ids, key=ids.__getitem__)
    return wordpiece_tokenizer(pieces, lower_case, {"strip_accents": False}, _SOURCE)


def _choose_alphabet(words: Counter[str]) -> list[str]:
    counts: Counter[str] = Counter()
    for word, count in words.items():
        for letter in word:
            counts[letter] += count
    alphabet, uncovered = [], counts.total() * _COVERAGE
    for letter, count in counts.most_common():
        if uncovered > 0 or letter.isascii():
            alphabet.append(letter)
        uncovered -= count
    return sorted(alphabet)


def _repeat(words: Counter[str], alphabet: set[str]) -> Iterator[str]:
    """Each word repeated by its count, in short strings: the trainer takes text, not counts."""
    for word, count in words.items():
        if alphabet.issuperset(word):
            for done in range(0, count, 100):
                yield f"{word} " * min(100, count - done)


def _writing_settings(lines: list[str], lower_case: bool) -> dict[str, Any]:
    """Trainer settings that normalize only to NFC and plain spaces, and keep all ASCII in use."""
    letters = [each for each in map(chr, range(0x20000)) if unicodedata.is_normalized("NFC", each)]
    rules = {unicodedata.normalize("NFD", each): each for each in letters}
    rules |= {each: " " for each in map(chr, range(0x3001)) if each.isspace()}
    sentencepiece.set_min_log_level(2)  # errors only, as for the trainer
    normalizer = sentencepiece.SentencePieceNormalizer(
        norm_map=[(old, new) for old, new in rules.items() if old != new]
    )
    used = set().union(*(map(str.lower, lines) if lower_case else lines))
    required = "".join(sorted(each for each in used if "!" <= each <= "~"))
    return {"normalizer": normalizer, "required_chars": required}


def _train_sentencepiece(
    lines: list[str], size: int, lower_case: bool, settings: dict[str, Any]
) -> Tokenizer:
    sentences = (sentence for line in lines for sentence in split_sentences(line))
    data = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=map(str.lower, sentences) if lower_case else sentences,
            model_writer=data,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=_COVERAGE,
            pad_id=0,
            pad_piece=BERT_NAMES["pad"],
            unk_id=1,
            unk_piece=BERT_NAMES["unk"],
            bos_id=-1,
            eos_id=-1,
            control_symbols=[BERT_NAMES[role] for role in ("cls", "sep", "mask")],
            num_threads=8,  # the result depends on it
            minloglevel=2,
            **settings,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise _too_small(size, int(needed[1])) from None
        raise UserError(
            f"SentencePiece cannot learn {size} tokens from this text: {error}"
        ) from None
    return sentencepiece_tokenizer(parse_model(data.getvalue(), _SOURCE), lower_case, _SOURCE)


def _too_small(size: int, needed: int) -> UserError:
    return UserError(
        f"--vocab_size={size} is too small: the text's characters alone take {needed} tokens."
    )
