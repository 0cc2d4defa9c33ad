"""Attention weights as heat maps, in a matplotlib figure that is made without pyplot."""

import contextlib
import logging
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert.errors import UserError
from bert.report.page import visible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_INCHES_PER_TOKEN, _MOST_LABELS, _LONGEST_LABEL = 0.16, 64, 20


def plot_attention(
    weights: Any,
    query_tokens: Sequence[str],
    key_tokens: Sequence[str] | None = None,
    *,
    heads: Sequence[int] | None = None,
    columns: int = 4,
) -> "Figure":
    """A heat map for each head of one layer, with a row for each query, on one colour scale.

    `weights` is an array or tensor of [heads, queries, keys]. Whatever lies beyond the tokens is
    padding, and is left out. The keys are the queries unless `key_tokens` is given. Of more than
    64 tokens, only some are labelled. The figure's `savefig` writes a picture.
    """
    from matplotlib.figure import Figure

    key_tokens = query_tokens if key_tokens is None else key_tokens
    weights = _cropped(weights, query_tokens, key_tokens)
    heads = range(len(weights)) if heads is None else heads
    if not len(heads) or not set(heads) <= set(range(len(weights))):
        raise UserError(f"heads={list(heads)}: choose some of 0 to {len(weights) - 1}.")
    queries, keys = _labels(query_tokens), _labels(key_tokens)
    families = _font_families("".join([*queries.values(), *keys.values()]))
    style: Any = {"fontfamily": families, "fontsize": 8, "parse_math": False, "usetex": False}

    columns = min(max(columns, 1), len(heads))
    rows = math.ceil(len(heads) / columns)
    width, height = (max(len(labels) * _INCHES_PER_TOKEN, 1) + 0.9 for labels in (keys, queries))
    figure = Figure((columns * width + 1.2, rows * height + 0.6), layout="constrained")
    highest = np.nanmax(weights[list(heads)]) or 1
    for place, head in enumerate(heads, 1):
        axes = figure.add_subplot(rows, columns, place)
        image = axes.imshow(weights[head], "Blues", vmin=0, vmax=highest, aspect="auto")
        axes.set_title(f"head {head}", fontsize=10)
        axes.set_xticks(list(keys), keys.values(), **style)
        for label in axes.get_xticklabels():
            label.set_rotation(90 if len(label.get_text()) > 1 else 0)
        axes.set_yticks(list(queries), queries.values(), **style)
    figure.colorbar(image, ax=figure.axes, label="weight", aspect=20 * rows)
    figure.supxlabel("keys", fontsize=10)
    figure.supylabel("queries", fontsize=10)
    return figure


def _cropped(weights: Any, queries: Sequence[str], keys: Sequence[str]) -> np.ndarray:
    if isinstance(queries, str) or isinstance(keys, str) or not (len(queries) and len(keys)):
        raise UserError("Give the tokens as a list, as in ['[CLS]', 'hello', '[SEP]'].")
    array = np.asarray(weights).astype(np.float32)
    if array.ndim != 3:
        raise UserError(
            f"The weights have the shape {array.shape}, but must be [heads, queries, keys]. Pick "
            "one layer and one example, as in weights[-1][0]."
        )
    if len(queries) > array.shape[1] or len(keys) > array.shape[2]:
        raise UserError(
            f"There are {len(queries)} query and {len(keys)} key tokens, but the weights cover "
            f"only {array.shape[1]} and {array.shape[2]}."
        )
    return array[:, : len(queries), : len(keys)]


def _labels(tokens: Sequence[str]) -> dict[int, str]:
    """The labels of an axis, by token position. A long text gets one for every nth token."""
    places = range(0, len(tokens), math.ceil(len(tokens) / _MOST_LABELS))
    texts = {place: visible(str(tokens[place]), _LONGEST_LABEL) for place in places}
    return {place: text.replace("\n", "\\n").replace("\t", "\\t") for place, text in texts.items()}


def _font_families(text: str) -> list[str]:
    """The default font, then installed ones for the characters that it lacks."""
    from matplotlib import font_manager

    default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    families = [default.family_name]
    missing = {code for code in map(ord, text) if not default.get_char_index(code)}
    for family, face in _regular_fonts() if missing else ():
        if found := set(filter(face.get_char_index, missing)):
            families.append(family)
            missing -= found
        if not missing:
            break
    if missing:
        lacking = "".join(map(chr, sorted(missing)[:10]))
        logger.warning(f"No font here has {lacking}. Install one, such as Noto Sans CJK.")
    return families


def _regular_fonts() -> Iterator[tuple[str, Any]]:
    """The installed upright fonts: Simplified Chinese before other CJK, and sans before serif."""
    from matplotlib import font_manager, ft2font

    manager, unreadable = font_manager.fontManager, contextlib.suppress(OSError, RuntimeError)
    # matplotlib lists the fonts once, when it first runs, and so misses any installed since.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with unreadable:
            manager.addfont(path)
    for font in sorted(manager.ttflist, key=lambda f: (" SC" not in f.name, "Sans" not in f.name)):
        if (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name:
            with unreadable:
                yield font.name, ft2font.FT2Font(font.fname)
