"""The one sheet of an .xlsx file, as rows of text."""

import datetime
import io
import re
import zipfile
from typing import Any

from bert.errors import UserError, listed
from bert.files import storage

MAX_BYTES = 1_000_000_000
MAX_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>')


def read_sheet(path: str) -> list[tuple[int, list[str]]]:
    """Each row with its number. A cell that is merged down several rows is in each of them."""
    import python_calamine as calamine

    file = io.BytesIO(storage.read_bytes(path, MAX_BYTES))
    try:
        with storage.explained("read", path):
            _check_size(path, file)
        file.seek(0)
        book = calamine.load_workbook(file)
        sheets = [
            book.get_sheet_by_name(sheet.name, load_merged_cells=True)
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
    except (zipfile.BadZipFile, RuntimeError, calamine.CalamineError) as error:
        raise UserError(
            f"{path} can't be read as a workbook ({error}). Save it as .xlsx, without a password."
        ) from None
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise UserError(f"{path} is empty.")
    if len(sheets) > 1:
        raise UserError(
            f"{path} has data on several sheets: {listed([sheet.name for sheet in sheets])}. Hide "
            "or delete all but one."
        )
    rows: list[Any] = sheets[0].to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in sheets[0].merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    for line, row in enumerate(rows, 1):
        for column, value in enumerate(row, 1):
            if isinstance(value, calamine.CellError):
                raise UserError(
                    f"{path}, line {line}: the formula in column {column} gives {value.value}. "
                    "Correct it, or clear the cell."
                )
    return [(line, list(map(_text, row))) for line, row in enumerate(rows, 1)]


def _check_size(path: str, file: io.BytesIO) -> None:
    """calamine takes memory for the whole rectangle up to the last row and column, or aborts."""
    with zipfile.ZipFile(file) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise UserError(f"{path} unpacks to over the limit of {MAX_BYTES:,} bytes. Use CSV.")
        for part in archive.infolist():
            with archive.open(part) as contents:
                cells = _FILLED_CELL.finditer(contents.read(part.file_size))
            height, columns = 0, {b"A"}
            for cell in cells:
                height = max(height, int(cell[2]))
                columns.add(cell[1])
            last = max(columns, key=lambda letters: (len(letters), letters))
            width = sum((letter - 64) * 26**place for place, letter in enumerate(last[::-1]))
            if height * width > MAX_CELLS:
                raise UserError(
                    f"{path}: a sheet reaches {last.decode()}{height}, which is over the limit of "
                    f"{MAX_CELLS:,} cells. Delete stray cells, or use CSV."
                )


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()  # as in JSON
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value).replace("\r\n", "\n").strip()
