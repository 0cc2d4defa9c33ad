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
from bert.files.formats import extension
from bert.files.lines import read_lines, read_pieces

MAX_JSON_BYTES = 1_000_000_000
MAX_SETTINGS_BYTES = 50_000_000  # room for a few hundred thousand labels
_LONG_NUMBER = re.compile(r"[:,\[]\s*-?\d{19}")
_ARRAY_REMEDY = "expected one JSON object on each line, or a .json file of just an array."
_BETWEEN_ITEMS = re.compile(r"\s*[\[,]\s*")
_JSON_NAMES = ("jsonl", "ndjson", "json")


def read_json(path: str, encoding: str | None = None, *, limit: int = MAX_JSON_BYTES) -> Any:
    return _parse(_read_whole(path, encoding, limit), path, 1, "JSON")


def is_json_array(path: str, encoding: str | None) -> bool:
    if extension(path) not in _JSON_NAMES or storage.is_stream(path):
        return False
    return next(filter(None, map(str.lstrip, read_pieces(path, encoding, 100))), "")[:1] == "["


def read_json_array(path: str, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the line on which it starts."""
    text = _read_whole(path, encoding, MAX_JSON_BYTES).decode()
    count = len(_parse(text, path, 1, "a JSON array of objects"))
    decoder = json.JSONDecoder(parse_int=_whole_number)  # unlike orjson, it tells positions
    line, start, end = 1, 0, 0
    for number in range(1, count + 1):
        previous, start = start, next(_BETWEEN_ITEMS.finditer(text, end)).end()
        line += text.count("\n", previous, start)
        item, end = decoder.raw_decode(text, start)
        if not isinstance(item, dict):
            raise UserError(
                f"{path}, line {line}: item {number} of the array is {item!r:.40}. Each must be an "
                'object, such as {"text": "Good"}.'
            )
        yield line, item


def _read_whole(path: str, encoding: str | None, limit: int) -> bytearray:
    text = bytearray()
    for piece in read_pieces(path, encoding, 1 << 20):
        text += piece.encode()
        if len(text) > limit:
            raise UserError(f"{path} is over the limit of {limit:,} bytes for such a JSON file.")
    return text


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
    return extension(path) in _JSON_NAMES or bool(re.match(r'\s*\{\s*"', first_line))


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
