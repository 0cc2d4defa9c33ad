"""The original's next-sentence pairs, chosen from sentence bounds without reading a token."""

import bisect
import random
from collections.abc import Iterator

import numpy as np

from bert.corpus.cache import TokenCache

# Segments A and B as ranges of the corpus. `forced`: B is random since nothing can follow A.
PAIR = np.dtype(
    [
        ("a_start", "<i8"),
        ("a_length", "<i4"),
        ("b_start", "<i8"),
        ("b_length", "<i4"),
        ("is_random", "?"),
        ("forced", "?"),
    ]
)


def choose_pairs(
    cache: TokenCache,
    documents: range,
    room: int,
    short_probability: float,
    generator: np.random.Generator,
) -> np.ndarray:
    """One pass over `documents`, in pairs of whole sentences that just reach `room` tokens."""
    firsts = cache.document_sentences[documents.start : documents.stop + 1]
    bounds = cache.sentence_bounds[firsts[0] : firsts[-1] + 1].tolist()
    firsts = (firsts - firsts[0]).tolist()
    draw = random.Random(generator.bytes(16))  # quicker than numpy for one number at a time
    rows: list[tuple[int, ...]] = []
    owners: list[int] = []
    for document, first, last in zip(documents, firsts, firsts[1:], strict=False):
        target = draw.randint(2, room) if draw.random() < short_probability else room
        rows += _walk(bounds[first : last + 1], target, draw)
        owners += [document] * (len(rows) - len(owners))

    pairs = np.array(rows, PAIR)
    chosen = pairs["is_random"]
    pairs["b_start"][chosen], pairs["b_length"][chosen] = _random_segments(
        cache, np.array(owners)[chosen], pairs["b_length"][chosen], generator
    )
    return pairs


def _walk(bounds: list[int], target: int, draw: random.Random) -> Iterator[tuple[int, ...]]:
    """A document's pairs. A random B gets its wanted length here, and its start later."""
    at, last = 0, len(bounds) - 1
    while at < last:
        end = bisect.bisect_left(bounds, bounds[at] + target, at + 1, last)
        forced = end == at + 1
        middle = end if forced else draw.randrange(at + 1, end)
        a_length = bounds[middle] - bounds[at]
        if forced or draw.random() < 0.5:
            yield bounds[at], a_length, 0, max(target - a_length, 1), True, forced
            at = middle  # the sentences that B would have held start the next pair
        else:
            yield bounds[at], a_length, bounds[middle], bounds[end] - bounds[middle], False, False
            at = end


def _random_segments(
    cache: TokenCache, owners: np.ndarray, wanted: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Starts and lengths of sentences from other documents, that reach `wanted` if they can."""
    count = cache.num_documents
    others = (owners + generator.integers(1, max(count, 2), len(owners))) % count
    spans = cache.document_sentences.read(others, np.full(len(others), 2))
    first, last = spans.values.reshape(-1, 2).T
    first = generator.integers(first, last, len(first))
    bounds = cache.sentence_bounds.read(first, np.minimum(last - first, wanted) + 1)
    starts = bounds.values[bounds.bounds[:-1]]
    too_near = bounds.values < np.repeat(starts + wanted, bounds.lengths)
    steps = np.minimum(np.add.reduceat(too_near, bounds.bounds[:-1]), bounds.lengths - 1)
    return starts, bounds.values[bounds.bounds[:-1] + steps] - starts
