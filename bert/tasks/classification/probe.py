"""A linear head fitted to frozen vectors, from which fine-tuning starts.

It is linear discriminant analysis, which has a closed form and needs one example of a label. Sizes:
N rows, D values in a vector, C labels.
"""

import dataclasses
import re
from collections import Counter

import numpy as np

from bert.checkpoints.head import Head
from bert.tables.holding_out import classes_of
from bert.tables.rows import Rows

_TINY = 1e-9
_ROWS_OF_EACH_LABEL, _MOST_FLAGS = 5, 1 << 24
# How far a label's logit starts above the rest. More would leave fine-tuning no loss to learn from.
_LEAD_PER_LOG_LABEL, _MULTI_LABEL_LEAD = 1.0, 8.0


def as_words(name: str) -> str:
    """`card_arrival` and `CardArrival` read as two words."""
    return " ".join(re.sub(r"_|(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).split()) or name


def with_label_names(head: Head, rows: Rows) -> Rows:
    """And an example for each label, its name, if the names are words: `card arrival`."""
    called = dict(zip(map(str, range(len(head.labels))), head.settings.class_names, strict=False))
    names = [as_words(called.get(name.removeprefix("class_"), name)) for name in head.labels]
    words = [tuple(re.findall(r"[^\W\d]{2,}", name)) for name in names]
    if (
        rows.second
        or head.problem_type == "regression"
        or () in words
        or len(set(words)) < len(words)
    ):
        return rows
    labels = [(name,) if head.problem_type == "multi_label" else name for name in head.labels]
    return dataclasses.replace(
        rows,
        lines=rows.lines + [0] * len(names),
        first=rows.first + names,
        labels=[*(rows.labels or ()), *labels],
    )


def sample_rows(head: Head, rows: Rows, examples: int) -> np.ndarray:
    """Enough of the examples to fit a probe to, with some of every label, and the labels' names."""
    counts: Counter[str] = Counter()
    chosen, enough = [], min(500 + 25 * len(head.labels), 2000)
    for place, row in enumerate(np.random.default_rng(0).permutation(len(rows)).tolist()):
        names = classes_of((rows.labels or ())[row])
        if place < enough or any(counts[name] < _ROWS_OF_EACH_LABEL for name in names):
            counts.update(names)
            chosen.append(row)
    chosen += range(len(rows), examples)
    most = _MOST_FLAGS // len(head.labels) if head.problem_type == "multi_label" else None
    return np.sort(chosen[:most])


def fit_probe(
    head: Head, vectors: np.ndarray, truth: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel [D, C] and the bias. `shares` are those of the labels among all training rows."""
    middle = vectors.mean(0, float)
    centred, weights = vectors - middle, np.array(head.settings.class_weights or 1.0)
    if head.problem_type == "regression":
        kernel = _whitened(centred, (centred.T @ truth / len(truth))[:, None])[0]
        bias = truth.mean(keepdims=True)
    elif head.problem_type == "multi_label":
        kernel, bias = _each_against_the_rest(
            centred, truth, np.log(weights * shares / (1 - shares))
        )
    else:
        kernel, bias = _competing(centred, truth, np.log(weights * shares))
    return kernel.astype(np.float32), (bias - middle @ kernel).astype(np.float32)


def _competing(
    vectors: np.ndarray, truth: np.ndarray, log_priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    count = len(log_priors)
    sizes, means = np.bincount(truth, minlength=count), np.zeros((count, vectors.shape[1]))
    np.add.at(means, truth, vectors / sizes[truth, None])
    middle = means[sizes > 0].mean(0)
    directions = np.where(sizes > 0, (means - middle).T, 0)
    kernel, variances = _whitened(vectors - means[truth], directions)
    # Equal lengths, since the mean of fewer examples lies further out by chance.
    lengths = np.sqrt(np.sum(kernel * directions, 0)) + _TINY
    lead, variance = lengths.mean(), np.mean(variances / lengths**2)
    calibrated = lead / (variance + _TINY)
    scale = min(calibrated, _LEAD_PER_LOG_LABEL * np.log(count) / lead)
    kernel *= scale / lengths
    return kernel, (log_priors - log_priors.mean()) * scale / calibrated - middle @ kernel


def _each_against_the_rest(
    vectors: np.ndarray, truth: np.ndarray, log_odds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    share = truth.mean(0, float)
    spread = share * (1 - share)
    differences = (
        vectors.T @ truth / (len(truth) * spread + _TINY) * (spread > 0)
    )  # of the two means
    kernel, variances = _whitened(vectors, differences)
    lead = np.sum(kernel * differences, 0)
    within = np.maximum(variances - spread * lead**2, _TINY)
    scale = np.minimum(lead / within, _MULTI_LABEL_LEAD / (lead + _TINY))
    return kernel * scale, log_odds - scale * lead * (0.5 - share)


def _whitened(noise: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`directions` [D, C] times the inverse covariance of `noise` [N, D], and its variance on each.

    The fewer the rows, the more the covariance shrinks towards that of independent values.
    """
    rows, width = noise.shape
    covariance = noise.T @ noise / rows
    ridge = np.clip(width / rows, 0.1, 5) * np.trace(covariance) / width + 1e-6
    kernel = np.linalg.solve(covariance + ridge * np.eye(width), directions)
    return kernel, np.sum(kernel * (covariance @ kernel), 0)
