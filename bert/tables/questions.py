"""Questions from any source: SQuAD's JSON, or a table with a row for each question."""

import re
from typing import Any

from bert.files.frames import Source
from bert.files.squad import COLUMNS, Squad, from_rows, read_squad
from bert.tables.labels import literal
from bert.tables.table import is_table, read_table

_ARRAY = re.compile(r"array\((\[.*?\])(,\s+dtype=[^)]*)?\)", re.DOTALL)  # as pandas saves one


def read_questions(source: Source, encoding: str = "utf-8") -> Squad:
    if not isinstance(source, str) or not is_table(source):
        return read_squad(source, encoding)
    table = read_table(source, encoding, COLUMNS)
    return from_rows(source, ((line, _parsed(fields)) for line, fields in table.rows))


def _parsed(fields: dict[str, Any]) -> dict[str, Any]:
    """A cell of `answers` may spell a list or an object, in JSON or Python."""
    for name, cell in fields.items():
        if name.casefold() == "answers" and isinstance(cell, str) and cell.startswith(("[", "{")):
            fields[name] = literal(_ARRAY.sub(r"\1", cell))
    return fields
