"""How much of an input the model can read: what is too long for it, or outside its vocabulary."""

from collections.abc import Sequence

import numpy as np

from bert.ragged import Ragged
from bert.text.tokenizer import Tokenizer, warn_if_many_unknown

Facts = dict[str, str]


def describe(
    name: str,
    path: str,
    tokenizer: Tokenizer,
    parts: Sequence[Ragged],
    lengths: np.ndarray,
    limit: int,
    in_windows: bool = False,
) -> Facts:
    """Also warns of many unknown tokens.

    `parts` are the texts' ids before any cut. `lengths` are the rows', as `limit` counts.
    """
    warn_if_many_unknown(tokenizer, parts[0], f"{path} ({name})")
    lost = np.maximum(lengths - limit, 0)
    long_rows = f"{_portion(np.count_nonzero(lost), len(lost), 'rows')} over {limit:,} tokens"
    cut = f"{_portion(lost.sum(), lengths.sum(), 'tokens')}, from {long_rows}"
    if in_windows:
        cut = f"nothing; windows cover {long_rows}"
    unknown = sum(np.count_nonzero(p.values == tokenizer.roles.get("unk", -1)) for p in parts)
    tokens = sum(len(part.values) for part in parts)
    return {
        "Input": f"{path} ({name})",
        "Size": f"{len(lengths):,} rows, {tokens:,} tokens",
        "Cut": cut if lost.any() else "nothing",
        "Unknown": _portion(unknown, tokens, "tokens"),
    }


def describe_counts(name: str, path: str, tokenizer: Tokenizer, counts: np.ndarray) -> Facts:
    """For a corpus, which is never cut. `counts` are by token id."""
    unknown = 0 if tokenizer.unk_id is None else counts[tokenizer.unk_id]
    return {
        "Input": f"{path} ({name})",
        "Size": f"{counts.sum():,} tokens",
        "Cut": "nothing",
        "Unknown": _portion(unknown, counts.sum(), "tokens"),
    }


def _portion(count: int | np.integer, total: int, things: str) -> str:
    if not count:
        return "nothing"
    share = f"{count / total:.1%}" if count / total >= 0.001 else "under 0.1%"
    return f"{count:,} {things.removesuffix('s') if count == 1 else things} ({share})"
