"""WordPiece with the original's ids: the library's model, behind our own character rules."""

import unicodedata
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import tokenizers

from bert.errors import UserError
from bert.files.lines import read_lines
from bert.ragged import Ragged
from bert.text import characters
from bert.text.splitting import lay_end_to_end, split_with
from bert.text.tokenizer import (
    BERT_NAMES,
    JSON_FILE,
    MARKERS,
    Tokenizer,
    declared_names,
    find_roles,
)

VOCAB_FILE = "vocab.txt"
MAX_WORD_CHARACTERS = 200  # a longer word is [UNK]
LONGEST_WORD = "max_input_chars_per_word"  # the config key that sets another limit
_ADDED_SETTINGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_DEFAULT_CONFIG = {
    "tokenizer_class": "BertTokenizer",
    "strip_accents": None,  # when lower-casing
    "tokenize_chinese_chars": True,
}


def read_vocab(path: str) -> list[str]:
    """The pieces by id. An empty line holds an id too, unless it ends the file."""
    pieces = [line.strip() for line in read_lines(path)]
    while pieces and not pieces[-1]:
        pieces.pop()
    return pieces


def number_pieces(pieces: list[str]) -> dict[str, int]:
    """As in the original, a piece that is listed twice takes the later id."""
    return {piece: index for index, piece in enumerate(pieces)}


def wordpiece_tokenizer(
    pieces: list[str],
    lower_case: bool,
    config: Mapping[str, Any] | None = None,
    source: str = "The vocabulary",
) -> Tokenizer:
    """`config` holds the settings of a tokenizer_config.json, if there is one."""
    config = {**_DEFAULT_CONFIG, **(config or {})}
    for name in "do_lower_case", "strip_accents", "tokenize_chinese_chars":
        if not isinstance(config.get(name), bool | None):
            raise UserError(f'{source}: the tokenizer\'s "{name}" must be true or false.')
    ids = number_pieces(pieces)
    roles = find_roles(ids, BERT_NAMES, declared_names(config))
    if "unk" not in roles:
        raise UserError(f"{source} has no [UNK] line. A vocab.txt lists one token on each line.")
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token=pieces[roles["unk"]]))
    strip_accents = lower_case if config["strip_accents"] is None else config["strip_accents"]
    backend.normalizer = characters.normalizer(lower_case, strip_accents)
    backend.pre_tokenizer = characters.word_splitter(config["tokenize_chinese_chars"])
    added = _configure(backend, config, len(pieces), source)
    all_pieces = pieces + [added[index] for index in sorted(added) if index >= len(pieces)]
    return Tokenizer(
        source=source,
        pieces=all_pieces,
        roles=roles,
        continues_word=np.array([piece.startswith("##") for piece in all_pieces]),
        lower_case=lower_case,
        split=partial(_split_over_accents if strip_accents else split_with, backend),
        vocabulary_files=partial(_files, pieces, roles, lower_case, config),
        config=config,
        join_pieces=tokenizers.decoders.WordPiece(cleanup=False).decode,
    )


def _configure(
    backend: tokenizers.Tokenizer, config: Mapping[str, Any], size: int, source: str
) -> dict[int, str]:
    """Sets the longest word, and adds the tokens that a model was given in transformers."""
    backend.model.max_input_chars_per_word = config.get(LONGEST_WORD, MAX_WORD_CHARACTERS)
    markers, added = config.get(MARKERS, ()), {}
    entries = {str(i): {"content": name} for name in markers if (i := backend.token_to_id(name))}
    entries |= config.get("added_tokens_decoder", {})
    for key in sorted(entries, key=int):
        index, entry = int(key), entries[key]
        if entry["content"] in markers:  # a special token would not be matched in a text
            entry = {"normalized": False, **entry, "special": False}
        if index >= size or not entry.get("special"):
            # The library prints unknown keys, and fails on a token that normalizes to nothing.
            settings = {name: bool(entry[name]) for name in _ADDED_SETTINGS if name in entry}
            if not backend.normalizer.normalize_str(entry["content"]):
                settings["normalized"] = False
            backend.add_tokens([tokenizers.AddedToken(entry["content"], **settings)])
            added[index] = entry["content"]
            if backend.token_to_id(entry["content"]) != index:
                raise UserError(
                    f'{source}: the added token "{entry["content"]}" has id {index}, but the '
                    f"vocabulary has {size} tokens. Save the tokenizer again in transformers."
                )
    return added


def _files(
    pieces: list[str], roles: Mapping[str, int], lower_case: bool, config: Mapping[str, Any]
) -> dict[str, bytes]:
    """vocab.txt, and the usual tokenizer.json, which transformers needs for newer architectures."""
    usual = tokenizers.BertWordPieceTokenizer(
        number_pieces(pieces),
        lowercase=lower_case,
        strip_accents=config["strip_accents"],
        handle_chinese_chars=bool(config["tokenize_chinese_chars"]),
        **{f"{role}_token": pieces[index] for role, index in roles.items()},
    )
    backend = tokenizers.Tokenizer.from_str(usual.to_str())
    _configure(backend, config, len(pieces), VOCAB_FILE)
    return {VOCAB_FILE: "\n".join([*pieces, ""]).encode(), JSON_FILE: backend.to_str().encode()}


def _split_over_accents(
    backend: tokenizers.Tokenizer, texts: list[str], with_offsets: bool
) -> tuple[Ragged, np.ndarray | None]:
    """Extends each token over the stripped accents after it, so that an answer ends with them."""
    ids, offsets = split_with(backend, texts, with_offsets)
    if offsets is not None:
        letters, shift = lay_end_to_end(texts, ids)
        codes = letters.view("<u4")
        seen = np.unique(codes[codes > 127])
        accents = [code for code in seen if unicodedata.category(chr(code)) == "Mn"]
        is_stop = ~np.isin(codes, accents)
        is_stop[offsets[:, 0] + shift] = True
        stops = np.flatnonzero(is_stop)
        offsets[:, 1] = stops[np.searchsorted(stops, offsets[:, 1] + shift)] - shift
    return ids, offsets
