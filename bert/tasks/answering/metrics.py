"""Exact match and F1 in percent, by the rules of SQuAD's 1.1 and 2.0 scripts.

Those split words at spaces, which makes F1 all or nothing in Chinese. So where a context is written
without spaces, each character of such a script is a word, and all punctuation is ignored.
"""

import collections
import functools
import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

from bert.files.squad import Question
from bert.tasks.intervals import ratio_interval
from bert.text.characters import HAN, UNSPACED

METRICS = "exact_match", "f1"
_UNSPACED = re.compile(f"[{HAN}{UNSPACED}]")
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def measure(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    """If some questions have no answer, the two kinds are also scored apart."""
    scores = question_scores(questions, answers)
    has_answer = np.array([bool(question.answers) for question in questions])
    groups = {"": scores}
    if not has_answer.all():
        groups |= {"has_answer_": scores[has_answer], "no_answer_": scores[~has_answer]}
    metrics: dict[str, float] = {}
    for prefix, group in groups.items():
        if len(group):
            metrics[f"{prefix}questions"] = len(group)
            metrics |= {prefix + n: 100 * float(group[:, i].mean()) for i, n in enumerate(METRICS)}
    return metrics


def intervals(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    """The questions on one context are not independent, so they count as one draw."""
    numbers, metrics = dict[str, int](), dict[str, float]()
    context = [numbers.setdefault(question.context, len(numbers)) for question in questions]
    for name, column in zip(METRICS, question_scores(questions, answers).T, strict=True):
        interval = ratio_interval(np.bincount(context, column), np.bincount(context))
        metrics |= interval.scaled(0, 100).named(name)
    return metrics


def best_thresholds(
    questions: Sequence[Question], best_spans: Sequence[str], null_odds: Sequence[float]
) -> dict[str, float]:
    """Each metric at its best null threshold. That lies between two odds, so it may be rounded."""
    silent = question_scores(questions, [""] * len(questions))
    odds, group = np.unique(null_odds, return_inverse=True)
    gains = np.zeros((len(odds) + 1, len(METRICS)))
    np.add.at(gains, group + 1, question_scores(questions, best_spans) - silent)
    totals = silent.sum(0) + gains.cumsum(0)  # row n answers the questions of the n lowest odds
    thresholds = np.r_[odds[0] - 1, odds + np.minimum(np.diff(odds, append=np.inf) / 2, 1)]
    metrics = {}
    for name, column in zip(METRICS, totals.T, strict=True):
        metrics[f"best_{name}"] = 100 * float(column.max()) / len(questions)
        metrics[f"best_{name}_threshold"] = float(thresholds[column.argmax()])
    return metrics


def question_scores(questions: Sequence[Question], answers: Sequence[str]) -> np.ndarray:
    """[questions, 2]: each metric against the gold answer that suits it best."""
    is_version_2 = not all(question.answers for question in questions)
    is_unspaced = functools.cache(_is_unspaced)
    scores = []
    for question, answer in zip(questions, answers, strict=True):
        unspaced = is_unspaced(question.context)
        words = _words(answer, unspaced)
        golds = [_words(gold.text, unspaced) for gold in question.answers or ()]
        if is_version_2 and not (golds := list(filter(None, golds))):
            scores.append((not words, float(not words)))
        else:
            scores.append((words in golds, max(_f1(words, gold) for gold in golds)))
    return np.array(scores)


def _is_unspaced(context: str) -> bool:
    """False for English that quotes a Chinese name, so that it keeps its official scores."""
    return len(_UNSPACED.findall(context)) > context.count(" ")


def _words(text: str, unspaced: bool) -> list[str]:
    text = text.lower().translate(_WITHOUT_PUNCTUATION)
    if not unspaced:
        return _ARTICLE.sub(" ", text).split()
    text = "".join(letter for letter in text if unicodedata.category(letter)[0] != "P")
    return _UNSPACED.sub(r" \g<0> ", text).split()


def _f1(words: list[str], gold: list[str]) -> float:
    shared = (collections.Counter(words) & collections.Counter(gold)).total()
    return 2 * shared / (len(words) + len(gold)) if shared else 0.0
