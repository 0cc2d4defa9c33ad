"""What a classifier has to beat: one constant answer, and a linear model on TF-IDF vectors.

scikit-learn's vectorizer and solvers take many times as long on thousands of rows, and every
training command would pay for it. Sizes: N rows, F features, C labels.
"""

import collections
import itertools
import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from bert.ahead import chunked
from bert.checkpoints.head import Head
from bert.ragged import Ragged
from bert.tables.holding_out import classes_of, folded
from bert.tables.rows import Rows

_HASH_BITS = 18
_GRAMS = (1,), (2,), (3, 4)  # scaled apart, or long runs would drown the short words of Chinese
_PENALTY = {"regression": 1.0, "single_label": 0.1, "multi_label": 0.1}  # scikit-learn's 1 / C
_STEPS = {"regression": 30, "single_label": 30, "multi_label": 80}  # each label settles apart
_REMEMBERED = 5
# These bound the time and the memory.
_LONGEST_TEXT, _MOST_CHARACTERS, _MOST_LABELS = 2_000, 3_000_000, 300
_MOST_WORK, _MOST_WEIGHTS = 200_000_000, 1_000_000  # characters times C; F times C


class Answers(NamedTuple):
    labels: list[Any]  # as in `Rows`
    limits: str = ""  # what was left out to save time


def constant(head: Head, train: Rows) -> Any:
    """The commonest label or set of labels, or the mean score."""
    labels = train.labels or []
    if head.problem_type == "regression":
        return float(np.mean(labels))
    if head.problem_type == "multi_label":
        labels = [tuple(sorted(names)) for names in labels]
    return collections.Counter(labels).most_common(1)[0][0]


