"""95% intervals: how far a score could be from the one on endless rows of the same kind.

They are Wilson's, for as many independent trials as would vary as much as the score does. Unlike a
bootstrap's, they keep their width at a perfect score.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

ENDS = "_low", "_high"  # after a metric's name; the report shows them under its score
_Z = 1.959963984540054


class Interval(NamedTuple):
    low: float
    high: float

    def __str__(self) -> str:
        return " to ".join(map(figure, self))

    def named(self, metric: str) -> dict[str, float]:
        """To add to the metrics, as in `{"f1_low": 0.81, "f1_high": 0.93}`."""
        return {metric + end: float(value) for end, value in zip(ENDS, self, strict=True)}

    def scaled(self, low: float, high: float) -> "Interval":
        """For a score that runs from `low` to `high`, not from 0 to 1."""
        return Interval(*(low + (high - low) * end for end in self))


def figure(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 100 else f"{score:#.3g}"


def ratio_interval(parts: ArrayLike, wholes: ArrayLike = 1) -> Interval:
    """For `sum(parts) / sum(wholes)`, with one of each for every independent row.

    A mean of scores from 0 to 1 needs no `wholes`. For F1 they are a row's true and predicted
    items together, and `parts` is twice the number found.
    """
    parts, wholes = np.broadcast_arrays(np.asarray(parts, float), wholes)
    if not (size := float(wholes.sum())):
        return Interval(0.0, 1.0)
    share = float(parts.sum()) / size
    variance = float(np.square(parts - share * wholes).sum()) / size**2
    return share_interval(share, variance, size, size / np.count_nonzero(wholes))


def share_interval(share: float, variance: float, size: float, per_row: float = 1) -> Interval:
    """For a score from 0 to 1 that counts `size` items, `per_row` of them in a row."""
    share = min(max(share, 0.0), 1.0)
    # Few mistakes say little about the variance, so one more row is taken to be wholly wrong.
    trials = size * (size * share * (1 - share) + 1) / (variance * size**2 + per_row)
    pull = _Z**2 / trials
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return Interval(min(max(low, 0.0), share), max(min(high, 1.0), share))


def error_interval(error: float, variance: float, parts: int) -> Interval:
    """For a mean error above 0, with no upper limit: Student's interval of its logarithm."""
    from scipy.special import stdtrit

    factor = math.exp(stdtrit(parts - 1, 0.975) * math.sqrt(variance) / error)
    return Interval(error / factor, error * factor)


def jackknife_variance(scores: list[float]) -> float:
    """Of a score, from its values with each of some random, equal parts of the rows left out."""
    return float(np.var(scores) * (len(scores) - 1))
