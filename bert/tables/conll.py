"""Tagged sentences: a list of words or a text in each row, or CoNLL's columns of words."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert.errors import UserError, listed, quoted
from bert.files.formats import extension
from bert.files.frames import Frame, Objects, Source, objects_of
from bert.files.json_files import is_json_lines, parse_objects
from bert.files.lines import read_lines
from bert.tables.conll_lines import ENTITY_TAG, Block, cells_of, entity_tags, read_blocks
from bert.tables.header import Header, find_header
from bert.tables.separated import Quoting, split_rows
from bert.tables.spans import SPAN_NAMES, SPELT_SPANS, holds_spans, read_texts
from bert.tables.table import BINARY_TABLES, Table, from_objects, from_separated, read_table
from bert.text.words import count_words

WORD_NAMES = ("tokens", "words", "token", "word", "text")
TAG_NAMES = ("ner_tags", "ner_tag", "ner", "tags", "labels", "tag", "label", "entity")
_ID_NAMES = ("id", "#", "idx", "index", "no", "nr", "num", "number")
_ID_PARTS = itertools.product(("sentence", "sent"), ("_", " ", "", "-", "."), _ID_NAMES)
SENTENCE_NAMES = (*map("".join, _ID_PARTS), "sentence", "sent")
_DOCUMENT = re.compile(
    rf"(doc(ument)?|article|file|para(graph)?)[\W_]*(name|{'|'.join(_ID_NAMES)})?", re.IGNORECASE
)
# In CoNLL-U, 2-3 is a range and 8.1 an empty node. A spreadsheet may write 1E+00.
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?(E\+\d\d)?")
_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_FORM, _UPOS = 1, 3
_NAMES = (*WORD_NAMES, *TAG_NAMES, *SENTENCE_NAMES, "pos", "upos", "chunk", "bio", "iob", "class")
_SAMPLE_LINES = 100
_TAG_ID = re.compile(r"-?\d+(\.0)?")

_Roles = tuple[int | None, int | None]  # the columns of the word and of the tag


@dataclasses.dataclass(frozen=True)
class Sentence:
    """Of a `text`, only the spans are listed, each as one word with a tag such as B-PER."""

    lines: list[int]  # of each word
    words: list[str]
    tags: list[str] | None
    is_guessed: bool = False  # no header names the tags; they are just the last column
    text: str | None = None
    offsets: Sequence[tuple[int, int]] = ()  # of each word in the text


@dataclasses.dataclass(frozen=True)
class _SentenceReader:
    path: str
    labelled: bool
    word_column: str | None
    tag_column: str | None
    tag_names: Sequence[str]
    class_names: Mapping[str, Sequence[str]]  # a dataset's own, by column

    @property
    def flags(self) -> list[str]:
        """Those that are names, and not numbers."""
        flags = filter(None, (self.word_column, self.tag_column))
        return [flag.casefold() for flag in flags if not flag.isdecimal()]

    def read(self, source: Source, encoding: str) -> Iterator[Sentence]:
        if objects := objects_of(source, encoding):
            return self.from_objects(objects)
        if extension(self.path) in BINARY_TABLES:
            table = read_table(source, encoding, [*_NAMES, *self.flags])
            rows = list(table.rows)
            if self.holds_prose(rows):
                return self.from_texts(rows)
            if any(holds_spans(fields) for _, fields in rows):
                raise UserError(f"{self.path}: spans are not read from spreadsheets. Save as CSV.")
            return self.from_table(dataclasses.replace(table, rows=iter(rows)))
        lines = list(read_lines(self.path, encoding))
        if is_json_lines(self.path, next(filter(str.strip, lines), "")):
            return self.from_objects(parse_objects(lines, self.path))
        if extension(self.path) in ("csv", "tsv") and self.is_table_of_texts(lines):
            names = ["text", *SPAN_NAMES, *self.flags]
            table = from_separated(self.path, iter(lines), encoding, names, strips=False)
            return self.from_texts(table.rows)
        header = _header(self.path, lines, self.flags)
        blocks, width = read_blocks(self.path, lines, header)
        names, line = (header.cells, header.line) if header else ([], None)
        return self.from_columns(names, blocks, width, line)

    def from_objects(self, objects: Objects) -> Iterator[Sentence]:
        """Each is a list of words, or a text, or else a word."""
        rows = list(objects)
        first = rows[0][1] if rows else {}
        lists = {key: value for key, value in first.items() if isinstance(value, list)}
        has_spans = any(holds_spans(record) for _, record in rows)
        names = {*WORD_NAMES, *SENTENCE_NAMES, *self.flags} - {"text", "sentence"}
        is_prose = not lists and self.holds_prose(rows)
        if not (lists or has_spans or is_prose or names.isdisjoint(map(str.casefold, first))):
            return self.from_table(from_objects(self.path, iter(rows)))

        def has_list(flag: str | None, usual: Sequence[str]) -> bool:
            """Whether that column is a list of plain values."""
            keys = [k if k in lists and not holds_spans({k: first[k]}) else "" for k in first]
            found = _column(keys, [flag.casefold()] if flag else usual)
            if found is None and flag and flag.isdecimal():
                return any(keys[int(flag) - 1 : int(flag)])
            return found is not None and not any(isinstance(v, dict) for v in lists[keys[found]])

        is_tagged = not (self.labelled and has_spans) or has_list(self.tag_column, TAG_NAMES)
        if has_list(self.word_column, WORD_NAMES) and is_tagged:
            return itertools.starmap(self.from_lists, rows)
        return self.from_texts(rows)

    def holds_prose(self, rows: list[tuple[int, dict[str, Any]]]) -> bool:
        """Whether these are texts to predict on: most cells in the column of words hold several."""
        rows = [] if self.labelled else rows[:_SAMPLE_LINES]
        names = [self.word_column.casefold()] if self.word_column else WORD_NAMES
        places = ((list(row.values()), _column(list(row), names)) for _, row in rows)
        cells = [str(values[at]) for values, at in places if at is not None]
        return 2 * sum(count_words(cell) > 2 for cell in cells) > len(rows)

    def is_table_of_texts(self, lines: list[str]) -> bool:
        for mark in ",;\t":
            quoting: Quoting = "bare" if mark == "\t" else "quoted"
            top = split_rows(self.path, lines[:_SAMPLE_LINES], mark, quoting, strict=False)
            filled = (row for row in top if any(row[1]))
            _, names = next(filled, (0, []))
            if self.holds_prose([(n, dict(zip(names, row, strict=False))) for n, row in filled]):
                return True
        return any(map(SPELT_SPANS.search, lines))

    def from_texts(self, rows: Iterable[tuple[int, dict[str, Any]]]) -> Iterator[Sentence]:
        flags = self.word_column, self.tag_column
        for line, text, marks in read_texts(self.path, rows, self.labelled, *flags):
            lines, offsets = [line] * max(len(marks), 1), [(m.start, m.end) for m in marks]
            types = self.named(lines[: len(marks)], [mark.type for mark in marks], "") or []
            tags = [f"B-{name}" for name in types] if self.labelled else None
            words = [text[start:end] for start, end in offsets]
            yield Sentence(lines, words, tags, text=text, offsets=offsets)

    def from_lists(self, number: int, record: dict[str, Any]) -> Sentence:
        place, keys = f"{self.path}, line {number}", list(record)
        lists = [key if isinstance(record[key], list) else "" for key in keys]
        word, tag = self.chosen(place, keys, _column(lists, WORD_NAMES), _column(lists, TAG_NAMES))
        words = None if word is None else record[keys[word]]
        if not isinstance(words, list) or not all(isinstance(each, str) for each in words):
            raise UserError(
                f'{place}: there is no list named "tokens" or "words" that holds strings. Name the'
                " list of words with --word_column."
            )
        lines = [number] * len(words)
        if tag is None or not isinstance(cells := record[keys[tag]], list):
            return self.untagged(lines, words, 'Add a list named "tags"')
        if any(isinstance(cell, list | dict) for cell in cells):
            raise UserError(f'{place}: "{keys[tag]}" must hold a tag for each word, and no spans.')
        tags = ["" if cell is None else str(cell).strip() for cell in cells]
        if len(tags) != len(words) or not all(tags):
            raise UserError(f"{place}: {len(words)} words, but {sum(map(bool, tags))} tags.")
        are_ids = not all(isinstance(cell, str) for cell in cells)
        return Sentence(lines, words, self.named(lines, tags, keys[tag], are_ids))

    def from_table(self, table: Table) -> Iterator[Sentence]:
        lines, columns = table.cells(table.rows)
        blocks: list[Block] = [[]]
        for at, (line, *cells) in enumerate(zip(lines, *columns.values(), strict=True)):
            # A spreadsheet's blank rows show only in the numbers of the others.
            if not any(cells) or (table.header_line and line > lines[at - 1] + 1):
                blocks.append([])
            if any(cells) and "-DOCSTART-" not in cells:
                blocks[-1].append((line, list(map(str, cells))))
        names = list(columns)
        return self.from_columns(names, list(filter(None, blocks)), len(names), table.header_line)

    def from_columns(
        self, header: list[str], blocks: list[Block], width: int, line: int | None
    ) -> Iterator[Sentence]:
        """A word a line. Without a header it is in the first column, and its tag is in the last."""
        rows = [row for block in blocks for row in block]
        if not rows:
            return
        is_treebank = not header and all(_is_conllu(cells) for _, cells in rows)
        names = header or (list(_CONLLU) if is_treebank else [""] * width)
        if is_treebank:
            self.add_attribute(rows, names)
        place = f"{self.path}, line {line or rows[0][0]}"
        if header:
            usual = _named_columns(header, self.chosen(place, names, None, None))
        else:
            usual = (
                (_FORM, _UPOS) if is_treebank else _usual_columns(blocks, width, self.tag_column)
            )
        word, tag = self.chosen(place, names, *usual)
        assert word is not None
        is_named = self.word_column or _column(header, WORD_NAMES) == word
        if width > 2 and not is_named and _numbers(rows, word):
            raise UserError(
                f"{self.path}, line {rows[0][0]}: column {word + 1} numbers the words. Say which"
                " columns to read, as in --word_column=2 --tag_column=3."
            )
        is_conllu = width >= len(_CONLLU) and word == _FORM and _numbers(rows, 0)
        sentence = _sentence_column(header, blocks)
        if sentence is not None:
            blocks = _by_ids(header, blocks, sentence)
        elif is_conllu:
            blocks = [[row for row in rows if not re.search("[-.]", row[1][0])] for rows in blocks]
        elif header and width > 2 and len(blocks) == 1:
            raise UserError(
                f"{place}: nothing shows where a sentence ends. Put a blank line after each, or"
                " call the column of their ids `sentence_id`."
            )
        if tag is not None:
            _check_tags(self.path, rows, word, tag)
        if word == sentence or not any(cells[word] for _, cells in rows):
            raise UserError(
                f"{self.path}: no column holds the words. Put them in one named `word`."
            )
        for block in filter(None, blocks):
            lines, words = [number for number, _ in block], [cells[word] for _, cells in block]
            tags = [] if tag is None else [cells[tag].strip() for _, cells in block]
            if tag is None or (is_conllu and tag == _UPOS and "_" in tags):
                remedy = "Put each in the last column, or in CoNLL-U's fourth"
                yield self.untagged(lines, words, remedy)
            else:
                yield Sentence(lines, words, self.named(lines, tags, names[tag]), tag == -1)

    def untagged(self, lines: list[int], words: list[str], remedy: str) -> Sentence:
        if self.labelled and words:
            raise UserError(
                f"{self.path}, line {lines[0]}: the words have no tags. {remedy}, or give"
                " --tag_column."
            )
        return Sentence(lines, words, None)

    def chosen(self, place: str, names: list[str], word: int | None, tag: int | None) -> _Roles:
        """The flags' columns, in place of the usual ones. A file to predict on may lack them."""

        def find(flag: str, value: str, may_lack: bool) -> int | None:
            found = _column(names, (value.casefold(),))
            if found is None and value.isdecimal() and 0 < int(value) <= len(names):
                return int(value) - 1
            if found is None and not may_lack:
                choices = f"one of {listed(names)}, or " if any(names) else ""
                raise UserError(
                    f"{place}: --{flag}={value} is no column. Give {choices}a number from 1 to"
                    f" {len(names)}."
                )
            return found

        if self.word_column:
            found = find("word_column", self.word_column, not self.labelled and len(names) == 1)
            word = found or 0
        if self.tag_column:
            tag = find("tag_column", self.tag_column, not self.labelled)
        is_word = word is not None and tag is not None and word == tag % len(names)
        return word, None if is_word else tag

    def add_attribute(self, rows: Block, names: list[str]) -> None:
        """CoNLL-U may have its tags in MISC, as in name=B-PER. Those asked for become a column."""
        wanted = (self.tag_column or "").casefold()
        values = []
        for line, cells in rows:
            pairs = [pair.partition("=")[::2] for pair in cells[-1].split("|")]
            values.append(next((value for key, value in pairs if key.casefold() == wanted), ""))
            for key, value in pairs:
                if self.labelled and not wanted and re.match("[BSU]-", value):
                    raise UserError(
                        f"{self.path}, line {line}: the last column has tags too ({key}={value})."
                        f" Say which to learn with --tag_column={key} or --tag_column=upos."
                    )
        if wanted and any(values):
            names.append(wanted)
            for (_, cells), value in zip(rows, values, strict=True):
                cells.append(value or "O")

    def named(
        self, lines: list[int], tags: list[str], column: str, are_ids: bool = False
    ) -> list[str] | None:
        """Tags that are numbers become their names. Without `are_ids`, they need none."""
        names = self.tag_names or self.class_names.get(column, ())
        if not names and not are_ids:
            return tags
        known = {str(number): name for number, name in enumerate(names)}
        for line, tag in zip(lines, tags, strict=True):
            if _TAG_ID.fullmatch(tag) and tag.removesuffix(".0") not in known:
                if not self.labelled:
                    return None
                remedy = "List the tags by name, from 0 on, as in --tag_names=O,B-PER,I-PER."
                remedy = f"The names are for 0 to {len(names) - 1}." if names else remedy
                raise UserError(f"{self.path}, line {line}: the tag {tag} has no name. {remedy}")
        return [known.get(tag.removesuffix(".0"), tag) for tag in tags]


