"""From a user's table to `Rows`. Columns are chosen once, and stored with the model by name."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from bert.errors import UserError, listed, quoted
from bert.options import InputOptions, option
from bert.tables import labels
from bert.tables import names as headers
from bert.tables.rows import Rows, to_number
from bert.tables.table import Cell, Table, read_table

logger = logging.getLogger(__name__)

PROBLEM_TYPES = ("single_label", "multi_label", "regression")
VERDICTS = ("accept", "reject", "ignore", "")  # in the column `answer` of Prodigy's exports


class ColumnOptions(InputOptions):
    text_column: str | None = option(
        default=None, help="The column of texts. Several, separated by commas, are joined."
    )
    text_pair_column: str | None = option(default=None, help="The column of second texts.")
    label_column: str | None = option(
        default=None, help="The column of labels, or one 0/1 column for each label: a,b,c."
    )
    problem_type: str | None = option(
        default=None,
        choices=PROBLEM_TYPES,
        used_by="do_train",
        help="What a label is. By default, from the data.",
    )
    label_separator: str | None = option(
        default=None, help="What separates the labels in a multi-label cell. By default , ; or |."
    )


@dataclasses.dataclass(frozen=True)
class Columns:
    """How to read a table. `Columns(**columns.stored())` survives JSON."""

    text: list[str]
    text_pair: list[str] = dataclasses.field(default_factory=list)
    label: list[str] = dataclasses.field(default_factory=list)
    problem_type: str = "single_label"
    label_separator: str = ","
    flags: int = 0  # the length of the labels' lists of 0 and 1, if they are such

    def stored(self) -> dict[str, Any]:
        """Without an unused `flags`, so that a run from before that field is still the same run."""
        return {key: value for key, value in dataclasses.asdict(self).items() if value != 0}


def choose_columns(path: str, options: ColumnOptions, *, labelled: bool = True) -> Columns:
    """Settles what the options leave open. Unless `labelled`, only the texts are looked for."""
    names = headers.wanted(options.text_column, options.text_pair_column, options.label_column)
    table = read_table(path, options.encoding, names)
    lines, cells = _load(table)
    by_name = dict(zip(table.columns, cells, strict=True))
    text, pair = (
        headers.named(table, options.text_column),
        headers.named(table, options.text_pair_column),
    )
    label = headers.named(table, options.label_column) if labelled else []

    def free() -> dict[str, Sequence[Cell]]:
        return {name: column for name, column in by_name.items() if name not in text + pair + label}

    if not text:
        first, second = headers.guess_texts(table, free())
        text, pair = [first], pair or ([second] if second else [])
    if labelled and not label:
        label = [headers.guess_label(table, free())]
    if not (options.text_column or options.label_column):
        _check_header(table, text[0], label, by_name)
    if both := set(text + pair) & set(label):
        raise UserError(f"{path}: column {quoted(both.pop())} can't be both text and label.")

    columns = Columns(text, pair, label)
    if label:
        rows = Rows(path, lines, _joined([by_name[text[0]]]), labels=by_name[label[0]])
        rows = rows.take(i for i, out in enumerate(_rejected(table, cells, columns)) if not out)
        separator = options.label_separator or labels.usual_separator(by_name[label[0]])
        problem_type = _problem_type(rows, label, separator, options)
        columns = Columns(text, pair, label, problem_type, separator, labels.count_flags(rows))
    choice = {"text_column": text, "text_pair_column": pair, "label_column": label}
    choice["problem_type"] = [columns.problem_type] if label else []
    flags = " ".join(f"--{flag}={listed(names)}" for flag, names in choice.items() if names)
    unused = listed([name for name in free() if name])
    logger.info("%s: reading with %s%s", path, flags, f" (not used: {unused})" if unused else "")
    return columns


def _check_header(
    table: Table, text: str, label: list[str], by_name: dict[str, list[Cell]]
) -> None:
    """Columns that were found by their content may be named by a first row of data."""
    is_known = headers.is_text_name(text)
    is_data = any(to_number(name) is not None or name in by_name[name] for name in label)
    if label and not headers.is_named(label[0], headers.LABELS):
        is_data |= not headers.looks_like_a_name(text)
    if table.header_line is not None and not is_known and (is_data or not label):
        raise headers.column_error(
            table, "this doesn't look like a header. If it is one, give --text_column."
        )


def _problem_type(rows: Rows, label: list[str], separator: str, options: ColumnOptions) -> str:
    if len(label) > 1 and options.problem_type not in (None, "multi_label"):
        raise UserError(f"--problem_type={options.problem_type} takes one --label_column.")
    if options.problem_type:
        return options.problem_type
    if len(label) > 1 or options.label_separator:
        return "multi_label"
    if rows.labels and not any(rows.labels):
        raise UserError(f"{rows.path}: the label column {quoted(label[0])} is empty.")
    return labels.guess_problem_type(rows, separator, headers.is_named(label[0], headers.SCORES))


def read_rows(
    path: str,
    columns: Columns,
    encoding: str = "utf-8",
    *,
    labelled: bool = True,
    known: Sequence[str] | None = None,
) -> Rows:
    """The examples, whose labels are spelt as the `known` ones. Unless `labelled`, every row."""
    table = read_table(
        path, encoding, headers.wanted(*columns.text, *columns.text_pair, *columns.label)
    )
    text, pair, label = columns.text, columns.text_pair, columns.label if labelled else []
    is_lone_text = len(table.columns) == 1 and table.columns[0].casefold() in headers.TEXTS
    if is_lone_text and not pair and (table.is_plain_text or len(text) == 1):
        text = [table.columns[0]]
    positions = [headers.find(table, name) for name in text + pair + label]
    lines, everything = _load(table)
    cells = [everything[position] for position in positions]
    second = _joined(cells[len(text) : len(text + pair)]) if pair else None
    rows = Rows(path, lines, _joined(cells[: len(text)]), second)
    rows.check_texts()
    if not label:
        return rows
    for line, words, name in zip(lines, cells[0], cells[-1], strict=True):
        is_label_name = _is_heading(name, label[-1], headers.LABELS)
        if is_label_name and _is_heading(words, text[0], headers.TEXTS):
            raise UserError(f"{path}, line {line}: this is a second header. Keep only one.")
    values: list[Any] = cells[-1]
    if len(label) > 1:
        each_row = zip(*cells[-len(label) :], strict=True)
        values = [dict(zip(label, flags, strict=True)) for flags in each_row]
    rows = dataclasses.replace(rows, labels=values)
    rows = rows.without(_rejected(table, everything, columns), 'the answer "reject" or "ignore"')
    return labels.read_labels(
        rows, columns.problem_type, columns.label_separator, columns.flags, known
    )


def _rejected(table: Table, cells: list[list[Cell]], columns: Columns) -> list[bool]:
    """Whether an annotator turned each row down. A column that the model reads is no verdict."""
    used = {name.casefold() for name in columns.text + columns.text_pair + columns.label}
    for name, column in zip(table.columns, cells, strict=True):
        if name.casefold() == "answer" and "answer" not in used:
            verdicts = [str(cell).casefold() for cell in column]
            if set(verdicts) <= set(VERDICTS):
                return [verdict in ("reject", "ignore") for verdict in verdicts]
    return [False] * len(cells[0])


def _is_heading(cell: Cell, column: str, known: frozenset[str]) -> bool:
    name = str(cell).casefold()
    return name == column.casefold() or name in known


def _load(table: Table) -> tuple[list[int], list[list[Cell]]]:
    lines: list[int] = []
    columns: list[list[Cell]] = [[] for _ in table.columns]
    for line, cells in table.rows:
        lines.append(line)
        for column, cell in zip(columns, cells, strict=True):
            column.append(cell)
    if not lines:
        raise headers.column_error(table, "the table has no rows.")
    return lines, columns


def _joined(columns: list[list[Cell]]) -> list[str]:
    return [
        " ".join(cell if isinstance(cell, str) else " ".join(cell) for cell in cells if cell)
        for cells in zip(*columns, strict=True)
    ]
