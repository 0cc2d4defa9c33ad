"""Questions in SQuAD's JSON layout, 1.1 or 2.0. Contexts stay as they are, so offsets hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from bert.errors import UserError
from bert.files.json_files import read_json

_KINDS = {list: "a list", str: "text", int: "a whole number", bool: "true or false"}
_REQUIRED = object()


class Gold(NamedTuple):
    text: str
    start: int  # as the file has it, which may be wrong


class Question(NamedTuple):
    id: str
    text: str
    context: str
    answers: tuple[Gold, ...] | None  # empty if there is no answer; None if the file doesn't say


@dataclass(frozen=True)
class Squad:
    path: str
    questions: list[Question]
    is_labelled: bool
    is_version_2: bool  # some questions have no answer; without labels, by the file's "version"


def read_squad(path: str, encoding: str = "utf-8") -> Squad:
    file = read_json(path, encoding)
    questions: dict[str, Question] = {}
    is_labelled = False
    for place, context, entry in _entries(file, path):
        question = _question(entry, context, place)
        if question.id in questions:
            raise UserError(
                f'{place}: the id "{question.id}" is used twice. Give each question its own.'
            )
        questions[question.id] = question
        is_labelled |= bool(question.answers) or entry.get("is_impossible") in (True, "true")
    if not questions:
        raise UserError(f"{path} has no questions.")
    rows = list(questions.values())
    if is_labelled:
        return Squad(path, rows, True, any(question.answers == () for question in rows))
    rows = [question._replace(answers=None) for question in rows]  # each [] was a placeholder
    return Squad(path, rows, False, str(file.get("version")).lstrip("v").startswith("2"))


def _entries(file: Any, path: str) -> Iterator[tuple[str, str, Any]]:
    for a, article in enumerate(_field(file, "data", list, path)):
        for p, paragraph in enumerate(_field(article, "paragraphs", list, f"{path}, data[{a}]")):
            place = f"{path}, data[{a}].paragraphs[{p}]"
            context = _field(paragraph, "context", str, place)
            for q, entry in enumerate(_field(paragraph, "qas", list, place)):
                yield f"{place}.qas[{q}]", context, entry


def _question(entry: Any, context: str, place: str) -> Question:
    name, text = _field(entry, "id", str, place), _field(entry, "question", str, place)
    is_impossible = _field(entry, "is_impossible", bool, place, default=None)
    listed = _field(entry, "answers", list, place, default=None)
    if is_impossible or (is_impossible is None and listed == []):
        return Question(name, text, context, ())
    place += ".answers"
    answers = (
        Gold(_field(each, "text", str, place), _field(each, "answer_start", int, place, default=0))
        for each in listed or ()
    )
    return Question(name, text, context, tuple(a for a in answers if a.text.strip()) or None)


def _field(parent: Any, name: str, kind: type, place: str, default: Any = _REQUIRED) -> Any:
    value = parent.get(name) if isinstance(parent, dict) else None
    if type(value) is kind:
        return value
    if value is None:
        if default is not _REQUIRED:
            return default
        raise UserError(
            f'{place}: "{name}" is missing. Expected {{"data": [{{"paragraphs": [{{"context": …, '
            '"qas": [{"id": …, "question": …, "answers": [{"text": …, "answer_start": …}]}]}]}]}.'
        )
    # Converters write ids and answers such as 1990 as numbers, and offsets as text or as 12.0.
    if kind is str and type(value) in (int, float):
        return str(value)
    if kind is int and (digits := str(value).removesuffix(".0")).removeprefix("-").isdecimal():
        return int(digits[:20])
    if kind is bool and value in (0, 1, "false", "true"):
        return value in (1, "true")
    raise UserError(f'{place}: "{name}" must be {_KINDS[kind]}, not {value!r:.60}.')