def tfidf(head: Head, train: Rows, rows: Rows, balanced: bool = False) -> Answers:
    """Logistic or ridge regression. `balanced` gives each class the same weight in all."""
    problem = str(head.problem_type)
    sample, names, limits = _affordable(problem, train)
    counts = _counts(sample)
    holders = [np.bincount(own.indices, minlength=own.shape[1]) for own in counts]
    rarity = [np.log((1 + len(sample)) / (1 + own), dtype=np.float32) + 1 for own in holders]
    known = _vectors(counts, rarity)
    uses = np.bincount(known.indices)
    columns = np.flatnonzero(uses)
    columns = columns[np.argsort(-uses[columns], kind="stable")[: _MOST_WEIGHTS // len(names)]]

    if problem == "regression":
        scores = np.array(sample.labels)[:, None]
        mean, unit = scores.mean(), scores.std() or 1.0
        targets = ((scores - mean) / unit).astype(np.float32)
    else:
        index = {name: number for number, name in enumerate(names)}
        targets = np.zeros((len(sample), len(names)), np.float32)
        for row, label in enumerate(sample.labels or ()):
            targets[row, [index[name] for name in classes_of(label) if name in index]] = 1
    weights = fit_linear(problem, known[:, columns], targets, balanced)

    labels: list[Any] = []
    for part in chunked(range(len(rows)), _sizes(rows).tolist().__getitem__, _MOST_CHARACTERS):
        logits = _vectors(_counts(rows.take(part)), rarity)[:, columns] @ weights
        if problem == "regression":
            labels += (mean + unit * logits[:, 0]).tolist()
        elif problem == "single_label":
            labels += [names[best] for best in logits.argmax(axis=1)]
        else:
            labels += [tuple(itertools.compress(names, own)) for own in (logits > 0).tolist()]
    return Answers(labels, limits)


def _affordable(problem: str, train: Rows) -> tuple[Rows, list[str], str]:
    """Random rows and the commonest labels, as many as take seconds, and words that say so."""
    labels = train.labels or []
    counts = collections.Counter(name for label in labels for name in classes_of(label))
    names = [name for name, _ in counts.most_common(_MOST_LABELS)] or [""]
    order = np.random.default_rng(0).permutation(len(train))
    if problem == "single_label":
        order = order[np.isin(labels, names)[order]]
    sizes = _sizes(train)
    order = order[np.cumsum(sizes[order]) <= min(_MOST_CHARACTERS, _MOST_WORK // len(names))]
    limits = {
        f"{len(order):,} of the {len(train):,} training rows": len(order) < len(train),
        f"the {len(names)} commonest of {len(counts):,} labels": len(names) < len(counts),
        f"the first {_LONGEST_TEXT:,} characters of a text": any(
            len(text) > _LONGEST_TEXT for text in (*train.first, *(train.second or ()))
        ),
    }
    return train.take(order.tolist()), names, " and ".join(filter(limits.get, limits))


def _sizes(rows: Rows) -> np.ndarray:
    """In characters, with a few for the row itself."""
    lengths = [list(map(len, texts)) for texts in (rows.first, rows.second) if texts]
    return np.minimum(lengths, _LONGEST_TEXT).sum(axis=0) + 10


def _counts(rows: Rows) -> list[sparse.csr_array]:
    """Hashed words and their pairs, and runs of characters; then the same for the second texts."""
    tables = []
    for column in filter(None, (rows.first, rows.second)):
        texts = [f" {folded(text[:_LONGEST_TEXT])} " for text in column]
        words = [[zlib.crc32(word.encode()) for word in re.findall(r"\w+", t)] for t in texts]
        codes = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32)
        tables.append(_grams(Ragged.from_rows(words, np.uint32), (1, 2)))
        characters = Ragged.from_lengths(codes, list(map(len, texts)))
        tables += (_grams(characters, sizes) for sizes in _GRAMS)
    return tables


def _grams(items: Ragged, sizes: Sequence[int]) -> sparse.csr_array:
    row_of, keys = items.row_of_value, []
    hashes = np.zeros(len(row_of) + 1, np.uint64)
    for size in range(1, max(sizes) + 1):
        hashes = (hashes[:-1] + items.values[size - 1 :]) * np.uint64(0x9E3779B97F4A7C15)
        if size in sizes:
            first = row_of[: len(hashes)]
            columns = (hashes >> np.uint64(64 - _HASH_BITS)).astype(int)
            keys.append((first << _HASH_BITS | columns)[first == row_of[size - 1 :]])
    cells, counts = np.unique(np.concatenate(keys), return_counts=True)
    places = np.divmod(cells, 1 << _HASH_BITS)
    return sparse.csr_array((counts.astype(np.float32), places), (len(items), 1 << _HASH_BITS))


def _vectors(counts: list[sparse.csr_array], rarity: list[np.ndarray]) -> sparse.csr_array:
    """Each table's rows at length 1, how alike the texts of a pair are, and 1 for the bias."""
    tables = [own.copy() for own in counts]
    for table, own in zip(tables, rarity, strict=True):
        table.data = (1 + np.log(table.data)) * own[table.indices]
        table.data /= np.repeat(np.sqrt(table.power(2).sum(axis=1)), np.diff(table.indptr))
    pairs = zip(tables, tables[1 + len(_GRAMS) :], strict=False)
    alike = [(one * other).sum(axis=1) for one, other in pairs]
    dense = np.stack([*alike, np.ones(tables[0].shape[0], np.float32)], axis=1)
    return sparse.hstack([sparse.csr_array(dense), *tables], format="csr")


def fit_linear(problem: str, features: Any, targets: np.ndarray, balanced: bool) -> np.ndarray:
    """Weights [F, C] for features [N, F] and targets [N, C], with an L2 penalty."""
    weights, penalty = np.ones((1, 1), np.float32), _PENALTY[problem]
    if balanced and problem == "single_label":
        weights = targets @ (1 / np.maximum(targets.sum(axis=0), 1))[:, None]
        weights /= weights.mean()
    elif balanced:
        weights = np.where(targets, targets.mean(axis=0), 1 - targets.mean(axis=0)) ** -1 / 2
    by_feature = sparse.csr_array(features.T)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits = features @ point
        if problem == "regression":
            expected, losses = logits, np.square(logits - targets) / 2
        elif problem == "single_label":
            logs = special.log_softmax(logits, axis=1)
            expected, losses = np.exp(logs), -targets * logs
        else:
            expected, losses = special.expit(logits), np.logaddexp(0, logits) - targets * logits
        loss = np.sum(weights * losses, dtype=float) + penalty / 2 * np.vdot(point, point)
        return loss, by_feature @ (weights * (expected - targets)) + penalty * point

    start = np.zeros((features.shape[1], targets.shape[1]), np.float32)
    return _minimum(objective, start, _STEPS[problem])


def _minimum(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], point: np.ndarray, steps: int
) -> np.ndarray:
    """L-BFGS in float32. On a million weights, SciPy's own work outweighs the objective's."""
    loss, gradient = objective(point)
    history: collections.deque[tuple[Any, Any, Any]] = collections.deque(maxlen=_REMEMBERED)
    scale = 1 / max(float(np.linalg.norm(gradient)), 1)
    for _ in range(steps):
        step, amounts = -gradient, []
        for moved, changed, curvature in reversed(history):
            amounts.append(np.vdot(moved, step) / curvature)
            step -= amounts[-1] * changed
        step *= scale
        for moved, changed, curvature in history:
            step += (amounts.pop() - np.vdot(changed, step) / curvature) * moved
        for _ in range(10):
            new_loss, new_gradient = objective(point + step)
            if new_loss < loss:
                break
            step /= 4
        changed = new_gradient - gradient
        if new_loss >= loss or (curvature := np.vdot(step, changed)) <= 0:
            break  # as near as float32 gets
        history.append((step, changed, curvature))
        scale = curvature / np.vdot(changed, changed)
        point, loss, gradient = point + step, new_loss, new_gradient
    return point
