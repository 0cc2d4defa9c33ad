"""The rows that `bert predict` reads: each with its place, its own columns and the model's input.

Rows are read one at a time, so a file of any size, or a pipe that never ends, will do.
"""

import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from bert.errors import UserError, quoted
from bert.files import storage
from bert.files.formats import extension
from bert.files.frames import Frame, Source
from bert.files.json_files import is_json_lines, parse_objects
from bert.files.squad import read_squad
from bert.inference.inputs import Input
from bert.tables import names
from bert.tables.columns import ColumnOptions, Columns, choose_roles, log_choice
from bert.tables.conll import read_sentences
from bert.tables.separated import SAMPLE_LINES
from bert.tables.spans import with_task_data
from bert.tables.table import (
    Fields,
    Table,
    from_fasttext,
    from_objects,
    from_separated,
    is_fasttext,
    is_plain_text,
    open_lines,
    read_structured,
)

if TYPE_CHECKING:
    from bert.inference.predictor import Predictor

logger = logging.getLogger(__name__)

_PAIR = re.compile(r"(.*)\s\|\|\|\s(.*)", re.DOTALL)
_FORMATS = {"csv": "table", "tsv": "table", "jsonl": "jsonl", "conll": "conll", "conllu": "conll"}


class InputRow(NamedTuple):
    line: int | None  # a SQuAD file's questions have none
    fields: Fields
    input: Input

    @classmethod
    def of_texts(cls, item: Input, line: int | None = None) -> "InputRow":
        """A text or a pair that came without the names of columns."""
        texts = [item] if isinstance(item, str) else item
        return cls(line, dict(zip(("text", "text_pair"), texts, strict=False)), item)

    def record(self, result: Any) -> Fields:
        """A column that has the name of a result, as `label` often does, becomes `input_label`."""
        results, record = vars(result), {}
        for name, value in self.fields.items():
            if name in results:
                while name in results or name in self.fields:
                    name = f"input_{name}"
            record[name] = value
        return record | results


def input_path(flag: str) -> str:
    return "/dev/stdin" if flag == "-" else flag


def split_pair(line: str) -> Input:
    """The original's way to write a pair: `first ||| second`."""
    pair = "|||" in line and _PAIR.fullmatch(line.strip())
    return (pair[1], pair[2]) if pair else line


def _is_tagger_input(name: str, value: Any) -> bool:
    """Prodigy's `tokens` are objects, and a text named `words` or `tokens` is a last resort."""
    if isinstance(value, list):
        return not any(isinstance(item, dict) for item in value)
    return name not in ("tokens", "words")


