"""JSON and JSON Lines through orjson, which is strict and refuses nesting deeper than 1024."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from bert.errors import UserError
from bert.files.lines import read_lines

MAX_JSON_BYTES = 1_000_000_000


def read_json(path: str, encoding: str = "utf-8", *, limit: int = MAX_JSON_BYTES) -> Any:
    text = bytearray()
    for line in read_lines(path, encoding, limit=limit):
        text += line.encode() + b"\n"
        if len(text) > limit:
            raise UserError(f"{path} is over the limit of {limit:,} bytes for a JSON file.")
    return _parse(text, path, 1, "JSON")


def read_json_lines(path: str, encoding: str = "utf-8") -> Iterator[tuple[int, Any]]:
    """The number and value of each line that isn't blank."""
    return _parse_lines(read_lines(path, encoding), path)


def is_json_lines(path: str, first_line: str) -> bool:
    named = path.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))
    return named or first_line.lstrip().startswith('{"')


def parse_objects(lines: Iterable[str], path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The number and object of each line that isn't blank."""
    for number, value in _parse_lines(lines, path):
        if not isinstance(value, dict):
            raise UserError(
                f"{path}, line {number}: expected one JSON object on each line. An array of"
                " objects converts with: jq -c '.[]'"
            )
        yield number, value


def _parse_lines(lines: Iterable[str], path: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        if line and not line.isspace():
            yield number, _parse(line, path, number, "JSON Lines, with one value on each line")


def _parse(text: str | bytearray, path: str, first_line: int, expected: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise UserError(f"{place}: {error.msg}. The file must be {expected}.") from None
