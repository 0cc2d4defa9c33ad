"""The rows that `bert predict` reads: each with its place, its own columns and the model's input.

Rows are read one at a time, so a file of any size, or a pipe that never ends, will do.
"""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bert.commands.options import PredictOptions
from bert.errors import UserError, listed, quoted
from bert.files import storage
from bert.files.json_files import is_json_lines, parse_objects
from bert.files.lines import read_lines
from bert.files.squad import read_squad
from bert.inference.predictor import Input, Predictor
from bert.tables import names as headers
from bert.tables.conll import read_sentences
from bert.tables.separated import SAMPLE_LINES, header_of
from bert.tables.table import (
    SEPARATORS,
    Table,
    extension,
    is_plain_text,
    is_table,
    read_table,
    stream_table,
)

logger = logging.getLogger(__name__)

_PAIR = re.compile(r"(.*)\s\|\|\|\s(.*)", re.DOTALL)
_WORD_COLUMNS = ("words", "tokens")
_FORMATS = {"conll": "conll", "conllu": "conll", "jsonl": "jsonl", "ndjson": "jsonl"}

Records = Iterator[tuple[int, dict[str, Any]]]  # each with its line


class Row(NamedTuple):
    line: int | None  # a SQuAD file's questions have none
    fields: dict[str, Any]
    input: Input


def input_path(flag: str) -> str:
    return "/dev/stdin" if flag == "-" else flag


def split_pair(line: str) -> Input:
    """The original's way to write a pair: `first ||| second`."""
    pair = "|||" in line and _PAIR.fullmatch(line.strip())
    return (pair[1], pair[2]) if pair else line


