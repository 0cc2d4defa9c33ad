"""Tagged sentences, from JSON Lines or from CoNLL's columns, which have a word on each line."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from bert.errors import UserError, quoted
from bert.files.json_files import is_json_lines, parse_objects
from bert.files.lines import read_lines
from bert.tables.header import Header, NumberedCells, find_header
from bert.tables.separated import QUOTED_CELL, split_rows

WORD_NAMES = ("tokens", "words", "token", "word", "text")
TAG_NAMES = ("ner_tags", "ner_tag", "ner", "tags", "labels", "tag", "label", "entity")
_ID_NAMES = ("id", "#", "idx", "index", "no", "nr", "num", "number")
_ID_PARTS = itertools.product(("sentence", "sent"), ("_", " ", "", "-", "."), _ID_NAMES)
SENTENCE_NAMES = (*map("".join, _ID_PARTS), "sentence", "sent")
_ENTITY_TAG = re.compile(r"O|[BIESLUM][-_].+|.+[-_][BIESLUM]", re.IGNORECASE)
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")  # in CoNLL-U, 2-3 is a range and 8.1 an empty node
_CONLLU_WIDTH, _FORM, _UPOS = 10, 1, 3
_NAMES = (*WORD_NAMES, *TAG_NAMES, *SENTENCE_NAMES, "pos", "upos", "chunk", "bio", "iob", "class")
_QUOTED = re.compile(QUOTED_CELL)
_SAMPLE_LINES = 100


@dataclasses.dataclass(frozen=True)
class Sentence:
    lines: list[int]  # of each word
    words: list[str]
    tags: list[str] | None
    is_guessed: bool = False  # no header names the tags; they are just the last column


def read_sentences(path: str, encoding: str = "utf-8", *, labelled: bool = False) -> list[Sentence]:
    """If `labelled`, every sentence must have tags."""
    lines = list(read_lines(path, encoding))
    is_json = is_json_lines(path, next(filter(str.strip, lines), ""))
    sentences = list((_from_json if is_json else _from_columns)(path, lines))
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


def _from_columns(path: str, lines: list[str]) -> Iterator[Sentence]:
    """A word a line. Without a header it is in the first column, and its tag is in the last."""
    header = _header(path, lines)
    blocks, width = _blocks(path, lines, header)
    rows = [row for block in blocks for row in block]
    word, tag = _named_columns(header) if header else _usual_columns(rows, width)
    if width > 2 and not (header and _column(header, WORD_NAMES) == word) and _numbers(rows, word):
        raise UserError(
            f"{path}, line {rows[0][0]}: column {word + 1} numbers the words. Add a header that"
            " names each column, with `word` and `tag` among them."
        )
    is_conllu = width >= _CONLLU_WIDTH and word == _FORM and _numbers(rows, 0)
    sentence = _column(header, SENTENCE_NAMES) if header else None
    if sentence is not None:
        ids = [part[0][1][sentence] for part in _by_sentence(rows, sentence)]
        runs = [rows] if len(set(ids)) == len(ids) > 1 else blocks  # unique ids need no blank rows
        blocks = [part for run in runs for part in _by_sentence(run, sentence)]
    elif is_conllu:
        blocks = [[row for row in block if not re.search("[-.]", row[1][0])] for block in blocks]
    elif header and width > 2 and len(blocks) == 1:
        raise UserError(
            f"{path}, line {header.line}: nothing shows where a sentence ends. Put a blank line"
            " after each, or call the column of their ids `sentence_id`."
        )
    if tag is not None:
        _check_tags(path, rows, word, tag)
    if rows and (word == sentence or not any(cells[word] for _, cells in rows)):
        raise UserError(f"{path}: no column holds the words. Put them in one named `word`.")
    for block in filter(None, blocks):
        numbers, words = [number for number, _ in block], [cells[word] for _, cells in block]
        tags = [] if tag is None else [cells[tag].strip() for _, cells in block]
        is_tagged = tags and not (is_conllu and tag == _UPOS and "_" in tags)
        yield Sentence(numbers, words, tags if is_tagged else None, tag == -1)


def _header(path: str, lines: list[str]) -> Header | None:
    """A header needs two names, since `word` may be a word. Separator "" is tabs or spaces."""
    top = ["" if line.startswith("# ") else line for line in lines[:_SAMPLE_LINES]]
    if _is_conllu(next(filter(None, map(_cells, top)), [])):
        return None  # a form and its lemma, such as "words" and "word", would pass for a header
    readings = {"": [(n, [c.strip('"') for c in _cells(line)]) for n, line in enumerate(top, 1)]}
    readings |= {mark: list(split_rows(path, top, mark, "quoted", strict=False)) for mark in ",;"}
    header = find_header(path, readings, _NAMES, least=2)
    return header if header.name_count > 1 else None


def _column(header: Header, known: tuple[str, ...]) -> int | None:
    names = [cell.casefold() for cell in header.cells]
    return next((names.index(name) for name in known if name in names), None)


def _blocks(
    path: str, lines: list[str], header: Header | None
) -> tuple[list[list[NumberedCells]], int]:
    """The runs of lines without their comments, and the count of columns that they all have."""
    start = header.line if header else 0
    if header and header.separator:
        rows = list(split_rows(path, lines[start:], header.separator, "quoted", start=start + 1))
    else:
        rows = _unquoted([(n, _cells(line)) for n, line in enumerate(lines[start:], start + 1)])
    plain = [(n, cells) for n, cells in rows if lines[n - 1][:2] != "# " and "".join(cells).strip()]
    widths = Counter(len(cells) for _, cells in plain or rows if any(cells))
    width = len(header.cells) if header else max(widths, key=widths.__getitem__, default=0)
    has_tabs = bool(plain) and "\t" in lines[plain[0][0] - 1]

    def is_filled(row: NumberedCells) -> bool:  # where there are no tags, U+3000 alone is a word
        return any(row[1]) if width == 1 else any(map(str.strip, row[1]))

    def is_comment(row: NumberedCells) -> bool:  # `#` may be a word too
        line = lines[row[0] - 1]
        is_unlike = len(row[1]) != width or (has_tabs and "\t" not in line)
        return line.startswith("# ") and (is_unlike or "=" in line)

    runs = (run for filled, run in itertools.groupby(rows, is_filled) if filled)
    blocks = [block for run in runs if (block := list(itertools.dropwhile(is_comment, run)))]
    for number, cells in itertools.chain(*blocks):
        if len(cells) != width:
            others = "the header has" if header else "most lines have"
            raise UserError(
                f"{path}, line {number}: {len(cells)} columns, but {others} {width}. Each line"
                " holds one word and its tag, with a blank line after a sentence."
            )
    return blocks, width


def _check_tags(path: str, rows: list[NumberedCells], word: int, tag: int) -> None:
    """Refuses an empty tag, a header that would be read as a word, and a sentence on one line."""
    for number, cells in rows:
        name, count = cells[tag].strip(), len(cells[tag].split())
        if not name:
            problem = "the tag is empty."
        elif name.lower() in TAG_NAMES and cells[word].lower() in WORD_NAMES:
            problem = "this is a header. Keep only one, at the top."
        elif count > 1 and (count == len(cells[word].split()) or name.startswith("O ")):
            problem = f"{quoted(name)} is several tags. Put each word and its tag on its own line."
        else:
            continue
        raise UserError(f"{path}, line {number}: {problem}")
    others = {cells[tag].strip() for _, cells in rows[1:]}
    has_entities = len(others) > 1 and all(map(_ENTITY_TAG.fullmatch, others))
    if has_entities and not _ENTITY_TAG.fullmatch(first := rows[0][1][tag].strip()):
        raise UserError(
            f"{path}, line {rows[0][0]}: {quoted(first)} is unlike the other tags. Correct it, or"
            " if this is a header, name its columns `word` and `tag`."
        )


def _named_columns(header: Header) -> tuple[int, int | None]:
    """The word's and the tag's. Without a usual name, the word is first and the tag last."""
    word, tag = _column(header, WORD_NAMES), _column(header, TAG_NAMES)
    sentence, last = _column(header, SENTENCE_NAMES), len(header.cells) - 1
    if word is None:
        word = min({*range(last + 1)} - {sentence, tag}, default=0)
    return word, last if tag is None and last not in (word, sentence) else tag


def _usual_columns(rows: list[NumberedCells], width: int) -> tuple[int, int | None]:
    """The word's and the tag's. A few corpora, such as MIT's, put the tag first."""
    if rows and all(_is_conllu(cells) for _, cells in rows):
        return _FORM, _UPOS
    firsts = {cells[0] for _, cells in rows}
    if width == 2 and len(firsts) > 1 and all(map(_ENTITY_TAG.fullmatch, firsts)):
        return 1, 0
    return 0, -1 if width > 1 else None


