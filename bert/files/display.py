"""Keeps users' text text, where a terminal, a browser or a spreadsheet would act on it."""

import re

# Controls other than tab and newline, spaces of no width, direction marks and lone surrogates.
# Joiners stay, since Persian, Indic scripts and emoji are spelt with them.
_INVISIBLE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    "\ud800-\udfff\ufeff\ufff9-\ufffb]"
)
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@＝＋－＠]")
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


def visible(text: str) -> str:
    """With the code of each character that would hide, reorder its neighbours or give an order."""
    return _INVISIBLE.sub(lambda found: f"‹U+{ord(found[0]):04X}›", text)


def visible_json(line: bytes) -> bytes:
    """The same JSON value, with those characters as escapes."""
    return _INVISIBLE.sub(lambda found: f"\\u{ord(found[0]):04x}", line.decode()).encode()


def spreadsheet_cell(text: str) -> str:
    """With an apostrophe before what would be taken for a formula. Numbers stay numbers."""
    is_formula = _FORMULA.match(text) and text.strip("-+") and not NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
