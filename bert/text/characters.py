"""The original's classes of characters, as patterns for the tokenizers library.

The library's BertNormalizer and BertPreTokenizer differ from them on thousands of code points.
"""

import re
from collections.abc import Iterable

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)
# Other scripts that are written without spaces: kana, Thai, Lao, Tibetan, Burmese and Khmer.
UNSPACED = "\u3040-\u30ff\u0e00-\u109f\u1780-\u17ff"
_ASCII_PUNCTUATION = r"!-/:-@\[-`{-~"
_INVISIBLE = r"[\p{C}\x{fffd}&&[^\t\n\r]]"
# The code points named below changed class after Unicode 11, the last that the original ran on.
_PUNCTUATION = _ASCII_PUNCTUATION + r"\p{P}\x{166d}"
_ACCENT = r"[\p{Mn}\x{1734}\x{1171e}&&[^\x{a9bd}]]"
_IGNORED = r"[\p{Case_Ignorable}\x{1734}\x{1171e}&&[^\x{55f}\x{a9bd}]]"
_FINAL_SIGMA = rf"[\p{{Cased}}&&[^{_IGNORED}]]{_IGNORED}*+\KΣ(?!{_IGNORED}*+\p{{Cased}})"


def lower_casing() -> list[normalizers.Normalizer]:
    """As Python's `str.lower`: a Σ at the end of a word becomes ς. The library would give σ."""
    return [normalizers.Replace(Regex(_FINAL_SIGMA), "ς"), normalizers.Lowercase()]


def normalizer(lower_case: bool, strip_accents: bool) -> normalizers.Normalizer:
    steps: list[normalizers.Normalizer] = [normalizers.Replace(Regex(_INVISIBLE), "")]
    if lower_case:
        steps += lower_casing()
    if strip_accents:
        steps += [normalizers.NFD(), normalizers.Replace(Regex(_ACCENT), "")]
    return normalizers.Sequence(steps)


def word_splitter(
    split_han: bool = True, visible_only: bool = False
) -> pre_tokenizers.PreTokenizer:
    """Splits at whitespace, and around each punctuation mark and Chinese character.

    `visible_only` is for text that no normalizer has cleaned: no word starts with `_INVISIBLE`.
    """
    alone = _PUNCTUATION + (HAN if split_han else "")
    word = rf"[^\s{alone}]+|\S"
    pattern = rf"(?!{_INVISIBLE})(?:{word})" if visible_only else word
    return pre_tokenizers.Split(Regex(pattern), "removed", invert=True)


def continues_unless_marked(pieces: list[str], marks: str, special: Iterable[int]) -> np.ndarray:
    """Which pieces continue a word, in a vocabulary that writes a space as one of `marks` (▁, Ġ).

    As in WordPiece, punctuation and Chinese characters start words; otherwise whole-word masking
    would hide whole Chinese sentences.
    """
    starts = re.compile(
        rf"[{marks}\s{_ASCII_PUNCTUATION}{HAN}\u2010-\u205e\u3001-\u3011！，：；？]"
    )
    continues = np.array([not starts.match(piece) for piece in pieces])
    continues[list(special)] = False
    return continues
