"""JSON and JSON Lines through orjson, which is strict, within limits of size and nesting."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import orjson

from bert.errors import UserError
from bert.files import storage
from bert.files.lines import read_lines, read_pieces

MAX_JSON_BYTES = 1_000_000_000
MAX_SETTINGS_BYTES = 50_000_000  # room for a few hundred thousand labels
_LONG_NUMBER = re.compile(r"[:,\[]\s*-?\d{19}")
_ARRAY_REMEDY = "expected one JSON object on each line. An array converts with: jq -c '.[]'"


def read_json(path: str, encoding: str | None = None, *, limit: int = MAX_JSON_BYTES) -> Any:
    text = bytearray()
    for piece in read_pieces(path, encoding, 1 << 20):
        text += piece.encode()
        if len(text) > limit:
            raise UserError(f"{path} is over the limit of {limit:,} bytes for such a JSON file.")
    return _parse(text, path, 1, "JSON")


def read_settings(path: str, *, optional: bool = False) -> dict[str, Any]:
    """The object in a config, or in another of a model's small files."""
    if optional and not storage.exists(path):
        return {}
    if not isinstance(values := read_json(path, limit=MAX_SETTINGS_BYTES), dict):
        raise UserError(f"{path} should hold a JSON object.")
    return values


@contextlib.contextmanager
def expecting(problem: str, remedy: str) -> Iterator[None]:
    """For code that walks JSON as if it had the right shape: any other shape is a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise UserError(f"{problem} ({error!r:.200}). {remedy}") from error


def read_json_lines(path: str, encoding: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    return parse_objects(read_lines(path, encoding), path)


def is_json_lines(path: str, first_line: str) -> bool:
    named = path.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))
    return named or bool(re.match(r'\s*\{\s*"', first_line))


def parse_objects(lines: Iterable[str], path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The number and object of each line that isn't blank."""
    for number, line in enumerate(lines, 1):
        if start := line.lstrip()[:1]:
            if start != "{":
                raise UserError(f"{path}, line {number}: {_ARRAY_REMEDY}")
            record = _parse(line, path, number, "JSON Lines, with an object a line")
            # orjson rounds a whole number of over 64 bits, such as a long id, to a float.
            is_long = _LONG_NUMBER.search(line)
            yield number, json.loads(line, parse_int=_whole_number) if is_long else record


def json_line(value: Any) -> bytes:
    layout = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    return orjson.dumps(value, default=_digits, option=layout)


def _whole_number(digits: str) -> int | Decimal:
    return int(digits) if -(2**63) <= int(digits) < 2**64 else Decimal(digits)


def _digits(value: Any) -> orjson.Fragment:
    if not isinstance(value, Decimal):
        raise TypeError
    return orjson.Fragment(str(value))


def _parse(text: str | bytearray, path: str, first_line: int, expected: str) -> Any:
    try:
        value = orjson.loads(text)
        orjson.dumps([[value]])  # refuses what is too deep to write again inside a record
    except orjson.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise UserError(f"{place}: {error.msg}. The file must be {expected}.") from None
    except orjson.JSONEncodeError:
        raise UserError(
            f"{path}, line {first_line}: the JSON is nested over the limit of about 250 levels."
        ) from None
    return value
