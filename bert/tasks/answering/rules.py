"""Where the rules for choosing an answer come from: the flags, the model, or held-out questions."""

import dataclasses
import logging
from collections.abc import Sequence

import msgspec
import numpy as np

from bert.errors import counted
from bert.files.squad import Question, Squad
from bert.keywords import from_keywords
from bert.options import Options
from bert.tables.holding_out import Split, hold_out
from bert.tasks.answering.decoding import Prediction, Rules
from bert.tasks.answering.metrics import best_thresholds, question_scores
from bert.tasks.answering.options import AnswerOptions, SpanOptions, SquadOptions
from bert.tasks.answering.windows import SpanSettings

logger = logging.getLogger(__name__)

THRESHOLD = "null_score_diff_threshold"
_SHARE, _MOST_HELD = 0.1, 2000
_LEAST_QUESTIONS, _LEAST_CONTEXTS = 200, 20  # with fewer, a tenth says too little


def as_asked(
    settings: SpanSettings, options: AnswerOptions | SquadOptions, abstains: bool
) -> SpanSettings:
    """The model's settings, with the flags in their place. `abstains` is the default."""
    decoding = settings.decoding | options.given()
    decoding = {name: value for name, value in decoding.items() if name in SpanOptions.fields()}
    if options.version_2_with_negative is not None:
        abstains = options.version_2_with_negative
    if not abstains:
        decoding.pop(THRESHOLD, None)
    return msgspec.structs.replace(settings, abstains=abstains, decoding=decoding)


def rules_of(settings: SpanSettings, options: Options, n_best_size: int) -> Rules:
    """`settings` are `as_asked`."""
    if not settings.abstains and options.given().get(THRESHOLD):
        reason = "needs --version_2_with_negative, without which every question gets an answer."
        options.refuse(THRESHOLD, reason)
    own = from_keywords(SpanOptions, settings.decoding)
    threshold = own.null_score_diff_threshold if settings.abstains else None
    return Rules(n_best_size, own.max_answer_length, threshold)


def tuning_share(train: Squad) -> float:
    """Of the questions, to hold out. None are where they could not tell a threshold."""
    count, contexts = len(train.questions), {question.context for question in train.questions}
    is_enough = count >= _LEAST_QUESTIONS and len(contexts) >= _LEAST_CONTEXTS
    return min(_SHARE, _MOST_HELD / count) if train.is_version_2 and is_enough else 0.0


def hold_out_questions(train: Squad, share: float, seed: int) -> tuple[Squad, list[Question]]:
    """What is left to train on, and the questions of contexts that it lacks."""
    rows = train.questions
    kinds = ["answerable" if question.answers else "other" for question in rows]
    kept, held = hold_out(Split(train.path, rows, [q.context for q in rows], kinds), share, seed)
    logger.info(
        f"Holding out {counted(len(held), 'question')} of {train.path} to tune --{THRESHOLD}. "
        "Give that flag to train on all."
    )
    scorable = [question for question in held.rows if question.answers is not None]
    return dataclasses.replace(train, questions=kept.rows), scorable


def tuned_threshold(questions: Sequence[Question], predictions: Sequence[Prediction]) -> float:
    """The one with the best F1, unless its gain over 0 is within the standard error."""
    spans, odds = [each.best_span for each in predictions], [each.null_odds for each in predictions]

    def f1(threshold: float) -> np.ndarray:
        answers = ["" if own > threshold else span for span, own in zip(spans, odds, strict=True)]
        return question_scores(questions, answers)[:, 1]

    best = best_thresholds(questions, spans, odds)["best_f1_threshold"]
    gains = f1(best) - f1(0)
    threshold = best if gains.sum() > np.linalg.norm(gains) else 0.0
    logger.info(
        f"Storing --{THRESHOLD}={threshold:.4g}, which scores F1 {100 * f1(threshold).mean():.1f} "
        f"on {counted(len(questions), 'held-out question')} (at 0: {100 * f1(0).mean():.1f})."
    )
    return threshold