class Reader:
    """Settles the format and the columns from the first rows. Each pass reads the file again."""

    def __init__(self, options: PredictOptions, model: Predictor[Any]) -> None:
        self.path, self.options, self.model = input_path(options.input_file), options, model
        self.is_stream = storage.is_stream(self.path)
        self.columns: tuple[list[str], list[str]] | None = None
        flags = options.text_column, options.text_pair_column
        self._names = headers.wanted(*flags, *itertools.chain(*model.columns))
        self._saw_empty = False

    def __iter__(self) -> Iterator[Row]:
        for row in self._rows():
            if problem := self.model.problem(row.input):
                raise UserError(f"{self._place(row)}: the input {problem}")
            if not self._saw_empty and not "".join(row.input).strip():
                self._saw_empty = True
                logger.warning(f"{self._place(row)}: the text is empty. Such rows get results too.")
            yield row

    def _place(self, row: Row) -> str:
        return f"{self.path}, line {row.line}" if row.line else self.path

    def _rows(self) -> Iterator[Row]:
        path, encoding = self.path, self.options.encoding
        by_name = "table" if is_table(path) else _FORMATS.get(extension(path))
        kind = self.options.input_format or by_name
        is_table_file = kind == by_name == "table" and not self.is_stream
        has_own_reader = is_table_file or kind in ("conll", "squad")
        first, lines = _peek(iter(()) if has_own_reader else read_lines(path, encoding))
        kind = kind or self._guess_format(first)
        if kind not in ("table", "jsonl"):
            reason = f"is for tables and JSON Lines, but {path} is read as {kind}."
            self.options.refuse("text_column text_pair_column", reason)
        if kind == "text":
            yield from map(self._text_row, itertools.count(1), lines)
        elif kind == "conll":
            for sentence in read_sentences(path, encoding, labelled=False):
                tags = {"tags": sentence.tags} if sentence.tags else {}
                yield Row(sentence.lines[0], tags, tuple(sentence.words))
        elif kind == "squad":
            for name, question, context, _ in read_squad(path, encoding).questions:
                yield Row(None, {"id": name, "question": question}, (question, context))
        elif kind == "jsonl":
            yield from self._with_inputs(parse_objects(lines, path), None)
        elif first or is_table_file:
            if is_table_file:
                table = read_table(path, encoding, self._names)
            else:
                table = stream_table(path, lines, self._names)
            names = _distinct(table.columns)
            records = ((line, dict(zip(names, cells, strict=True))) for line, cells in table.rows)
            yield from self._with_inputs(records, table)

    def _guess_format(self, first: str) -> str:
        """A table is known by the name of its text column, and anything else is plain text."""
        if is_json_lines(self.path, first):
            is_whole = '"paragraphs"' in first or not first.rstrip().endswith("}")
            is_squad = self.model.kind == "span" and is_whole and not self.is_stream
            return "squad" if is_squad else "jsonl"
        if self.options.text_column or self.options.text_pair_column:
            return "table"
        if is_plain_text(self.path, first):
            return "text"
        cells = header_of(self.path, [first], SEPARATORS, self._names).cells
        known = {name.casefold() for names in self.model.columns for name in names}
        if len(cells) == 1:
            is_named = cells[0].casefold() in known | headers.SURE_TEXTS
        else:
            is_named = any(cell.casefold() in known or headers.is_text_name(cell) for cell in cells)
        if not (is_named and all(map(headers.looks_like_a_name, cells))):
            return "text"
        if len(cells) == 1 or re.search("[,;] ", first):  # as a person would write a text
            raise UserError(
                f"{self.path}: the first line, {quoted(first)}, may be a header or a text. Say "
                "which with --input_format=table or --input_format=text."
            )
        return "table"

    def _text_row(self, number: int, line: str) -> Row:
        if self.columns is None:
            self.columns = ["text"], []
            logger.info(f"{self.path}: reading a text from each line (--input_format=text).")
        if self.model.takes_pairs is False:
            return Row(number, {"text": line}, line)
        item = ("", "") if self.model.takes_pairs and not line.strip() else split_pair(line)
        if isinstance(item, tuple):
            return Row(number, {"text": item[0], "text_pair": item[1]}, item)
        if self.model.takes_pairs:
            raise UserError(
                f"{self.path}, line {number}: this model takes pairs. Join the two texts with "
                "' ||| ', or give a table with a header."
            )
        return Row(number, {"text": line}, line)

    def _with_inputs(self, records: Records, table: Table | None) -> Iterator[Row]:
        sample = list(itertools.islice(records, 1 if self.is_stream else SAMPLE_LINES))
        if self.columns is None:
            if not sample and not table:
                return
            names = table.columns if table else tuple({k: 0 for _, row in sample for k in row})
            table = table or Table(self.path, names, iter(()))
            self.columns = self._choose_columns(table, [row for _, row in sample])
        text, pair = self.columns
        for line, fields in itertools.chain(sample, records):
            first = self._joined(line, fields, text)
            yield Row(line, fields, (first, self._joined(line, fields, pair)) if pair else first)

    def _choose_columns(self, table: Table, sample: list[dict[str, Any]]) -> tuple[Any, Any]:
        """From the flags, else as the model was trained, else by their names."""
        options, model = self.options, self.model
        text = headers.named(table, options.text_column)
        pair = headers.named(table, options.text_pair_column)
        present = {name.casefold() for name in table.columns}
        known, known_pair = model.columns
        if model.kind == "tagger":
            known = [name for name in _WORD_COLUMNS if name in present and "text" not in present]
            known = known[:1]
        has_known = present.issuperset(name.casefold() for name in (*known, *known_pair))
        if not text and known and (has_known or len(known) > 1 or model.kind == "span"):
            text = [table.columns[headers.find(table, name)] for name in known]
        if not text:
            cells = {n: [str(row.get(n) or "") for row in sample] for n in table.columns}
            first, second = headers.guess_texts(
                table, {n: cells[n] for n in cells if n not in pair}
            )
            if table.header_line and not headers.is_text_name(first):
                raise headers.column_error(table, "name the column of texts with --text_column.")
            reads_one = model.kind != "classifier" or model.takes_pairs is False
            if reads_one and second and second.casefold() == "text":  # beside a query
                first, second = second, None
            if second and model.kind != "classifier":
                raise headers.column_error(table, "choose one of the texts with --text_column.")
            text, pair = [first], pair or ([second] if second else [])
        pair = pair or [table.columns[headers.find(table, name)] for name in known_pair]
        flags = {"text_column": text, "text_pair_column": pair}
        shown = " ".join(f"--{flag}={listed(names)}" for flag, names in flags.items() if names)
        header = f", below the header on line {table.header_line}" if table.header_line else ""
        logger.info(f"{self.path}: reading with {shown}{header}")
        return text, pair

    def _joined(self, line: int, fields: dict[str, Any], names: list[str]) -> Any:
        """Several columns make one text, as in training. A tagger takes a list as its words."""
        texts = []
        for name in names:
            if name not in fields or isinstance(value := fields[name], dict):
                raise UserError(f"{self.path}, line {line}: there is no text under {quoted(name)}.")
            if isinstance(value, list):
                if self.model.kind == "tagger" and len(names) == 1:
                    return tuple(map(str, value))
                value = " ".join(map(str, value))
            texts.append("" if value is None else str(value))
        return " ".join(filter(None, texts))


def _peek(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first line that isn't blank, and all the lines."""
    seen = []
    for line in lines:
        seen.append(line)
        if line.strip():
            return line, itertools.chain(seen, lines)
    return "", iter(seen)


def _distinct(names: Sequence[str]) -> list[str]:
    """A name that repeats gains its column's number, so that no column is lost."""
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        while name in distinct:
            name += f"_{number}"
        distinct[name] = None
    return list(distinct)
