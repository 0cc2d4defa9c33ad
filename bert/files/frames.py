"""Tables that are in memory, or in a file that is not text, as rows of plain Python values."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

from bert.files import storage
from bert.files.json_files import json_line

Objects = Iterator[tuple[int, dict[str, Any]]]  # each row with its number, as JSON Lines gives it


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """Stands where a path would. Messages call it by its `name`, and count its rows from 0."""

    name: str
    rows: list[dict[str, Any]] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, data: Any, name: str) -> "Frame":
        """From a pandas or Polars frame, an Arrow table, a Hugging Face dataset, or dicts."""
        import narwhals

        if isinstance(data, list):
            return cls(name, data)
        return cls(name, narwhals.from_native(data, eager_only=True).rows(named=True))

    def __str__(self) -> str:
        return self.name

    def objects(self) -> Objects:
        return enumerate(self.rows)


Source = str | Frame


def digest(source: Source) -> str:
    """Of the contents."""
    if isinstance(source, str):
        return storage.digest(source)
    contents = hashlib.sha256()
    for row in source.rows:
        contents.update(json_line(row))
    return contents.hexdigest()[:16]
