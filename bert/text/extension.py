"""Appends a domain's characters and words to any kind of vocabulary. Old tokens keep their ids.

Every kind can be saved as a tokenizer.json, so the new pieces are chosen on that form. They are
ordinary pieces, since an "added token" would also match in the middle of other words.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import orjson
import tokenizers

from bert.errors import UserError
from bert.text import characters
from bert.text.sentence_piece import SENTENCEPIECE_FILE, parse_model, sentencepiece_tokenizer
from bert.text.tokenizer import JSON_FILE, Tokenizer
from bert.text.tokenizer_json import json_tokenizer
from bert.text.wordpiece import VOCAB_FILE, wordpiece_tokenizer

_LONGEST_WORD = 64  # characters, or bytes in a byte-level vocabulary
_MARGIN = 0.1  # a new word's log probability exceeds its old pieces' by this for each join

Parts = dict[str, list[int]]  # a new piece -> the ids that it used to be split into


def count_words(lines: Iterable[str], normalizer: Any, splitter: Any) -> Counter[str]:
    """The words as a tokenizer sees them. Each distinct run between spaces is split once."""
    runs = Counter(run for line in lines for run in re.findall(" ?[^ ]+", line))
    words: Counter[str] = Counter()
    for run, count in runs.items():
        text = normalizer.normalize_str(run) if normalizer else run
        for word, _ in splitter.pre_tokenize_str(text):
            words[word] += count
    return words


def extend_tokenizer(
    tokenizer: Tokenizer, lines: Iterable[str], new_words: int
) -> tuple[Tokenizer, list[list[int]]]:
    """Adds the unknown characters of `lines`, then the words that save them the most tokens.

    Also returns, for each new id in order, the ids that it used to be split into.
    """
    backend = _backend(tokenizer)
    splitter = backend.pre_tokenizer
    if "Metaspace" in str(splitter):  # it leaves punctuation on words, and Chinese in one run
        splitter = tokenizers.pre_tokenizers.Sequence([splitter, characters.word_splitter()])
    words = count_words(lines, backend.normalizer, splitter)

    letters = _unknown_characters(tokenizer, backend.model, words)
    spelling = _append(tokenizer, letters)
    pieces = _best_words(spelling, _backend(spelling).model, words, new_words)
    extended = _append(spelling, pieces)
    parts = letters | pieces
    return extended, [parts[piece] for piece in extended.pieces[tokenizer.size :]]


def _backend(tokenizer: Tokenizer) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer.from_buffer(tokenizer.files()[JSON_FILE])
    model, models = backend.model, tokenizers.models
    if backend.pre_tokenizer is None or not (
        isinstance(model, models.WordPiece | models.Unigram)
        or (isinstance(model, models.BPE) and not (_prefix(model) or model.end_of_word_suffix))
    ):
        raise UserError(
            f"{tokenizer.source} is a kind of vocabulary that can't be extended. Choose a model "
            "with WordPiece, byte-level BPE or SentencePiece."
        )
    return backend


def _prefix(model: Any) -> str:
    """WordPiece's ##."""
    return getattr(model, "continuing_subword_prefix", None) or ""


def _unknown_characters(tokenizer: Tokenizer, model: Any, words: Iterable[str]) -> Parts:
    """Characters that became [UNK] or bytes. WordPiece needs "x" to start a word, "##x" inside."""
    if tokenizer.unk_id is None:
        return {}
    prefix = _prefix(model)
    needed = {word[0] for word in words} | {prefix + c for word in words for c in word[1:]}
    return {
        piece: ([] if prefix else [token.id for token in model.tokenize(piece)])
        or [tokenizer.unk_id]
        for piece in sorted(needed.difference(tokenizer.pieces))
        if unicodedata.category(piece[-1]) != "Cc"
    }


def _best_words(tokenizer: Tokenizer, model: Any, words: Counter[str], limit: int) -> Parts:
    known, prefix = set(tokenizer.pieces), _prefix(model)
    splits: Parts = {}
    for word, count in words.items():
        if count > 1 and len(word) <= _LONGEST_WORD and word not in known:
            ids = [token.id for token in model.tokenize(word)]
            if "".join(piece.removeprefix(prefix) for piece in tokenizer.tokens(ids)) == word:
                splits[word] = ids
    best = sorted(splits, key=lambda word: (-words[word] * (len(splits[word]) - 1), word))[:limit]
    if not isinstance(model, tokenizers.models.BPE):
        return {word: splits[word] for word in best}
    # BPE joins two pieces at a time, so it needs each step on the way to a word.
    steps = (ids for word in best for ids in list(accumulate([i] for i in splits[word]))[1:])
    return {"".join(tokenizer.tokens(ids)): ids for ids in steps}


def _append(tokenizer: Tokenizer, parts: Parts) -> Tokenizer:
    files, known = tokenizer.files(), set(tokenizer.pieces)
    new = {piece: ids for piece, ids in parts.items() if piece not in known}
    if VOCAB_FILE in files:
        pieces = [*tokenizer.pieces, *new]
        return wordpiece_tokenizer(pieces, tokenizer.lower_case, tokenizer.config, tokenizer.source)
    if SENTENCEPIECE_FILE in files:
        model = parse_model(files[SENTENCEPIECE_FILE], tokenizer.source)
        _append_to_sentencepiece(model, new)
        return sentencepiece_tokenizer(
            model, tokenizer.lower_case, tokenizer.source, tokenizer.config
        )
    spec = orjson.loads(files[JSON_FILE])
    _append_to_json(spec["model"], tokenizer.pieces, new)
    if "merges" in spec["model"]:
        _add_merges(spec["model"], parts)
    return json_tokenizer(spec, tokenizer.config, tokenizer.source)


def _append_to_sentencepiece(model: Any, new: Parts) -> None:
    old = [entry.score for entry in model.pieces]
    if model.trainer_spec.model_type == model.trainer_spec.BPE:  # scores give the order of merging
        lowest = min(old)
        scores = [lowest - 1 - turn for turn in range(len(new))]
    else:
        scores = _unigram_scores(old, new)
    for piece, score in zip(new, scores, strict=True):
        model.pieces.add(piece=piece, score=score)
    model.trainer_spec.vocab_size = len(model.pieces)


def _append_to_json(model: dict[str, Any], old: list[str], new: Parts) -> None:
    """Added tokens go into the vocabulary too, or the library would number them after `new`."""
    vocab = model["vocab"]
    if isinstance(vocab, dict):
        vocab.update({piece: index for index, piece in enumerate([*old, *new]) if piece})
    else:
        scores = [score for _, score in vocab]
        scores += [min(scores)] * (len(old) - len(vocab))
        scores += _unigram_scores(scores, new)
        vocab += list(zip([*old, *new], scores, strict=True))[len(vocab) :]


def _unigram_scores(old: list[float], new: Parts) -> list[float]:
    lowest = min(old)
    return [
        lowest if len(piece) == 1 else sum(old[i] + _MARGIN for i in ids) - _MARGIN
        for piece, ids in new.items()
    ]


def _add_merges(model: dict[str, Any], pieces: Iterable[str]) -> None:
    """Adds every way to make each piece from two, since another word's merges may apply first.

    They follow the old merges, so no text gets longer.
    """
    old = (tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in model["merges"])
    halves = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    new = (pair for pair in halves if all(half in model["vocab"] for half in pair))
    model["merges"] = list(dict.fromkeys([*old, *new]))