def read_sentences(
    source: Source,
    encoding: str = "utf-8",
    *,
    labelled: bool = False,
    word_column: str | None = None,
    tag_column: str | None = None,
    tag_names: Sequence[str] = (),
) -> list[Sentence]:
    """If `labelled`, every sentence must have tags. A column is a name, or a number from 1."""
    own = source.class_names if isinstance(source, Frame) else {}
    reader = _SentenceReader(str(source), labelled, word_column, tag_column, tag_names, own)
    sentences = list(reader.read(source, encoding))
    if not any(each.words or (each.text or "").strip() for each in sentences):
        raise UserError(f"{source} has no sentences.")
    return sentences


def _header(path: str, lines: list[str], flags: list[str]) -> Header | None:
    """It needs a flag's name or two usual ones, since `word` may be a word."""
    top = ["" if re.match("#+ ", line) else line for line in lines[:_SAMPLE_LINES]]
    if _is_conllu(next(filter(None, map(cells_of, top)), [])):
        return None  # a form and its lemma, such as "words" and "word", would pass for a header
    # The separator "" is tabs or spaces.
    readings = {"": [(n, [c.strip('"') for c in cells_of(line)]) for n, line in enumerate(top, 1)]}
    readings |= {mark: list(split_rows(path, top, mark, "quoted", strict=False)) for mark in ",;"}
    header = find_header(path, readings, [*_NAMES, *flags], least=2)
    return header if header.name_count > 1 or _column(header.cells, flags) is not None else None


