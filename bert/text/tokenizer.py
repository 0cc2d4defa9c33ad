"""One tokenizer for every kind of vocabulary.

The kinds differ only in the function that splits a chunk of texts, and in the files that they save.
"""

import functools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from bert.ahead import chunked
from bert.errors import UserError
from bert.ragged import Ragged
from bert.text.long_texts import part_starts
from bert.text.splitting import lay_end_to_end

logger = logging.getLogger(__name__)

JSON_FILE = "tokenizer.json"
CONFIG_FILE = "tokenizer_config.json"
SAVED_BY_US = "saved_by_bert_toolkit"  # a config key: we wrote the file, so its casing is right
SIDE = "truncation_side"  # a config key: which end of a long text is cut
MARKERS = "additional_special_tokens"  # a config key: tokens like <e1> that are never split
BERT_NAMES = {role: f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
_HIGH_UNKNOWN_SHARE = 0.05
_SURROGATE = re.compile("[\ud800-\udfff]")  # half an emoji, on which the libraries raise


@dataclass(frozen=True, eq=False)
class Tokenizer:
    """Turns texts into ids. [SEP] or [MASK] typed in a text stays text. It can be pickled."""

    source: str  # the file to name in messages
    pieces: list[str] = field(repr=False)  # by id
    roles: Mapping[str, int]  # the ids of "cls", "sep" and, where present, "pad", "unk" and "mask"
    continues_word: np.ndarray = field(repr=False)  # [size]
    lower_case: bool
    # (texts, whether offsets are wanted) -> ids, and [tokens, 2] character offsets if wanted
    split: Callable[[list[str], bool], tuple[Ragged, np.ndarray | None]] = field(repr=False)
    vocabulary_files: Callable[[], dict[str, bytes]] = field(repr=False)
    config: Mapping[str, Any] = field(repr=False)  # in transformers' terms
    join_pieces: Callable[[list[str]], str] = field(repr=False, default=" ".join)
    separators: int = 1  # between the two texts of a pair
    second_segment: int = 1
    chunk_characters: int = 1 << 18  # the libraries take hundreds of bytes for each character

    def __post_init__(self) -> None:
        for role in ("cls", "sep"):
            self._require(role, "which every input needs")

    @property
    def size(self) -> int:
        return len(self.pieces)

    @property
    def cls_id(self) -> int:
        return self.roles["cls"]

    @property
    def sep_id(self) -> int:
        return self.roles["sep"]

    @property
    def unk_id(self) -> int | None:
        return self.roles.get("unk")

    @property
    def special_ids(self) -> np.ndarray:
        return np.unique(list(self.roles.values()))

    @functools.cached_property
    def word_prefix(self) -> str:
        """A space if words get other ids after one, as in RoBERTa. Otherwise the empty string."""
        alone, twice = (row.tolist() for row in self.encode(["a", "a a"]))
        return "" if twice == alone * 2 else " "

    def require_mask_id(self) -> int:
        return self._require("mask", "which masked-word training and prediction need")

    def encode(self, texts: Iterable[str]) -> Ragged:
        """The int32 ids of each text, without special tokens."""
        starts: list[int] = []
        ids = Ragged.concatenate([self._ids(chunk) for chunk in self._chunks(texts, starts)])
        return _by_text(ids, starts)

    def encode_with_offsets(self, texts: Iterable[str]) -> tuple[Ragged, Ragged]:
        """Also each token's [start, end) in characters of its text, without leading whitespace."""
        starts: list[int] = []
        parts, places = zip(*map(self._locate, self._chunks(texts, starts)), strict=True)
        ids, offsets = Ragged.concatenate(parts), np.concatenate(places)
        offsets += np.repeat(np.array(starts, np.int32), ids.lengths)[:, None]
        ids = _by_text(ids, starts)
        return ids, ids.with_values(offsets)

    def tokens(self, ids: Iterable[int]) -> list[str]:
        return [self.pieces[index] for index in ids]

    def decode(self, ids: Iterable[int]) -> str:
        """Text that these ids could have come from. Lost case and spacing don't come back."""
        return self.join_pieces(self.tokens(ids))

    def files(self) -> dict[str, bytes]:
        """What a model folder stores, for `load_tokenizer` and for transformers."""
        names = {f"{role}_token": self.pieces[index] for role, index in self.roles.items()}
        config = {**names, **self.config, "do_lower_case": self.lower_case, SAVED_BY_US: True}
        return {
            **self.vocabulary_files(),
            CONFIG_FILE: orjson.dumps(config, option=orjson.OPT_INDENT_2),
        }

    def _require(self, role: str, reason: str) -> int:
        if role not in self.roles:
            raise UserError(
                f"{self.source} has no {BERT_NAMES[role]} token, {reason}. Use the vocabulary that "
                "came with the model, or make one with [CLS], [SEP] and [MASK] in it."
            )
        return self.roles[role]

    def _chunks(self, texts: Iterable[str], starts: list[int]) -> Iterator[list[str]]:
        """Lists of texts, with long ones in parts. Appends each part's offset to `starts`."""
        if isinstance(texts, str):
            raise TypeError("Pass a list of texts, not one string.")
        size = self.chunk_characters

        def parts() -> Iterator[str]:
            for text in map(without_surrogates, texts):
                if len(text) <= size:
                    starts.append(0)
                    yield text
                else:
                    starts.extend(cuts := list(part_starts(text, size, self._ids)))
                    yield from (text[start:end] for start, end in pairwise([*cuts, None]))

        yield from chunked(parts(), lambda part: len(part) + 1, size)
        if not starts:
            yield []

    def _ids(self, texts: list[str]) -> Ragged:
        return self.split(texts, False)[0]

    def _locate(self, texts: list[str]) -> tuple[Ragged, np.ndarray]:
        ids, offsets = self.split(texts, True)
        assert offsets is not None
        characters, shift = lay_end_to_end(texts, ids)
        visible = np.flatnonzero(np.append(~np.strings.isspace(characters), True))
        first_visible = visible[np.searchsorted(visible, offsets[:, 0] + shift)] - shift
        offsets[:, 0] = np.minimum(first_visible, offsets[:, 1])
        return ids, offsets


def _by_text(parts: Ragged, starts: list[int]) -> Ragged:
    """Joins the parts of each text into one row. A part with the offset 0 starts a text."""
    return Ragged(parts.values, parts.bounds[np.equal([*starts, 0], 0)])


def without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def warn_if_many_unknown(tokenizer: Tokenizer, ids: Ragged, name: str) -> None:
    share = np.count_nonzero(ids.values == tokenizer.roles.get("unk", -1)) / max(len(ids.values), 1)
    if share > _HIGH_UNKNOWN_SHARE:
        logger.warning(
            f"{share:.0%} of the tokens in {name} are unknown to {tokenizer.source}. That usually "
            "means a model for another language, or the wrong --do_lower_case."
        )


def find_roles(ids: Mapping[str, int], *namings: Mapping[str, str]) -> dict[str, int]:
    """The id for each role, such as "cls". Of several names in `ids`, the last naming's wins."""
    return {role: ids[name] for names in namings for role, name in names.items() if name in ids}


def declared_names(config: Mapping[str, Any]) -> dict[str, str]:
    """The special tokens that a tokenizer config names, as strings or as {"content": string}."""
    names = {role: name for role in BERT_NAMES if (name := config.get(f"{role}_token"))}
    return {role: n["content"] if isinstance(n, dict) else n for role, n in names.items()}
