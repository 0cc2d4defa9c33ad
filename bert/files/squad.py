"""Questions in SQuAD's JSON layout, 1.1 or 2.0, or with an object for each.

Contexts stay as they are, so offsets hold.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from bert.errors import UserError
from bert.files import storage
from bert.files.formats import extension
from bert.files.frames import Objects, Source, objects_of
from bert.files.json_files import read_json, read_json_lines
from bert.files.lines import read_pieces

COLUMNS = ("id", "question", "context", "answers", "answer", "answer_text", "answer_start")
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


def read_squad(source: Source, encoding: str = "utf-8") -> Squad:
    path = str(source)
    if rows := objects_of(source, encoding):
        return from_rows(path, rows)
    if _has_an_object_a_line(path, encoding):
        return from_rows(path, read_json_lines(path, encoding))
    file = read_json(path, encoding)
    return _squad(path, _entries(file, path), file.get("version") if type(file) is dict else None)


def is_nested_squad(path: str, encoding: str) -> bool:
    """Whether the file starts as SQuAD's own do, and so is no table."""
    is_json = extension(path) == "json" and not storage.is_stream(path)
    start = "".join(itertools.islice(read_pieces(path, encoding, 1000), 20)) if is_json else ""
    return bool(re.search(r'"data"\s*:\s*\[.*"paragraphs"\s*:', start, re.DOTALL))


def from_rows(path: str, rows: Objects) -> Squad:
    return _squad(path, (each for n, row in rows for each in _entries(row, f"{path}, line {n}")))


def _has_an_object_a_line(path: str, encoding: str) -> bool:
    """Whatever its name, since Hugging Face's `to_json` writes lines too."""
    if storage.is_stream(path):
        return False
    lines = itertools.islice(filter(str.strip, read_pieces(path, encoding, 1 << 24)), 2)
    return bool(re.search(r"\}[ \t]*[\r\n]\s*\{", "".join(lines)))  # never so in one JSON value


def _squad(path: str, entries: Iterable[tuple[str, str, Any]], version: Any = None) -> Squad:
    questions: dict[str, Question] = {}
    is_labelled = False
    for place, context, entry in entries:
        question = _question(entry, context, place, made_up_id=f"question-{len(questions) + 1}")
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
    return Squad(path, rows, False, str(version).lstrip("v").startswith("2"))


def _entries(node: Any, place: str, mark: str = ", ") -> Iterator[tuple[str, str, Any]]:
    """Each question's place, context and object. Any of SQuAD's levels may be left out."""
    keys = node if isinstance(node, dict) and "question" not in node else {}
    level = next((name for name in ("data", "paragraphs", "qas") if name in keys), None)
    if level is None:
        entry = _flat(node if isinstance(node, dict) else {}, place)
        yield place, entry["context"], entry
        return
    for number, child in enumerate(_field(node, level, list, place)):
        inside = f"{place}{mark}{level}[{number}]"
        if level == "qas":
            yield inside, _field(node, "context", str, place), child
        else:
            yield from _entries(child, inside, ".")


def _flat(row: dict[str, Any], place: str) -> dict[str, Any]:
    """A table's row as one of SQuAD's questions. An empty cell says nothing."""
    row = {key.strip().casefold(): value for key, value in row.items()}
    context = _field(row, "context", str, place)
    row = {key: value for key, value in row.items() if value not in ("", None)}
    if isinstance(flag := row.get("is_impossible"), str):
        row["is_impossible"] = {"0": "false", "1": "true"}.get(flag, flag.casefold())
    given: Any = next(
        (row[key] for key in ("answers", "answer", "answer_text") if key in row), None
    )
    starts = row.get("answer_start")
    if isinstance(given, dict):  # Hugging Face has a list of texts, and one of their starts
        starts, given = given.get("answer_start"), given.get("text")
    answers = []
    for at, each in enumerate(_as_list(given)):
        if not isinstance(each, dict):
            start = _as_list(starts)[at:] or [max(context.find(str(each)), 0)]
            each = {"text": each, "answer_start": start[0]}
        answers.append(each)
    return row | {"context": context, "answers": None if given is None else answers}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _question(entry: Any, context: str, place: str, made_up_id: str) -> Question:
    name = _field(entry, "id", str, place, default=made_up_id)
    text = _field(entry, "question", str, place)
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
            f'{place}: "{name}" is missing. Give each question a "context", a "question" and its'
            ' "answers", in a row of its own or in SQuAD\'s {"data": [{"paragraphs": [{"context":'
            ' …, "qas": [{"question": …, "answers": [{"text": …, "answer_start": …}]}]}]}]}.'
        )
    # Converters write ids and answers such as 1990 as numbers, and offsets as text or as 12.0.
    if kind is str and type(value) in (int, float):
        return str(value)
    if kind is int and (digits := str(value).removesuffix(".0")).removeprefix("-").isdecimal():
        return int(digits[:20])
    if kind is bool and value in (0, 1, "false", "true"):
        return value in (1, "true")
    raise UserError(f'{place}: "{name}" must be {_KINDS[kind]}, not {value!r:.60}.')
