"""Sentences of words with their tags, from CoNLL columns or JSON Lines."""

from collections.abc import Iterator
from typing import Any

from bert.errors import UserError
from bert.files.json_files import is_json_lines, parse_objects
from bert.files.lines import read_lines
from bert.tables.word_columns import TAG_NAMES, WORD_NAMES, Sentence, from_columns


def read_sentences(path: str, encoding: str = "utf-8", *, labelled: bool = False) -> list[Sentence]:
    """If `labelled`, every sentence must have tags."""
    lines = list(read_lines(path, encoding))
    is_json = is_json_lines(path, next(filter(str.strip, lines), ""))
    sentences = list((_from_json if is_json else from_columns)(path, lines))
    if not any(sentence.words for sentence in sentences):
        raise UserError(f"{path} has no sentences.")
    for sentence in sentences:
        if labelled and sentence.words and sentence.tags is None:
            remedy = "Put each in the last column, or in CoNLL-U's fourth"
            remedy = 'Add a list named "tags"' if is_json else remedy
            raise UserError(f"{path}, line {sentence.lines[0]}: the words have no tags. {remedy}.")
    return sentences


def _from_json(path: str, lines: list[str]) -> Iterator[Sentence]:
    for number, record in parse_objects(lines, path):
        place = f"{path}, line {number}"
        words, tags = _strings(place, record, WORD_NAMES), _strings(place, record, TAG_NAMES)
        if words is None:
            raise UserError(f'{place}: there is no list named "tokens" or "words".')
        if tags is not None:
            tags = [tag.strip() for tag in tags]
            if len(tags) != len(words) or not all(tags):
                raise UserError(f"{place}: {len(words)} words, but {sum(map(bool, tags))} tags.")
        yield Sentence([number] * len(words), words, tags)


def _strings(place: str, record: dict[str, Any], names: tuple[str, ...]) -> list[str] | None:
    lists = {key.lower(): value for key, value in record.items() if isinstance(value, list)}
    name = next((name for name in names if name in lists), None)
    if name is None:
        return None
    if not all(isinstance(item, str) for item in lists[name]):
        raise UserError(
            f'{place}: "{name}" must be a list of strings. Write tags by name (B-PER), not by id.'
        )
    return lists[name]
