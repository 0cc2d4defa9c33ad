"""Splits the lines of a CoNLL file into cells, and into the blocks between blank lines."""

import itertools
import re
from collections import Counter

from bert.errors import UserError
from bert.tables.header import Header, NumberedCells
from bert.tables.separated import QUOTED_CELL, split_rows

Block = list[NumberedCells]
ENTITY_TAG = re.compile(r"O|[BIESLUM][-_].+|.+[-_][BIESLUM]", re.IGNORECASE)
_HASHES = re.compile(r"#+[ \t]")
_QUOTED = re.compile(QUOTED_CELL)


def read_blocks(path: str, lines: list[str], header: Header | None) -> tuple[list[Block], int]:
    """The runs of lines without their comments, and the count of columns that they all have."""
    start = header.line if header else 0
    if header and header.separator:
        rows = list(split_rows(path, lines[start:], header.separator, "quoted", start=start + 1))
    else:
        rows = _unquoted([(n, cells_of(line)) for n, line in enumerate(lines[start:], start + 1)])
    plain = [
        (n, row) for n, row in rows if "".join(row).strip() and not _HASHES.match(lines[n - 1])
    ]
    widths = Counter(len(cells) for _, cells in plain or rows if any(cells))
    width = len(header.cells) if header else max(widths, key=widths.__getitem__, default=0)
    has_tabs = bool(plain) and "\t" in lines[plain[0][0] - 1]
    usual = [row for row in plain if len(row[1]) == width]
    endings = {cells[-1] for _, cells in usual}
    # Beside a second column of such tags, a short line may have lost its own.
    may_be_ragged = has_tabs and not header and width > 2 and not entity_tags(usual, -2)

    def is_filled(row: NumberedCells) -> bool:  # where there are no tags, U+3000 alone is a word
        return any(row[1]) if width == 1 else any(map(str.strip, row[1]))

    def is_comment(row: NumberedCells) -> bool:  # `#` may be a word too
        line, cells = lines[row[0] - 1], row[1]
        if not _HASHES.match(line):
            return False
        if has_tabs and "\t" in line:
            return cells[-1] not in endings and (len(cells) != width or " " in cells[0])
        return len(cells) != width or has_tabs or "=" in line

    def fitted(number: int, cells: list[str]) -> NumberedCells:
        if len(cells) == width:
            return number, cells
        line, is_tag = lines[number - 1], ENTITY_TAG.fullmatch(cells[-1])
        is_space = line.startswith((" \t", "  ")) and len(cells) == width - 1
        if is_space and (is_tag or cells[-1] in endings):
            return number, [" ", *cells]
        if may_be_ragged and is_tag and len(cells) > 2 and line[0] not in " \t":
            return number, [*(cells[:-1] + [""] * width)[: width - 1], cells[-1]]
        others = "the header has" if header else "most lines have"
        raise UserError(
            f"{path}, line {number}: {len(cells)} columns, but {others} {width}. Each line"
            " holds one word and its tag, with a blank line after a sentence."
        )

    runs = (run for filled, run in itertools.groupby(rows, is_filled) if filled)
    blocks = ([fitted(*row) for row in itertools.dropwhile(is_comment, run)] for run in runs)
    return list(filter(None, blocks)), width


def entity_tags(rows: Block, column: int) -> set[str]:
    """The column's distinct cells, if all are such as O and B-PER."""
    tags = {cells[column].strip() for _, cells in rows}
    return tags if all(map(ENTITY_TAG.fullmatch, tags)) else set()


def cells_of(line: str) -> list[str]:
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
