"""From a file's answers to token positions, by way of character offsets."""

import dataclasses
import logging
import re

import numpy as np

from bert.errors import UserError, quoted
from bert.files.squad import Gold, Question, Squad
from bert.tasks.answering.windows import Windows

logger = logging.getLogger(__name__)

_SHOWN_IDS = 5


def locate(question: Question) -> tuple[int, int]:
    """The [start, end) of the answer that lies nearest its answer_start. (0, 0) if none occurs."""
    best, least = (0, 0), float("inf")
    for answer in question.answers or ():
        stated = answer.start + len(answer.text) - len(answer.text.lstrip())
        for span in _occurrences(answer, question.context, max(stated, 0)):
            if (distance := abs(span[0] - stated)) < least:
                best, least = span, distance
        if least == 0:
            break
    return best


def _occurrences(answer: Gold, context: str, near: int) -> list[tuple[int, int]]:
    text = answer.text.strip()
    if context.startswith(text, near):
        return [(near, near + len(text))]
    pattern = r"\s+".join(map(re.escape, text.split()))  # a line break may have become a space
    return [match.span(1) for match in re.finditer(f"(?=({pattern}))", context)]


def check_answers(squad: Squad) -> None:
    """Stops if most answers are not in their contexts: training and scores would mean nothing."""
    answerable = [question for question in squad.questions if question.answers]
    absent = [question for question in answerable if locate(question) == (0, 0)]
    if 2 * len(absent) > len(answerable):
        name, _, _, answers = absent[0]
        assert answers
        raise UserError(
            f"{squad.path}: {len(absent):,} of {len(answerable):,} answers are not in their "
            f"context, such as {quoted(answers[0].text)} for question {quoted(name)}. The model "
            "can only point at a part of the context, so copy each answer from there exactly."
        )


def label_windows(windows: Windows, squad: Squad, abstains: bool, verbose: bool = False) -> Windows:
    """The windows to train on. One that lacks the whole answer is labelled with its [CLS]."""
    questions = squad.questions
    characters = np.array([locate(question) for question in questions])
    first, last = _covering_tokens(windows, characters)
    is_found, has_tokens = characters[:, 1] > 0, first <= last

    in_window = np.stack([first, last], axis=1)[windows.question] - windows.starts[:, None]
    holds = (in_window[:, 0] >= 0) & (in_window[:, 1] < windows.lengths)
    holds &= (is_found & has_tokens)[windows.question]
    labels = np.where(holds[:, None], in_window + windows.context_position[:, None], 0)
    is_held = np.bincount(windows.question[holds], minlength=len(questions)) > 0

    is_answerable = np.array([bool(question.answers) for question in questions])
    is_impossible = np.array([question.answers == () for question in questions])
    left_out = {
        "no answer is given": ~is_answerable & ~is_impossible,
        "there is no answer, and --version_2_with_negative is off": is_impossible & (not abstains),
        "the answer is not in the context": is_answerable & ~is_found,
        "the tokenizer drops all of the answer": is_found & ~has_tokens,
        "no window holds the whole answer (lower --doc_stride or raise --max_seq_length)": (
            is_found & has_tokens & ~is_held
        ),
    }
    for reason, chosen in left_out.items():
        _report(squad, chosen, f"left out, as {reason}", verbose)
    moved = [
        found and not any(0 <= start - a.start <= len(a.text) - len(a.text.lstrip()) for a in given)
        for found, start, given in zip(
            is_found, characters[:, 0].tolist(), (q.answers or () for q in questions), strict=True
        )
    ]
    _report(squad, np.array(moved), "given the occurrence nearest to a wrong answer_start", verbose)

    is_usable = is_held | (is_impossible & abstains)
    if not is_usable.any():
        raise UserError(f"{squad.path} has no question with an answer to train on.")
    if 2 * is_held.sum() < is_found.sum():
        raise UserError(
            f"{squad.path}: only {is_held.sum():,} of {is_found.sum():,} answers fit in a window. "
            "Raise --max_seq_length or lower --doc_stride."
        )
    return dataclasses.replace(windows, labels=labels).take(is_usable[windows.question])


def _covering_tokens(windows: Windows, characters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each span's first and last token. With contexts laid end to end, one search finds all."""
    offsets, context = windows.offsets, windows.context_of
    width = int(max(offsets.values.max(initial=0), characters.max())) + 1
    starts, ends = offsets.values.T + offsets.row_of_value * width
    first = np.searchsorted(ends, characters[:, 0] + context * width, side="right")
    last = np.searchsorted(starts, characters[:, 1] + context * width) - 1
    return first - offsets.bounds[context], last - offsets.bounds[context]


def _report(squad: Squad, chosen: np.ndarray, what: str, verbose: bool) -> None:
    if ids := [squad.questions[index].id for index in np.flatnonzero(chosen)]:
        shown = ids if verbose else ids[:_SHOWN_IDS]
        rest = ", … (--verbose_logging lists all)" if len(shown) < len(ids) else ""
        logger.warning(
            f"{squad.path}: {len(ids):,} of {len(chosen):,} questions are {what}: "
            f"{', '.join(shown)}{rest}."
        )
