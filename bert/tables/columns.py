"""From a user's table to `Rows`. Columns are chosen once, and stored with the model by name."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from bert.errors import UserError, listed, quoted
from bert.files.frames import Source
from bert.options import InputOptions, option
from bert.tables import labels, names
from bert.tables.header import HeaderTest
from bert.tables.rows import Rows, to_number
from bert.tables.table import Table, TextCell, read_table

logger = logging.getLogger(__name__)

ColumnCells = dict[str, list[TextCell]]
PROBLEM_TYPES = ("single_label", "multi_label", "regression")
VERDICTS = ("accept", "reject", "ignore", "")  # in the column `answer` of Prodigy's exports


class ColumnOptions(InputOptions):
    text_column: str | None = option(
        default=None,
        help="The column of texts, by name or number from 1. Several, as in 2,3, are joined.",
    )
    text_pair_column: str | None = option(default=None, help="The column of second texts.")
    label_column: str | None = option(
        default=None, help="The column of labels, or one 0/1 column for each label: a,b,c."
    )
    header: bool | None = option(
        default=None,
        help="--noheader reads a table's first row as data. By default, as in training.",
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
    flags: int = 0  # 3 if labels are written as [0, 1, 1]; otherwise 0

    @property
    def used(self) -> list[str]:
        return self.text + self.text_pair + self.label

    def stored(self) -> dict[str, Any]:
        """Leaves out `flags` if it is 0, so that runs stored without that key still resume."""
        return {key: value for key, value in dataclasses.asdict(self).items() if value != 0}


def choose_columns(
    source: Source, options: ColumnOptions, *, labelled: bool = True, ranks: bool | None = None
) -> Columns:
    """Settles what the options leave open. Unless `labelled`, only the texts are looked for."""
    has_header = names.header_test(options.header, ())
    table, lines, cells = load_cells(source, options.encoding, _role_flags(options), has_header)
    columns = choose_roles(table, cells, options, labelled=labelled, ranks=ranks)
    if labelled:
        values = cells[columns.label[0]]
        rows = Rows(table.path, lines, _joined(cells, columns.text[:1]), labels=values)
        rows = rows.take(i for i, out in enumerate(_rejected(cells, columns)) if not out)
        separator = options.label_separator or labels.usual_separator(values)
        problem_type = _problem_type(rows, columns.label, separator, options)
        roles = columns.text, columns.text_pair, columns.label
        columns = Columns(*roles, problem_type, separator, labels.count_flags(rows))
    log_choice(table, columns)
    return columns


def choose_roles(
    table: Table,
    cells: ColumnCells,
    options: ColumnOptions,
    *,
    labelled: bool = False,
    known: Columns | None = None,
    pairs: bool = True,
    ranks: bool | None = None,
) -> Columns:
    """The columns that the options name, else those `known` to a model, else the likely ones.

    Without `pairs`, only the options can name a second text. `ranks` says whether a trained model
    is known to score a text against a query; it is None in training.
    """
    known = known or Columns([])
    text, pair = table.named(options.text_column), table.named(options.text_pair_column)
    label = table.named(options.label_column) if labelled else []

    def free() -> ColumnCells:
        return {name: column for name, column in cells.items() if name not in text + pair + label}

    usual_pair = names.usual_pair(free())
    has_known = known.text and all(map(table.matches, known.text + known.text_pair))
    # No guess stands in for several joined columns, or for one half of a pair.
    is_irreplaceable = len(known.text) > 1 or (known.text_pair and not usual_pair)
    is_guessed = not (text or has_known or is_irreplaceable)
    if is_guessed and usual_pair and not (ranks or pair) and names.is_text_and_query(usual_pair):
        query, other = usual_pair
        if not pairs or len(cells[query]) > len(set(cells[query])) == 1:
            usual_pair = None
        elif ranks is False:
            raise UserError(
                f"{table.path}: this model may take a text or a pair. Give --text_column={other}, "
                f"or --text_column={query} --text_pair_column={other}."
            )
    if not is_guessed:
        text = text or list(map(table.find, known.text))
    elif usual_pair and pairs:
        text = [usual_pair[0]]
        if not (pair or any(map(table.matches, known.text_pair))):
            pair = [usual_pair[1]]
    elif usual_pair:
        raise table.error("choose one of the texts with --text_column.")
    else:
        text = [names.guess_text(table, free())]
    pair = pair or list(map(table.find, known.text_pair))
    if labelled and not label:
        label = [names.guess_label(table, free())]

    _check_header(table, cells, options, text[0], label, is_guessed and not options.label_column)
    if both := set(text + pair) & set(label):
        raise UserError(f"{table.path}: column {quoted(both.pop())} can't be both text and label.")
    return Columns([table.find(name) for name in text], pair, label)


def _role_flags(options: ColumnOptions) -> list[str | None]:
    return [options.text_column, options.text_pair_column, options.label_column]


def log_choice(table: Table, columns: Columns) -> None:
    roles = {"text": columns.text, "text_pair": columns.text_pair, "label": columns.label}
    flags = [f"--{role}_column={listed(chosen)}" for role, chosen in roles.items() if chosen]
    if columns.label:
        flags.append(f"--problem_type={columns.problem_type}")
    if unused := [name for name in table.columns if name and name not in columns.used]:
        flags.append(f"(not used: {listed(unused)})")
    logger.info(f"{table.path}: reading with {' '.join(flags)}")


def _check_header(
    table: Table,
    cells: ColumnCells,
    options: ColumnOptions,
    text: str,
    label: list[str],
    is_guessed: bool = False,
) -> None:
    """Columns that are guessed or given by number don't show that the first row is a header."""
    by_number = any(map(table.numbered, ",".join(filter(None, _role_flags(options))).split(",")))
    if (by_number or is_guessed) and not options.header and _may_be_data(table, cells, text, label):
        remedy = "--header" if by_number else "--text_column"
        raise table.error(f"this doesn't look like a header. If it is one, give {remedy}.")


