"""A tokenizer's settings in transformers' terms, and what they mean here.

Release 0.1.0 saved only the keys in `_KEPT`, and ignored the others, such as "truncation_side".
A config with `SAVED_BY_US` and no other keys keeps that meaning, so that old models answer as they
were trained. A tokenizer that needs no other keys is still saved without them, since caches are
named after its files' bytes. Every other one is saved with all the keys of `spelled_out`, so
"truncation_side" tells the two forms apart.
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from bert.config import BertConfig
from bert.errors import UserError
from bert.files.json_files import read_settings
from bert.text.tokenizer import CONFIG_FILE, JSON_FILE, MARKERS, SAVED_BY_US, SIDE
from bert.text.wordpiece import LONGEST_WORD, MAX_WORD_CHARACTERS

SETTINGS_FILES = (CONFIG_FILE, "special_tokens_map.json", "added_tokens.json")

_KNOWN_CLASS = re.compile(
    r"(Bert|DistilBert|Electra|MobileBert|MPNet|Roberta|XLMRoberta|Camembert|Albert|DebertaV2"
    r"|PreTrained)Tokenizer(Fast)?|TokenizersBackend"
)
_CLASS_WITH_SEGMENTS = re.compile(r"(Bert|Electra|MobileBert|DebertaV2)Tokenizer(Fast)?")
_CLASS_OF_MODEL = {"distilbert": "DistilBertTokenizer"}  # it must not be given segment ids
_LIKE_BERT = "bert", "electra", "albert"  # with WordPiece, and no class named
_POSITIONS_FROM_2 = "roberta", "camembert", "mpnet"
_KEPT = re.compile(
    r"(pad|unk|cls|sep|mask|bos|eos)_token|tokenizer_class|model_(max_length|input_names)"
    r"|do_lower_case|strip_accents|tokenize_chinese_chars|add_prefix_space|added_tokens_decoder"
    r"|saved_by_bert_toolkit"
)
_KEPT_BY_CLASS = {"AlbertTokenizer": "keep_accents", "DebertaV2Tokenizer": "split_by_punct"}
_INPUTS, _SEGMENTS, _LENGTH = "model_input_names", "token_type_ids", "model_max_length"


def read_tokenizer_config(folder: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that transformers spreads over three files, and the model's config.json."""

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
    return config, model


def kept(config: Mapping[str, Any]) -> dict[str, Any]:
    own = _KEPT_BY_CLASS.get(config.get("tokenizer_class", "").removesuffix("Fast"))
    return {key: value for key, value in config.items() if _KEPT.fullmatch(key) or key == own}


def spelled_out(
    config: Mapping[str, Any],
    model: Mapping[str, Any],
    spec: Mapping[str, Any],
    role_names: Iterable[str],
) -> dict[str, Any]:
    """The settings to add to the `kept` ones, if any. `spec` is the tokenizer.json, or empty."""
    if config.get(SAVED_BY_US) and config == kept(config):
        return {}
    side = config.get(SIDE) or (spec.get("truncation") or {}).get("direction", "right").lower()
    if side not in ("left", "right"):
        raise ValueError(f"{SIDE} is {side!r}")
    family = model.get("model_type", "bert")
    kind = config.get("tokenizer_class") or ("BertTokenizer" if family in _LIKE_BERT else "")
    segments = bool(_CLASS_WITH_SEGMENTS.fullmatch(kind))
    if kind.startswith("AlbertTokenizer"):  # it gave them until transformers 5
        segments = int((model.get("transformers_version") or "0").partition(".")[0]) < 5
    segments = _SEGMENTS in config[_INPUTS] if _INPUTS in config else segments
    # Without a row for the second segment, the ids have no effect.
    segments |= model.get("type_vocab_size", 2 if family in _LIKE_BERT else 0) < 2
    limit = model.get("max_position_embeddings", 0) - 2 * family.endswith(_POSITIONS_FROM_2)
    splits = bool(config.get("split_special_tokens"))
    markers = [name for name in special_names(config, spec) if name not in set(role_names)]
    longest = spec.get("model", {}).get(LONGEST_WORD, MAX_WORD_CHARACTERS)
    is_plain = side == "right" and not markers and longest == MAX_WORD_CHARACTERS
    if is_plain and segments and (config.get(_LENGTH) or limit) >= limit:
        return {}
    return {
        SIDE: side,
        _INPUTS: _input_names(segments),
        LONGEST_WORD: longest,
        "split_special_tokens": splits,
        MARKERS: [] if splits else markers,
    }


def gives_segments(config: Mapping[str, Any]) -> bool:
    return SIDE not in config or _SEGMENTS in config[_INPUTS]


def declared_length(config: Mapping[str, Any]) -> int | None:
    return int(config[_LENGTH]) if SIDE in config and (config.get(_LENGTH) or 0) > 0 else None


def for_model(
    files: Mapping[str, bytes], model: BertConfig, length: int | None, cut: int | None = None
) -> dict[str, bytes]:
    """A tokenizer's files, with this model's input names and length added for other programs.

    Only tokenizer.json gets a `cut`, which therefore limits no later run.
    """
    if CONFIG_FILE not in files:
        return dict(files)
    config = orjson.loads(files[CONFIG_FILE])
    config[_INPUTS] = _input_names(model.type_vocab_size > 1 and gives_segments(config))
    usual = min(config.get(_LENGTH) or model.max_length, model.max_length)
    config[_LENGTH] = int(min(length or usual, model.length_limit))
    files = {**files, CONFIG_FILE: orjson.dumps(config, option=orjson.OPT_INDENT_2)}
    if JSON_FILE in files:
        rule = {"direction": config.get(SIDE, "right").title(), "strategy": "LongestFirst"}
        rule |= {"max_length": cut or config[_LENGTH], "stride": 0}
        files[JSON_FILE] = orjson.dumps(orjson.loads(files[JSON_FILE]) | {"truncation": rule})
    return files


def _input_names(segments: bool) -> list[str]:
    return ["input_ids", *[_SEGMENTS] * segments, "attention_mask"]


def special_names(config: Mapping[str, Any], spec: Mapping[str, Any]) -> list[str]:
    added = spec.get("added_tokens") or config.get("added_tokens_decoder", {}).values()
    tokens = [token for token in added if token.get("special")]
    for key in MARKERS, "extra_special_tokens":
        listed = config.get(key) or []
        tokens += listed.values() if isinstance(listed, dict) else listed
    return sorted({token if isinstance(token, str) else token["content"] for token in tokens})
