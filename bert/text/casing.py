"""Whether to lower-case: the flag decides, else the model's config, else its vocabulary."""

import logging
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from bert.errors import UserError
from bert.text.tokenizer import SAVED_BY_US

logger = logging.getLogger(__name__)

_PLACEHOLDER = re.compile(r"\[.+\]|<.+>")  # [CLS], <S>, <0x0A>
_STRAY_SHARE = 0.02  # an uncased vocabulary may have a few capitals, typed over its [unused] lines


def choose_casing(
    pieces: list[str],
    config: Mapping[str, Any],
    flag: bool | None,
    has_task_head: bool,
    source: str,
) -> dict[str, Any]:
    """A copy of `config` with its `do_lower_case` decided. `flag` is --do_lower_case."""
    declared = config.get("do_lower_case")
    trusted = has_task_head or config.get(SAVED_BY_US)
    if trusted and declared is not None and flag in (None, declared):
        return dict(config)
    cased = _has_capitals(pieces)
    lower_case = declared if flag is None else flag
    if lower_case and cased:
        cause = "--do_lower_case" if flag else "its tokenizer_config.json"
        raise UserError(
            f"{source} is a cased vocabulary, but {cause} asks for lower-casing, which would "
            "hide every capital from the model. Pass --do_lower_case=false."
        )
    if lower_case or cased:
        return {**config, "do_lower_case": not cased}
    if flag is not None:
        logger.warning(f"{source} has no capitals, so with --do_lower_case=false they are unknown.")
        return {**config, "do_lower_case": False}
    if declared is not None:
        logger.warning(
            f"Lower-casing the text: {source} has no capitals, although its config says cased. "
            "--do_lower_case=false overrides this."
        )
    accents = {"strip_accents": False} if _has_accents(pieces) else {}
    return {**config, **accents, "do_lower_case": True}


def _has_capitals(pieces: list[str]) -> bool:
    capitalised = sum(p != p.lower() and not _PLACEHOLDER.fullmatch(p) for p in pieces)
    return capitalised > _STRAY_SHARE * sum(map(str.islower, pieces))


def _has_accents(pieces: list[str]) -> bool:
    def is_accented(piece: str) -> bool:
        marks = any(unicodedata.category(character) == "Mn" for character in piece)
        return marks or not unicodedata.is_normalized("NFD", piece)

    return sum(is_accented(p) for p in pieces if not p.isascii()) > _STRAY_SHARE * len(pieces)