def _may_be_data(table: Table, cells: ColumnCells, text: str, label: list[str]) -> bool:
    """Whether the header may be the first row of a file that has none, such as `Nice film,1`."""
    if table.header_line is None or names.is_text_name(text):
        return False
    if not label or to_number(label[0]) is not None or label[0] in cells[label[0]]:
        return True
    return not (names.is_named(label[0], names.LABELS) or names.looks_like_a_name(text))


def _problem_type(rows: Rows, label: list[str], separator: str, options: ColumnOptions) -> str:
    if len(label) > 1 and options.problem_type not in (None, "multi_label"):
        raise UserError(f"--problem_type={options.problem_type} takes one --label_column.")
    if options.problem_type:
        return options.problem_type
    if len(label) > 1 or options.label_separator:
        return "multi_label"
    if rows.labels and not any(rows.labels):
        raise UserError(f"{rows.path}: the label column {quoted(label[0])} is empty.")
    return labels.guess_problem_type(rows, separator, names.is_named(label[0], names.SCORES))


def read_rows(
    source: Source,
    columns: Columns,
    encoding: str = "utf-8",
    *,
    labelled: bool = True,
    known: Sequence[str] | None = None,
    flags: ColumnOptions | None = None,
) -> Rows:
    """The examples, whose labels are spelt as the `known` ones. Unless `labelled`, every row.

    `flags` may name other columns than those of training, or say whether there is a header.
    """
    flags = flags or ColumnOptions()
    has_header = names.header_test(flags.header, columns.text)
    table, lines, cells = load_cells(
        source, encoding, [*columns.used, *_role_flags(flags)], has_header
    )

    def find(flag: str | None, stored: list[str]) -> list[str]:
        is_other = flag not in (None, ",".join(stored))
        return table.named(flag) if is_other else list(map(table.find, stored))

    path, pair = table.path, find(flags.text_pair_column, columns.text_pair)
    is_lone = len(table.columns) == 1 and table.columns[0].casefold() in {*names.TEXTS, "column_1"}
    if is_lone and not pair and (table.is_plain_text or len(columns.text) == 1):
        text = [table.columns[0]]
    else:
        text = find(flags.text_column, columns.text)
    label = find(flags.label_column, columns.label) if labelled else []
    if text != columns.text:
        _check_header(table, cells, flags, text[0], label)
    rows = Rows(path, lines, _joined(cells, text), _joined(cells, pair) or None)
    rows.check_texts()
    if not label:
        return rows
    text_names, label_names = (
        {text[0].casefold(), *names.TEXTS},
        {label[-1].casefold(), *names.LABELS},
    )
    for line, words, name in zip(lines, cells[text[0]], cells[label[-1]], strict=True):
        if str(name).casefold() in label_names and str(words).casefold() in text_names:
            raise UserError(f"{path}, line {line}: this is a second header. Keep only one.")
    values: list[Any] = cells[label[0]]
    if len(label) > 1:
        each_row = zip(*(cells[name] for name in label), strict=True)
        keys = label if flags.label_column else columns.label
        values = [dict(zip(keys, row, strict=True)) for row in each_row]
    rows = dataclasses.replace(rows, labels=values)
    rows = rows.without(_rejected(cells, columns), 'the answer "reject" or "ignore"')
    return labels.read_labels(
        rows, columns.problem_type, columns.label_separator, columns.flags, known
    )


def _rejected(cells: ColumnCells, columns: Columns) -> list[bool]:
    """Whether each row was turned down in Prodigy. Not if the model reads the column `answer`."""
    by_name = {name.casefold(): column for name, column in cells.items()}
    verdicts = [str(cell).casefold() for cell in by_name.get("answer", ())]
    if (
        verdicts
        and set(verdicts) <= set(VERDICTS)
        and "answer" not in map(str.casefold, columns.used)
    ):
        return [verdict in ("reject", "ignore") for verdict in verdicts]
    return [False] * max(map(len, cells.values()))


def load_cells(
    source: Source, encoding: str, wanted: Sequence[str | None], has_header: HeaderTest
) -> tuple[Table, list[int], ColumnCells]:
    table = read_table(source, encoding, names.wanted(*wanted), has_header)
    lines, cells = table.cells(table.rows)
    if not lines:
        raise table.error("the table has no rows.")
    return table, lines, cells


def _joined(cells: ColumnCells, columns: list[str]) -> list[str]:
    """Each row's cells in these columns, as one text."""
    return [
        " ".join(cell if isinstance(cell, str) else " ".join(cell) for cell in row if cell)
        for row in zip(*(cells[name] for name in columns), strict=True)
    ]
