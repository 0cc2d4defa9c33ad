"""CoNLL's layout, a word a line, as corpora ship it and as spreadsheets save it again."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from bert.errors import UserError
from bert.files.separated import MAX_TITLE_ROWS, Record, split_rows

WORD_NAMES = ("tokens", "words", "token", "word")
TAG_NAMES = ("ner_tags", "tags", "labels", "tag", "label")
SENTENCE_NAMES = ("sentence_id", "sentence #", "sent_id", "sentence")
_ENTITY_TAG = re.compile(r"O|[BIESLU]-.+")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


@dataclasses.dataclass(frozen=True)
class Sentence:
    lines: list[int]  # of each word
    words: list[str]
    tags: list[str] | None


class _Header(NamedTuple):
    line: int
    separator: str  # empty for tabs or spaces
    names: list[str]

    def find(self, known: tuple[str, ...]) -> int | None:
        return next((self.names.index(name) for name in known if name in self.names), None)


def from_columns(path: str, lines: list[str]) -> Iterator[Sentence]:
    """A word a line. Without a header it is in the first column, and its tag is in the last."""
    header = _find_header(lines)
    if header and header.separator:
        below = lines[header.line :]
        rows = list(split_rows(path, below, header.separator, "quoted", start=header.line + 1))
    else:
        numbered = itertools.islice(enumerate(lines, 1), header.line if header else 0, None)
        rows = _unquoted([(number, _cells(line)) for number, line in numbered])
    widths = Counter(len(cells) for _, cells in rows if any(cells))
    width = len(header.names) if header else max(widths, key=widths.__getitem__, default=0)

    def is_comment(row: Record) -> bool:  # `#` may be a word too
        line = lines[row[0] - 1]
        return line.startswith("# ") and (len(row[1]) != width or "=" in line)

    runs = (run for filled, run in itertools.groupby(rows, lambda row: any(row[1])) if filled)
    blocks = [block for run in runs if (block := list(itertools.dropwhile(is_comment, run)))]
    rows = [row for block in blocks for row in block]
    for number, cells in rows:
        if len(cells) != width:
            others = "the header has" if header else "most lines have"
            raise UserError(
                f"{path}, line {number}: {len(cells)} columns, but {others} {width}. Each line"
                " holds one word and its tag, with a blank line after a sentence."
            )
    if header:
        word, tag = header.find(WORD_NAMES) or 0, header.find(TAG_NAMES)
        if (sentence := header.find(SENTENCE_NAMES)) is not None:
            blocks = [part for block in blocks for part in _by_sentence(block, sentence)]
    else:
        word, tag = _usual_columns(path, rows, width)
    for block in blocks:
        numbers, words = [number for number, _ in block], [cells[word] for _, cells in block]
        tags = None if tag is None else [cells[tag].strip() for _, cells in block]
        if tags and "" in tags:
            raise UserError(f"{path}, line {numbers[tags.index('')]}: the tag is empty.")
        yield Sentence(numbers, words, tags)


def _find_header(lines: list[str]) -> _Header | None:
    """A line near the top that names the words, and their tags or their sentences."""
    for number, line in reversed(list(enumerate(lines[: MAX_TITLE_ROWS + 1], 1))):
        separator = next((mark for mark in ",;" if mark in line), "")
        cells = line.split(separator) if separator else _cells(line)
        header = _Header(number, separator, [cell.strip(' "').lower() for cell in cells])
        has_names = None not in (header.find(WORD_NAMES), header.find(TAG_NAMES + SENTENCE_NAMES))
        if has_names and not line.startswith("# "):
            return header
    return None


def _usual_columns(path: str, rows: list[Record], width: int) -> tuple[int, int | None]:
    """Those of the word and the tag. A few corpora, such as MIT's, put the tag first."""
    firsts = {cells[0] for _, cells in rows}
    if width > 2 and firsts and all(map(str.isdigit, firsts)):
        raise UserError(
            f"{path}, line {rows[0][0]}: the first column numbers the words. Add a header that"
            " names each column, with `word` and `tag` among them."
        )
    if width == 2 and len(firsts) > 1 and all(map(_ENTITY_TAG.fullmatch, firsts)):
        return 1, 0
    return 0, -1 if width > 1 else None


def _by_sentence(block: list[Record], column: int) -> list[list[Record]]:
    """A sentence's id stands on each of its lines, or on the first alone."""
    parts: list[list[Record]] = []
    for row in block:
        if not parts or row[1][column] not in ("", parts[-1][0][1][column]):
            parts.append([])
        parts[-1].append(row)
    return parts


def _cells(line: str) -> list[str]:
    """Only tabs, or else plain spaces, separate columns: U+00A0 and U+3000 may be words."""
    if not line.strip() or line.startswith("-DOCSTART-"):
        return []
    line = line.strip(" \t")
    return [cell.strip(" ") for cell in re.split("\t+" if "\t" in line else " +", line)]


def _unquoted(rows: list[Record]) -> list[Record]:
    """Quotes are words, except as a spreadsheet writes them: on all words, or where needed."""
    cells = [cell for _, row in rows for cell in row if cell.startswith('"')]
    is_usual = len(cells) >= sum(bool(row) for _, row in rows)
    is_needed = any(re.search('[",;]', cell[1:-1]) for cell in cells)
    if not (is_usual or is_needed) or not all(map(_QUOTED.fullmatch, cells)):
        return rows
    plain = {cell: cell[1:-1].replace('""', '"') for cell in cells}
    return [(number, [plain.get(cell, cell) for cell in row]) for number, row in rows]
