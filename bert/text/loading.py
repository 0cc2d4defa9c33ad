"""Finds the tokenizer in a model folder or a vocabulary file, if it can be reproduced."""

import os
import re
from typing import Any

from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import MAX_SETTINGS_BYTES, expecting, read_json, read_settings
from bert.text.casing import choose_casing
from bert.text.sentence_piece import SENTENCEPIECE_FILE, parse_model, sentencepiece_tokenizer
from bert.text.tokenizer import CONFIG_FILE, JSON_FILE, Tokenizer
from bert.text.tokenizer_json import json_tokenizer, piece_ids, pieces_by_id
from bert.text.wordpiece import VOCAB_FILE, read_vocab, wordpiece_tokenizer

_VOCABULARY_FILES = (SENTENCEPIECE_FILE, JSON_FILE, VOCAB_FILE)  # the first one present is read
_SETTINGS_FILES = (CONFIG_FILE, "special_tokens_map.json", "added_tokens.json")
TOKENIZER_FILES = (*_VOCABULARY_FILES, *_SETTINGS_FILES)

_KNOWN_CLASS = re.compile(
    r"(Bert|DistilBert|Electra|MobileBert|MPNet|Roberta|XLMRoberta|Camembert|Albert|PreTrained)"
    r"Tokenizer(Fast)?|TokenizersBackend"
)
_CLASS_OF_MODEL = {"distilbert": "DistilBertTokenizer"}  # it must not be given segment ids
_KEPT_SETTING = re.compile(
    r"(pad|unk|cls|sep|mask|bos|eos)_token|tokenizer_class|model_(max_length|input_names)"
    r"|do_lower_case|strip_accents|tokenize_chinese_chars|add_prefix_space|added_tokens_decoder"
    r"|saved_by_bert_toolkit"
)


def load_tokenizer(
    path: str, do_lower_case: bool | None = None, has_task_head: bool = False
) -> Tokenizer:
    """Loads a model folder, a vocab.txt, a tokenizer.json or a SentencePiece x.model.

    A model with a task head keeps the casing that it declares, since it was fine-tuned that way.
    """
    path = _find_vocabulary(os.fspath(path))
    with expecting(
        f"{path}, or the {CONFIG_FILE} beside it, does not describe a tokenizer",
        f"Name a model's folder, or its {VOCAB_FILE}, {JSON_FILE} or SentencePiece model.",
    ):
        return _load(path, do_lower_case, has_task_head)


def _load(path: str, do_lower_case: bool | None, has_task_head: bool) -> Tokenizer:
    folder, name = os.path.split(path)
    config = _read_config(folder) if name in _VOCABULARY_FILES else {}

    def with_casing(pieces: list[str], config: dict[str, Any]) -> dict[str, Any]:
        return choose_casing(pieces, config, do_lower_case, has_task_head, path)

    if name.endswith(".model"):
        model = parse_model(storage.read_bytes(path, MAX_SETTINGS_BYTES), path)
        lower_case = with_casing([entry.piece for entry in model.pieces], config)["do_lower_case"]
        return sentencepiece_tokenizer(model, lower_case, path)
    if name.endswith(".json"):
        spec = read_json(path)
        if not _is_bert_wordpiece(spec):
            return _check_fixed_casing(json_tokenizer(spec, config, path), do_lower_case)
        pieces, config = _as_vocab(spec, config)
    else:
        pieces = read_vocab(path)
    config = with_casing(pieces, config)
    return wordpiece_tokenizer(pieces, config["do_lower_case"], config, path)


def has_vocabulary(folder: str) -> bool:
    return any(storage.exists(os.path.join(folder, name)) for name in _VOCABULARY_FILES)


def files_read(folder: str) -> list[str]:
    """The names of those that `load_tokenizer` opens in a folder that has a vocabulary."""
    return [os.path.basename(_find_vocabulary(folder)), "config.json", *_SETTINGS_FILES]


def _find_vocabulary(path: str) -> str:
    if not storage.is_dir(path):
        return path
    for name in _VOCABULARY_FILES:
        if storage.exists(found := os.path.join(path, name)):
            return found
    raise UserError(f"{path} has no {VOCAB_FILE} or {JSON_FILE}. Name one with --vocab_file.")


def _read_config(folder: str) -> dict[str, Any]:
    """The settings that transformers spreads over four files."""

    def read(name: str) -> dict[str, Any]:
        return read_settings(os.path.join(folder, name), optional=True)

    model, config = read("config.json"), read("special_tokens_map.json") | read(CONFIG_FILE)
    kind = config.pop("tokenizer_class", None) or model.get("tokenizer_class")
    if kind := kind or _CLASS_OF_MODEL.get(str(model.get("model_type"))):
        config["tokenizer_class"] = kind
    unknown = kind and not _KNOWN_CLASS.fullmatch(str(kind))
    own_words = config.get("word_tokenizer_type", "basic") != "basic"
    if unknown or own_words or config.get("do_basic_tokenize") is False:
        raise UserError(
            f"{folder or '.'} needs a {kind or 'tokenizer'} that splits words in a way that can't "
            "be reproduced here. Choose a model with plain WordPiece, BPE or SentencePiece."
        )
    if added := read("added_tokens.json"):
        entries = {str(index): {"content": token} for token, index in added.items()}
        config.setdefault("added_tokens_decoder", entries)
    return {key: value for key, value in config.items() if _KEPT_SETTING.fullmatch(key)}


def _is_bert_wordpiece(spec: dict[str, Any]) -> bool:
    kinds = [(spec.get(step) or {}).get("type") for step in ("normalizer", "pre_tokenizer")]
    return (
        kinds == ["BertNormalizer", "BertPreTokenizer"]
        and spec["model"].get("continuing_subword_prefix") == "##"
        and "[CLS]" in spec["model"]["vocab"]
    )


def _as_vocab(spec: dict[str, Any], config: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """The vocab.txt and config that a BERT tokenizer.json stands for."""
    added = {
        str(token["id"]): {key: value for key, value in token.items() if key != "id"}
        for token in spec["added_tokens"]
    }
    settings = {
        "do_lower_case": spec["normalizer"]["lowercase"],
        "strip_accents": spec["normalizer"]["strip_accents"],
        "tokenize_chinese_chars": spec["normalizer"]["handle_chinese_chars"],
    }
    pieces = [piece.strip() for piece in pieces_by_id(piece_ids(spec))]
    return pieces, settings | config | {"added_tokens_decoder": added}


def _check_fixed_casing(tokenizer: Tokenizer, flag: bool | None) -> Tokenizer:
    if flag not in (None, tokenizer.lower_case):
        casing = "lower-cases" if tokenizer.lower_case else "is cased"
        raise UserError(f"{tokenizer.source} {casing} by design. Leave out --do_lower_case.")
    return tokenizer