def _column(header: list[str], known: Sequence[str]) -> int | None:
    names = [cell.casefold() for cell in header]
    return next((names.index(name) for name in known if name in names), None)


def _check_tags(path: str, rows: Block, word: int, tag: int) -> None:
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
    has_entities = len(entity_tags(rows[1:], tag)) > 1
    if has_entities and not ENTITY_TAG.fullmatch(first := rows[0][1][tag].strip()):
        raise UserError(
            f"{path}, line {rows[0][0]}: {quoted(first)} is unlike the other tags. Correct it, or"
            " if this is a header, name its columns `word` and `tag`."
        )


def _named_columns(header: list[str], chosen: _Roles) -> _Roles:
    """Without a flag or a usual name, the word is first and the tag last."""
    word = _column(header, WORD_NAMES) if chosen[0] is None else chosen[0]
    tag = _column(header, TAG_NAMES) if chosen[1] is None else chosen[1]
    sentence, last = _column(header, SENTENCE_NAMES), len(header) - 1
    if word is None:
        word = min({*range(last + 1)} - {sentence, tag}, default=0)
    return word, last if tag is None and last not in (word, sentence) else tag


def _usual_columns(blocks: list[Block], width: int, tag_column: str | None) -> _Roles:
    """A few corpora put the tag first, as MIT's do, or number the words, as GermEval does."""
    rows = [row for block in blocks for row in block]
    if width == 2 and len(entity_tags(rows, 0)) > 1:
        return 1, 0
    if width > 2 and all(map(_counts_up, blocks)):
        last, before = ({tag[2:] for tag in entity_tags(rows, column)} for column in (-1, -2))
        if width > 3 and last and last <= before:  # the last has entities inside entities
            return 1, width - 2
        if len(last) > 1 or tag_column:
            return 1, -1
    return 0, -1 if width > 1 else None


