"""Renders blocks as one HTML file that needs no script and loads nothing.

Every string passes through `visible` and then Jinja's escaping, so none is ever markup. The page's
Content-Security-Policy allows only its own style sheet, by its hash.
"""

import base64
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from bert.files import display
from bert.report.blocks import Cell, Panel

MOST_ROWS, MOST_CARDS, MOST_CHARACTERS = 300, 50, 600


def render(
    title: str, subtitle: str, scores: Mapping[str, Cell], sections: Mapping[str, Sequence[Panel]]
) -> bytes:
    """A section without blocks is left out."""
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda value: type(value).__name__,
        "number": _number,
        "take": lambda rows, count: list(itertools.islice(rows, count)),
    }
    files = resources.files(__package__)
    style = (files / "page.css").read_text("utf-8")
    page = environment.from_string((files / "page.html").read_text("utf-8")).render(
        title=title,
        subtitle=subtitle,
        scores=scores,
        sections={name: blocks for name, blocks in sections.items() if blocks},
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        most_rows=MOST_ROWS,
        most_cards=MOST_CARDS,
    )
    return page.encode()


def visible(text: str, most_characters: int = MOST_CHARACTERS) -> str:
    """Shortens `text`, and shows control and direction characters as codes, like ‹U+202E›."""
    text = text if len(text) <= most_characters else text[:most_characters] + "…"
    return display.visible(text)


def _finalize(value: Any) -> Any:
    is_text = isinstance(value, str) and not hasattr(value, "__html__")  # not the template's markup
    return visible(value) if is_text else value


def _number(value: Any) -> str:
    is_whole = abs(value) >= 1000 or value % 1 == 0
    return f"{value:,.0f}" if is_whole and abs(value) < 1e15 else f"{value:.4g}"
