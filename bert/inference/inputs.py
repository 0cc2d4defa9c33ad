"""What a predictor is given in Python: texts, pairs, lists of words, or the rows of a table."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bert.errors import UserError
from bert.files.frames import Frame, Source

Input = str | tuple[str, ...]  # a text, a pair of texts, or the words of a sentence
Inputs = Iterable[str | Sequence[str]]
_END: Any = object()


def as_source(data: Any, name: str) -> Source:
    return os.path.expanduser(data) if isinstance(data, str | os.PathLike) else Frame.of(data, name)


def table_or_texts(inputs: Any) -> tuple[Source | None, Any]:
    """The table that `inputs` is, if it is one, and else the inputs. A string is always a text."""
    if (
        isinstance(inputs, os.PathLike)
        or hasattr(type(inputs), "columns")
        or hasattr(inputs, "column_names")
    ):
        return as_source(inputs, "data"), None
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
        return None, inputs
    rest = iter(inputs)
    first = list(itertools.islice(rest, 1))
    if first and isinstance(first[0], Mapping):
        return Frame.of([*first, *rest], "data"), None
    return None, itertools.chain(first, rest)


def size_of(item: Input) -> int:
    return len(item) if isinstance(item, str) else sum(map(len, item))


def two_sides(inputs: Iterable[Input]) -> tuple[list[str], list[str] | None]:
    """The first texts and, if there are any, the second. A lone text's second is empty."""
    pairs = [(item, "") if isinstance(item, str) else item for item in inputs]
    second = [pair[1] for pair in pairs]
    return [pair[0] for pair in pairs], second if any(second) else None


def is_single(texts: object) -> bool:
    return texts is None or isinstance(texts, str)


def paired(first: Any, second: Any) -> Iterator[Any]:
    for texts in (first,) if second is None else (first, second):
        is_table = hasattr(texts, "columns")  # which would yield its columns' names
        if is_table or isinstance(texts, Mapping | bytes) or not isinstance(texts, Iterable):
            raise UserError(f"Give a string or an iterable of them, not {type(texts).__name__}.")
    if isinstance(first, str) and is_single(second):
        yield first if second is None else (first, second)
    elif second is None:
        yield from first
    elif isinstance(first, str) or isinstance(second, str):
        sides = (itertools.repeat(s) if isinstance(s, str) else s for s in (first, second))
        yield from zip(*sides, strict=False)
    else:
        for pair in itertools.zip_longest(first, second, fillvalue=_END):
            if pair[0] is _END or pair[1] is _END:
                raise UserError("The first and the second texts differ in number.")
            yield pair


def type_problem(item: object) -> str | None:
    for part in item if isinstance(item, tuple) else (item,):
        if not isinstance(part, str):
            return f"holds {part!r:.60}, which is not a string."
    return None
