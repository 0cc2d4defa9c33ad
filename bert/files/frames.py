"""Tables that are in memory, or in a file that is not text, as rows of plain Python values."""

import dataclasses
import datetime
import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from bert.errors import UserError, listed
from bert.files import arrow, storage
from bert.files.formats import extension
from bert.files.json_files import is_json_array, json_line, read_json_array

Objects = Iterator[tuple[int, dict[str, Any]]]  # each row with its number, as JSON Lines gives it
_KINDS = "a data frame, a dataset, a list of dicts or of texts, or a dict of columns"


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """Stands where a path would. Messages call it by its `name`, and count its rows from 0."""

    name: str
    rows: list[dict[str, Any]] = dataclasses.field(repr=False)
    class_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # by column

    @classmethod
    def of(cls, data: Any, name: str) -> "Frame":
        """From a pandas or Polars frame, an Arrow table, a Hugging Face dataset, dicts or texts."""
        if isinstance(data, Frame):
            return data
        class_names = {}
        if _is_dataset(data):
            for column, feature in (data.features or {}).items():
                if names := getattr(getattr(feature, "feature", feature), "names", None):
                    class_names[column] = list(names)
            data = data.with_format(None)
        rows = []
        for record in _records(data, name):
            if isinstance(record, os.PathLike):
                raise UserError(
                    f"{name} is a list of paths. Give one file, or else the rows themselves."
                )
            rows.append(plain(record))
        if all(isinstance(row, str | None) for row in rows):
            rows = [{"text": row} for row in rows]
        for number, row in enumerate(rows):
            if not isinstance(row, dict):
                raise UserError(f"{name}, line {number}: found {row!r:.60}. Give {_KINDS}.")
        return cls(name, rows, class_names)

    def __str__(self) -> str:
        return self.name

    def objects(self) -> Objects:
        return enumerate(self.rows)


Source = str | Frame


def objects_of(source: Source, encoding: str | None = None) -> Objects | None:
    """The rows of a frame, a Parquet or Arrow file, or a JSON array. None for any other file."""
    if isinstance(source, Frame):
        return source.objects()
    if extension(source) in arrow.EXTENSIONS:
        return enumerate(map(plain, arrow.read_rows(source)), 1)
    return read_json_array(source, encoding) if is_json_array(source, encoding) else None


def digest(source: Source) -> str:
    """Of the contents."""
    if isinstance(source, str):
        return storage.digest(source)
    contents = hashlib.sha256()
    for row in source.rows:
        contents.update(json_line(row))
    return contents.hexdigest()[:16]


class Spelt(str):
    """A date or bytes as text. A format that has such types writes the `original`."""

    original: Any

    @classmethod
    def of(cls, original: Any, text: str) -> "Spelt":
        spelt = cls(text)
        spelt.original = original
        return spelt


def plain(value: Any) -> Any:
    """As JSON would hold it. NaN, NA and NaT are None, and dates are ISO text."""
    if type(value) is str:
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    for method in ("tolist", "to_list", "as_py"):  # NumPy's, Polars' and Arrow's own values
        if hasattr(value, method):
            return plain(getattr(value, method)())
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else Decimal(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = value if isinstance(value, list | tuple) else sorted(value, key=str)
        return list(map(plain, items))
    if isinstance(value, datetime.date | datetime.time):
        return Spelt.of(value, value.isoformat())
    if isinstance(value, bytes):
        return Spelt.of(value, value.decode(errors="replace"))
    return Spelt.of(value, str(value)) if isinstance(value, datetime.timedelta) else str(value)


def _is_dataset(data: Any) -> bool:
    return hasattr(data, "with_format") and hasattr(data, "features")


def _records(data: Any, name: str) -> Iterable[Any]:
    import narwhals

    try:
        data = narwhals.from_native(data, pass_through=True)
    except narwhals.exceptions.DuplicateError:
        raise UserError(f"{name}: two columns have the same name. Rename one.") from None
    if isinstance(data, narwhals.DataFrame | narwhals.LazyFrame):
        frame = data.collect() if isinstance(data, narwhals.LazyFrame) else data
        return frame.iter_rows(named=True)
    if isinstance(data, Mapping):
        if any(map(_is_dataset, data.values())):
            raise UserError(f"{name} has the splits {listed(list(data))}. Choose one, by its name.")
        columns = [list(column) if _is_many(column) else None for column in data.values()]
        if None in columns or len({len(column or ()) for column in columns}) > 1:
            raise UserError(f"{name}: a dict needs a list for each column, all of one length.")
        return (dict(zip(data, row, strict=True)) for row in zip(*columns, strict=True))
    if not _is_many(data):
        raise UserError(f"{name} is of the type {type(data).__name__}. Give {_KINDS}.")
    return data


def _is_many(data: Any) -> bool:
    return isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping)
