"""Sentences of words with their tags, from CoNLL columns or JSON Lines."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from bert.errors import UserError
from bert.files.json_files import is_json_lines, parse_objects
from bert.files.lines import read_lines

WORD_NAMES = ("tokens", "words", "token", "word")
TAG_NAMES = ("ner_tags", "tags", "labels", "tag", "label")


@dataclasses.dataclass(frozen=True)
class Sentence:
    lines: list[int]  # of each word
    words: list[str]
    tags: list[str] | None


def read_sentences(path: str, encoding: str = "utf-8", *, labelled: bool = False) -> list[Sentence]:
    """If `labelled`, every sentence must have tags."""
    lines = list(read_lines(path, encoding))
    is_json = is_json_lines(path, next(filter(str.strip, lines), ""))
    sentences = list((_from_json if is_json else _from_columns)(path, lines))
    if not any(sentence.words for sentence in sentences):
        raise UserError(f"{path} has no sentences.")
    for sentence in sentences:
        if labelled and sentence.words and sentence.tags is None:
            remedy = 'Add a list named "tags"' if is_json else "Put one after a tab or a space"
            raise UserError(f"{path}, line {sentence.lines[0]}: the words have no tags. {remedy}.")
    return sentences


def _from_columns(path: str, lines: list[str]) -> Iterator[Sentence]:
    """A word a line, in the first column, with its tag in the last. Blank lines end sentences."""
    rows = [(number, _cells(line)) for number, line in enumerate(lines, 1)]
    widths = Counter(len(cells) for _, cells in rows if cells)
    width = max(widths, key=widths.__getitem__, default=0)

    def is_preamble(row: tuple[int, list[str]]) -> bool:  # `#` may be a word too
        number, cells = row
        line = lines[number - 1]
        is_comment = line.startswith("# ") and (len(cells) != width or "=" in line)
        is_header = cells[0].lower() in WORD_NAMES and cells[-1].lower() in TAG_NAMES
        return is_comment or (number == 1 and is_header)

    runs = (run for filled, run in itertools.groupby(rows, lambda row: bool(row[1])) if filled)
    blocks = [block for run in runs if (block := list(itertools.dropwhile(is_preamble, run)))]
    if width > 2 and blocks and all(row[0][0].isdigit() for block in blocks for _, row in block):
        raise UserError(
            f"{path}, line {blocks[0][0][0]}: the first column numbers the words. Keep only the"
            " word and its tag, as with: cut -f2,3"
        )
    for block in blocks:
        for number, cells in block:
            if len(cells) != width:
                raise UserError(
                    f"{path}, line {number}: {len(cells)} columns, but most lines have {width}."
                    " Each line holds one word and its tag, with a blank line after a sentence."
                )
        tags = [cells[-1].strip() for _, cells in block] if width > 1 else None
        yield Sentence([number for number, _ in block], [cells[0] for _, cells in block], tags)


def _cells(line: str) -> list[str]:
    """Only tabs, or else plain spaces, separate columns: U+00A0 and U+3000 may be words."""
    if not line.strip() or line.startswith("-DOCSTART-"):
        return []
    line = line.strip(" \t")
    return [cell.strip(" ") for cell in re.split("\t+" if "\t" in line else " +", line)]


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
