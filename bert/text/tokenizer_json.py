"""A Hugging Face tokenizer.json, run by the library that wrote it."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import orjson
import tokenizers

from bert.errors import UserError
from bert.text.characters import continues_unless_marked
from bert.text.splitting import split_with
from bert.text.tokenizer import (
    BERT_NAMES,
    JSON_FILE,
    MARKERS,
    Tokenizer,
    declared_names,
    find_roles,
)

ROBERTA_NAMES = {"pad": "<pad>", "unk": "<unk>", "mask": "<mask>", "cls": "<s>", "sep": "</s>"}


def json_tokenizer(spec: dict[str, Any], config: Mapping[str, Any], source: str) -> Tokenizer:
    """`spec` is the parsed file, and `config` the tokenizer_config.json beside it."""
    spec = {**spec, "truncation": None, "padding": None}
    splitter = spec.get("pre_tokenizer") or {}
    if splitter.get("type") == "ByteLevel" and config.get("add_prefix_space") is not None:
        spec["pre_tokenizer"] = {**splitter, "add_prefix_space": config["add_prefix_space"]}
    tokens = [  # markers like <e1> must match in a text, and special tokens don't
        {**token, "special": token["special"] and token["content"] not in config.get(MARKERS, ())}
        for token in spec["added_tokens"]
    ]
    hidden = _hide_special_pieces({**spec, "added_tokens": tokens})
    backend = tokenizers.Tokenizer.from_buffer(orjson.dumps(hidden))
    # The library numbers added tokens by itself, whatever ids the file gives them.
    added: dict[str, Any] = {
        token["content"]: backend.token_to_id(known["content"])
        for token, known in zip(spec["added_tokens"], hidden["added_tokens"], strict=True)
    }
    ids = piece_ids(spec) | added
    pieces = pieces_by_id(ids)
    ends, separators, second_segment = _read_template(backend, source)
    if max(ends.values()) >= len(pieces):
        raise ValueError(f"it adds the id {max(ends.values())}, which no token has")
    roles = find_roles(ids, ROBERTA_NAMES, BERT_NAMES, declared_names(config)) | ends
    return Tokenizer(
        source=source,
        pieces=pieces,
        roles=roles,
        continues_word=_continues_word(spec, pieces, added.values()),
        lower_case=bool(backend.normalizer) and "A" not in backend.normalizer.normalize_str("A"),
        split=partial(split_with, backend),
        vocabulary_files=partial(dict, {JSON_FILE: orjson.dumps(spec)}),
        config={"tokenizer_class": "PreTrainedTokenizerFast", **config},
        join_pieces=backend.decoder.decode if backend.decoder else " ".join,
        separators=separators,
        second_segment=second_segment,
    )


def piece_ids(spec: Mapping[str, Any]) -> dict[str, int]:
    vocab = spec["model"]["vocab"]
    if isinstance(vocab, dict):
        return vocab
    return {piece: index for index, (piece, _) in enumerate(vocab)}


def pieces_by_id(ids: Mapping[str, int]) -> list[str]:
    """An id that no piece has gets the empty string."""
    by_id = {index: piece for piece, index in ids.items()}
    if max(by_id) > 2 * len(by_id):
        raise ValueError(f"id {max(by_id)} is far beyond its {len(by_id)} tokens")
    return [by_id.get(index, "") for index in range(max(by_id) + 1)]


def _hide_special_pieces(spec: dict[str, Any]) -> dict[str, Any]:
    """Renames "<s>" to " <s>", which no word contains: a unigram model would match it in a text."""
    if isinstance(spec["model"]["vocab"], dict):
        return spec
    added = spec["added_tokens"]
    hidden = {token["content"]: " " + token["content"] for token in added if token["special"]}
    vocab = [(hidden.get(piece, piece), score) for piece, score in spec["model"]["vocab"]]
    added = [
        {**token, "content": hidden.get(token["content"], token["content"])} for token in added
    ]
    return {**spec, "added_tokens": added, "model": {**spec["model"], "vocab": vocab}}


def _read_template(backend: tokenizers.Tokenizer, source: str) -> tuple[dict[str, int], int, int]:
    """The ids of [CLS] and [SEP], the separators inside a pair, and the second text's segment."""
    single, pair = backend.encode("").ids, backend.encode("", "")
    if len(single) != 2 or len(pair) < 3 or pair.ids != single + single[1:] * (len(pair) - 2):
        raise UserError(
            f"{source} does not lay out its input as [CLS] text [SEP] text [SEP], so it is not "
            "for a BERT-style encoder. Choose another model."
        )
    return {"cls": single[0], "sep": single[1]}, len(pair) - 2, pair.type_ids[-1]


def _continues_word(spec: Mapping[str, Any], pieces: list[str], added: Iterable[int]) -> np.ndarray:
    if prefix := spec["model"].get("continuing_subword_prefix"):
        return np.array([piece.startswith(prefix) for piece in pieces])
    marks = "ĠĊĉč" if "ByteLevel" in str(spec.get("pre_tokenizer")) else "▁"  # space, LF, tab, CR
    return continues_unless_marked(pieces, marks, added)