@dataclasses.dataclass
class Reader:
    """Settles the format and the columns from the first rows. Each pass reads the file again."""

    source: Source
    model: "Predictor[Any]"
    options: ColumnOptions
    input_format: str | None = None
    finds_pairs: bool = True  # whether columns such as `query` and `text` are a pair without flags

    def __post_init__(self) -> None:
        self.path = str(self.source)
        self.is_stream = isinstance(self.source, str) and storage.is_stream(self.source)
        self._sample_size = 1 if self.is_stream else SAMPLE_LINES  # a pipe's writer may be waiting
        self._flags = list(filter(None, (self.options.text_column, self.options.text_pair_column)))
        self._known = list(itertools.chain(*self.model.columns))
        self._has_header = names.header_test(self.options.header, self.model.columns[0])
        self._columns: Columns | None = None
        self._log_once = functools.cache(logger.info)
        self._saw_empty = False

    def __iter__(self) -> Iterator[InputRow]:
        for row in self._rows():
            place = self.path if row.line is None else f"{self.path}, line {row.line}"
            if problem := self.model.problem(row.input):
                raise UserError(f"{place}: the input {problem}")
            if not self._saw_empty and not "".join(row.input).strip():
                self._saw_empty = True
                logger.warning(f"{place}: the text is empty. Such rows get results too.")
            yield row

    def _rows(self) -> Iterator[InputRow]:
        path, encoding = self.path, self.options.encoding
        wanted = names.wanted(*self._flags, *self._known)
        if self.input_format in (None, "table", "jsonl") and (
            table := read_structured(self.source, encoding, wanted, self._has_header)
        ):
            yield from self._table_rows(table)
            return
        kind = self.input_format or _FORMATS.get(extension(path))
        if kind not in ("conll", "squad"):
            first, lines = open_lines(path, encoding)
            kind = kind or self._format_of(first)
        if self._flags and kind not in ("table", "jsonl"):
            flag = "--text_column" if self.options.text_column else "--text_pair_column"
            raise UserError(f"{flag} is for tables and JSON Lines, but {path} is read as {kind}.")
        if kind == "conll":
            for sentence in read_sentences(path, encoding, labelled=False):
                tags = {"tags": sentence.tags} if sentence.tags else {}
                yield InputRow(sentence.lines[0], tags, tuple(sentence.words))
        elif kind == "squad":
            for name, question, context, _ in read_squad(path, encoding).questions:
                yield InputRow(None, {"id": name, "question": question}, (question, context))
        elif kind == "text":
            self._log_once(f"{path}: reading a text from each line (--input_format=text).")
            yield from map(self._text_row, itertools.count(1), lines)
        elif first and (kind == "jsonl" or is_json_lines("", first)):
            objects = parse_objects(lines, path)
            yield from self._table_rows(from_objects(path, objects, self._sample_size))
        elif is_fasttext(path, first):
            yield from self._table_rows(from_fasttext(path, lines))
        elif first:
            table = from_separated(path, lines, encoding, wanted, self._has_header)
            yield from self._table_rows(table)
        elif kind == "table" and not self.is_stream:
            raise UserError(f"{path} is empty.")

    def _format_of(self, first: str) -> str:
        """Where the extension doesn't say: JSON, or a header with a text's name, or else text."""
        if is_json_lines(self.path, first):
            is_squad = '"paragraphs"' in first or not first.rstrip().endswith("}")
            return (
                "squad" if is_squad and self.model.takes_pairs and not self.is_stream else "jsonl"
            )
        if self._flags or is_fasttext(self.path, first):
            return "table"
        is_declared = self.options.header is not None and not is_plain_text(self.path, first)
        if is_declared or (self._has_header and "\t" in first.strip()):
            return "table"
        cells = [cell.strip(' "') for cell in re.split("[,;\t]", first)]
        if is_plain_text(self.path, first) or not names.is_header(cells, self._known):
            return "text"
        if len(cells) == 1 or re.search("[,;] ", first):  # as a person would write a text
            raise UserError(
                f"{self.path}: the first line, {quoted(first)}, may be a header or a text. Say "
                "which with --input_format=table or --input_format=text."
            )
        return "table"

    def _text_row(self, number: int, line: str) -> InputRow:
        item = line if self.model.takes_pairs is False else split_pair(line)
        if self.model.takes_pairs and isinstance(item, str):
            if line.strip():
                raise UserError(
                    f"{self.path}, line {number}: this model takes pairs. Join the two texts with "
                    "' ||| ', or give a table with a header."
                )
            item = "", ""
        return InputRow.of_texts(item, number)

    def _table_rows(self, table: Table) -> Iterator[InputRow]:
        if self.model.takes_words and "data" in table.columns and not table.header_line:
            rows = ((line, with_task_data(fields)) for line, fields in table.rows)
            table = from_objects(self.path, rows, self._sample_size)
        sample = list(itertools.islice(table.rows, self._sample_size))
        if not sample and not table.columns:
            return
        if not self._columns:
            known = Columns(list(self.model.columns[0]), list(self.model.columns[1]))
            usual = list(self.model.usual_columns) if isinstance(self.source, Frame) else []
            if self.model.takes_words:
                top = sample[0][1] if sample else {}
                usual = [name for name in usual if _is_tagger_input(name, top.get(name))]
                usual += ["text", "words", "tokens"]
            if found := [name for name in usual if table.matches(name)]:
                known = Columns(found[:1])
            pairs = self.finds_pairs and self.model.takes_pairs is not False
            _, cells = table.cells(sample)
            ranks = self.model.takes_pairs or len(getattr(self.model, "labels", ())) == 1
            self._columns = choose_roles(
                table, cells, self.options, known=known, pairs=pairs, ranks=ranks
            )
            log_choice(table, self._columns)
        text, pair = self._columns.text, self._columns.text_pair
        for line, fields in itertools.chain(sample, table.rows):
            first = self._joined(line, fields, text)
            item = (first, self._joined(line, fields, pair)) if pair else first
            yield InputRow(line, fields, item)

    def _joined(self, line: int, fields: Fields, columns: list[str]) -> Any:
        """Several columns make one text, as in training. A tagger takes a list as its words."""
        texts = []
        for name in columns:
            if name not in fields or isinstance(value := fields[name], dict):
                raise UserError(f"{self.path}, line {line}: there is no text under {quoted(name)}.")
            if isinstance(value, list):
                if self.model.takes_words and len(columns) == 1:
                    return tuple(map(str, value))
                value = " ".join(map(str, value))
            texts.append("" if value is None else str(value))
        return " ".join(filter(None, texts))
