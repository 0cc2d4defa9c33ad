"""A shuffle that takes no memory: each place's item is computed, by a Feistel network."""

from collections.abc import Sequence

import numpy as np

_ROUNDS = 8


def permute(places: np.ndarray, size: int, seed: int | Sequence[int]) -> np.ndarray:
    """The items at `places` in one random order of `range(size)`."""
    keys = np.random.default_rng(seed).integers(1 << 64, size=_ROUNDS, dtype=np.uint64)
    half = (size.bit_length() + 1) // 2
    items = places.astype(np.uint64)
    # The network shuffles up to four times too many numbers; those past the end go round again.
    pending = np.arange(len(items))
    while len(pending):
        left, right = np.divmod(items[pending], 1 << half)
        for key in keys:
            mixed = (right ^ key) * 0x9E3779B97F4A7C15
            mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93
            left, right = right, left ^ mixed >> (64 - half)
        items[pending] = left << half | right
        pending = pending[items[pending] >= size]
    return items.astype(np.int64)
