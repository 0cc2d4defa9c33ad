"""Loads the tokenizer of a model folder or a vocabulary file."""

import dataclasses
import os
from typing import Any

from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import expecting, read_json
from bert.text import settings
from bert.text.byte_pairs import BPE_FILE, MERGES_FILE
from bert.text.casing import choose_casing
from bert.text.classes import CLASS_FILES, as_json, find_class
from bert.text.sentence_piece import SENTENCEPIECE_FILE, read_model, sentencepiece_tokenizer
from bert.text.tokenizer import BERT_NAMES, CONFIG_FILE, JSON_FILE, Tokenizer, declared_names
from bert.text.tokenizer_json import ROBERTA_NAMES, json_tokenizer, piece_ids, pieces_by_id
from bert.text.wordpiece import VOCAB_FILE, read_vocab, wordpiece_tokenizer

# The first one present is read.
_VOCABULARY_FILES = (SENTENCEPIECE_FILE, JSON_FILE, VOCAB_FILE, *CLASS_FILES)
TOKENIZER_FILES = (*_VOCABULARY_FILES, MERGES_FILE, *settings.SETTINGS_FILES)


def load_tokenizer(
    path: str,
    do_lower_case: bool | None = None,
    has_task_head: bool = False,
    as_first_release: bool = False,
) -> Tokenizer:
    """Loads a model folder, a vocab.txt, a tokenizer.json, a vocab.json or a SentencePiece x.model.

    A model with a task head keeps the casing that it declares, since it was fine-tuned that way.
    `as_first_release` ignores the settings that release 0.1.0 ignored, for the runs that it began.
    """
    path = _find_vocabulary(os.fspath(path))
    with expecting(
        f"{path}, or the {CONFIG_FILE} beside it, does not describe a tokenizer",
        f"Name a model's folder, or its {VOCAB_FILE}, {JSON_FILE} or SentencePiece model.",
    ):
        tokenizer = _load(path, do_lower_case, has_task_head, as_first_release)
    second_segment = tokenizer.second_segment * settings.gives_segments(tokenizer.config)
    return dataclasses.replace(tokenizer, second_segment=second_segment)


def _load(
    path: str, do_lower_case: bool | None, has_task_head: bool, as_first_release: bool
) -> Tokenizer:
    folder, name = os.path.split(path)
    given, model = settings.read_tokenizer_config(folder) if name in _VOCABULARY_FILES else ({}, {})
    is_json = name.endswith(".json") and name != BPE_FILE
    spec = read_json(path) if is_json else {}
    kind = find_class(path, spec, given, model)
    if kind and (name == BPE_FILE or not as_first_release):
        spec, is_json = as_json(kind, path, spec, given), True
        names = {f"{role}_token": token for role, token in kind.names.items()}
        given = names | given | {"tokenizer_class": kind.name}
        given.pop("added_tokens_decoder", None)  # `spec` has them now
    elif name in CLASS_FILES:
        given, model = {}, {}  # a plain SentencePiece model, as under any other name
    is_wordpiece = _is_bert_wordpiece(spec) if is_json else not name.endswith(".model")
    roles = [*BERT_NAMES.values(), *declared_names(given).values()]
    roles += [] if is_wordpiece else ROBERTA_NAMES.values()
    further = {} if as_first_release else settings.spelled_out(given, model, spec, roles)
    config = settings.kept(given) | further

    if is_wordpiece:
        pieces, config = _as_vocab(spec, config) if spec else (read_vocab(path), config)
        config = choose_casing(pieces, config, do_lower_case, has_task_head, path)
        return wordpiece_tokenizer(pieces, config["do_lower_case"], config, path)
    if is_json:
        tokenizer = json_tokenizer(spec, config, path)
        if do_lower_case not in (None, tokenizer.lower_case):
            casing = "lower-cases" if tokenizer.lower_case else "is cased"
            raise UserError(f"{path} {casing} by design. Leave out --do_lower_case.")
        return tokenizer
    parsed = read_model(path)
    pieces = [entry.piece for entry in parsed.pieces]
    lower_case = choose_casing(pieces, config, do_lower_case, has_task_head, path)["do_lower_case"]
    return sentencepiece_tokenizer(parsed, lower_case, path, config if further else {})


def has_vocabulary(folder: str) -> bool:
    return any(storage.exists(os.path.join(folder, name)) for name in _VOCABULARY_FILES)


def files_read(folder: str) -> list[str]:
    """The names of the files that `load_tokenizer` opens in a folder that has a vocabulary."""
    name = os.path.basename(_find_vocabulary(folder))
    return [name, *[MERGES_FILE] * (name == BPE_FILE), "config.json", *settings.SETTINGS_FILES]


def _find_vocabulary(path: str) -> str:
    if not storage.is_dir(path):
        return path
    for name in _VOCABULARY_FILES:
        if storage.exists(found := os.path.join(path, name)):
            return found
    raise UserError(
        f"{path} has no {VOCAB_FILE}, {JSON_FILE} or other vocabulary. Name one with --vocab_file."
    )


def _is_bert_wordpiece(spec: dict[str, Any]) -> bool:
    kinds = [(spec.get(step) or {}).get("type") for step in ("normalizer", "pre_tokenizer")]
    return (
        kinds == ["BertNormalizer", "BertPreTokenizer"]
        and spec["model"].get("continuing_subword_prefix") == "##"
        and (spec.get("post_processor") or {}).get("type") != "RobertaProcessing"  # as in MPNet
        and "[CLS]" in spec["model"]["vocab"]
    )


def _as_vocab(spec: dict[str, Any], config: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Converts a BERT tokenizer.json to the lines of a vocab.txt and a tokenizer config."""
    added = {
        str(token["id"]): {key: value for key, value in token.items() if key != "id"}
        for token in spec["added_tokens"]
    }
    rules = {
        "do_lower_case": spec["normalizer"]["lowercase"],
        "strip_accents": spec["normalizer"]["strip_accents"],
        "tokenize_chinese_chars": spec["normalizer"]["handle_chinese_chars"],
    }
    pieces = [piece.strip() for piece in pieces_by_id(piece_ids(spec))]
    return pieces, rules | config | {"added_tokens_decoder": added}