def _counts_up(block: Block) -> bool:
    numbers = [cells[0] for _, cells in block]
    return any(numbers == [str(n + first) for n in range(len(block))] for first in (0, 1))


def _is_conllu(cells: list[str]) -> bool:
    """Ten columns, the first a number. With an O in the last, that may be the tag, and not UPOS."""
    is_numbered = len(cells) == len(_CONLLU) and _WORD_NUMBER.fullmatch(cells[0])
    return bool(is_numbered) and cells[-1] != "O"


def _numbers(rows: Block, column: int) -> bool:
    """Whether the column holds only numbers, below a first row that may be an unknown header."""
    below = rows[1:] if len(rows) > 2 else rows
    return bool(below) and all(_WORD_NUMBER.fullmatch(cells[column]) for _, cells in below)


def _sentence_column(header: list[str], blocks: list[Block]) -> int | None:
    """`sent` may as well be a sentiment. As ids, its numbers rise between two blank lines."""
    column = _column(header, SENTENCE_NAMES)
    if column is None or header[column].casefold() != "sent":
        return column
    ids = [[re.sub(r"\D", "", c[column]) for _, c in block if c[column]] for block in blocks]
    if len(blocks) == 1:
        return column if all(ids[0]) else None
    rise = all(all(each) and each == sorted(each, key=lambda n: (len(n), n)) for each in ids)
    return column if rise and any(len(set(each)) > 1 for each in ids) else None


def _by_ids(header: list[str], blocks: list[Block], sentence: int) -> list[Block]:
    """The id of a sentence or a document stands on each of its lines, or on the first alone."""
    columns = [sentence, *(at for at, name in enumerate(header) if _DOCUMENT.fullmatch(name))]
    rows, ids = [], [""] * len(columns)
    for number, block in enumerate(blocks):
        for row in block:
            ids = [row[1][column] or old for column, old in zip(columns, ids, strict=True)]
            rows.append((tuple(ids), number, row))
    runs = [key for key, _ in itertools.groupby(key for key, _, _ in rows)]
    size = 1 if len(set(runs)) == len(runs) > 1 else 2  # unique ids need no blank lines
    return [[row for *_, row in run] for _, run in itertools.groupby(rows, lambda r: r[:size])]