def _is_conllu(cells: list[str]) -> bool:
    """Ten columns, the first a number. With an O in the last, that may be the tag, and not UPOS."""
    is_numbered = len(cells) == _CONLLU_WIDTH and _WORD_NUMBER.fullmatch(cells[0])
    return bool(is_numbered) and cells[-1] != "O"


def _numbers(rows: list[NumberedCells], column: int) -> bool:
    """Whether the column holds only numbers, below a first row that may be an unknown header."""
    below = rows[1:] if len(rows) > 2 else rows
    return bool(below) and all(_WORD_NUMBER.fullmatch(cells[column]) for _, cells in below)


def _by_sentence(block: list[NumberedCells], column: int) -> list[list[NumberedCells]]:
    """A sentence's id stands on each of its lines, or on the first alone."""
    parts: list[list[NumberedCells]] = []
    for row in block:
        if not parts or row[1][column] not in ("", parts[-1][0][1][column]):
            parts.append([])
        parts[-1].append(row)
    return parts


def _cells(line: str) -> list[str]:
    """Only tabs, or else plain spaces, separate columns: U+00A0 and U+3000 may be words."""
    if not line.strip(" \t\r\f") or line.startswith("-DOCSTART-"):
        return []
    line = line.strip(" \t")
    return [cell.strip(" ") for cell in re.split("\t+" if "\t" in line else " +", line)]


def _unquoted(rows: list[NumberedCells]) -> list[NumberedCells]:
    """Removes a spreadsheet's quotes, which enclose every word or those such as `","`."""
    cells = [cell for _, row in rows for cell in row if cell.startswith('"')]
    is_usual = len(cells) >= sum(bool(row) for _, row in rows)
    is_needed = any(re.search('[",;]', cell[1:-1]) for cell in cells)
    if not (is_usual or is_needed) or not all(map(_QUOTED.fullmatch, cells)):
        return rows
    plain = {cell: cell[1:-1].replace('""', '"') for cell in cells}
    return [(number, [plain.get(cell, cell) for cell in row]) for number, row in rows]
