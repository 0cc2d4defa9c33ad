"""The original's classes of characters, as patterns for the tokenizers library.

Its own BertNormalizer and BertPreTokenizer come close, but differ on thousands of code points.
"""

import re
from collections.abc import Iterable

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
_ASCII_PUNCTUATION = r"!-/:-@\[-`{-~"
_PUNCTUATION = _ASCII_PUNCTUATION + r"\p{P}"
_INVISIBLE = r"[\p{Cc}\p{Cf}\x{fffd}&&[^\t\n\r]]"
_ACCENT = r"\p{Mn}"
_FINAL_SIGMA = (
    r"[\p{Cased}&&\P{Case_Ignorable}]\p{Case_Ignorable}*+\KΣ(?!\p{Case_Ignorable}*+\p{Cased})"
)


def lower_casing() -> list[normalizers.Normalizer]:
    """Python's `str.lower`, which unlike the library's knows how a Greek word ends."""
    return [normalizers.Replace(Regex(_FINAL_SIGMA), "ς"), normalizers.Lowercase()]


def normalizer(lower_case: bool, strip_accents: bool) -> normalizers.Normalizer:
    steps: list[normalizers.Normalizer] = [normalizers.Replace(Regex(_INVISIBLE), "")]
    if lower_case:
        steps += lower_casing()
    if strip_accents:
        steps += [normalizers.NFD(), normalizers.Replace(Regex(_ACCENT), "")]
    return normalizers.Sequence(steps)


def word_splitter(split_han: bool = True) -> pre_tokenizers.PreTokenizer:
    """Splits at whitespace, and around each punctuation mark and Chinese character."""
    alone = _PUNCTUATION + (HAN if split_han else "")
    return pre_tokenizers.Split(Regex(rf"[^\s{alone}]+|\S"), "removed", invert=True)


def continues_unless_marked(pieces: list[str], marks: str, special: Iterable[int]) -> np.ndarray:
    """Which pieces continue a word, in a vocabulary that puts one of `marks` for a space.

    As in WordPiece, punctuation and Chinese characters start words; otherwise whole-word masking
    would hide whole Chinese sentences.
    """
    starts = re.compile(
        rf"[{marks}\s{_ASCII_PUNCTUATION}{HAN}\u2010-\u205e\u3001-\u3011！，：；？]"
    )
    continues = np.array([not starts.match(piece) for piece in pieces])
    continues[list(special)] = False
    return continues
