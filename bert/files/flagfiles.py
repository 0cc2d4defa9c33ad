"""`--flagfile`, for files as people write them.

absl's own reader keeps a BOM, quotes and trailing comments as part of the flags.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from bert.errors import UserError
from bert.files import storage
from bert.files.lines import read_lines

_MOST_DEPTH = 20
_FLAG = re.compile(r"(--?[\w-]++)(\s*+=|\s|$)([^\0]*+)")
_QUOTED = re.compile(r"""\s*+("[^"]*+"|'[^']*+')(?:\s++(?:#.*+|\\))?""")
_ENDING = re.compile(r"\s#|\s\\$")  # a comment or a continuation, as in a shell


def with_flagfiles(arguments: Iterable[str], recipes: Path, depth: int = 0) -> Iterator[str]:
    """The arguments, with each flagfile's flags in its place. `recipes` holds named flagfiles."""
    words = iter(arguments)
    for word in words:
        name, equals, path = word.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield word
        elif not (path := path if equals else next(words, "")):
            raise UserError("--flagfile needs the name of a file.")
        elif depth == _MOST_DEPTH:
            raise UserError(f"{path} includes itself through --flagfile.")
        else:
            yield from with_flagfiles(_flags_in(_find(path, recipes)), recipes, depth + 1)


def _find(name: str, recipes: Path) -> str:
    path = os.path.expanduser(name)
    if re.search(r"[./\\]", path) or (storage.exists(path) and not storage.is_dir(path)):
        return path
    known = {file.stem: str(file) for file in recipes.glob("*.flags")}
    if name.lower() not in known:
        raise UserError(f"{name} is neither a flagfile nor a recipe ({', '.join(sorted(known))}).")
    return known[name.lower()]


def _flags_in(path: str) -> Iterator[str]:
    """A flag on each line, as absl has it, or as it is copied from a shell script."""
    for number, line in enumerate(map(str.strip, read_lines(path)), 1):
        if not line or line.startswith(("#", "//")):
            continue
        flag = _FLAG.fullmatch(line)
        name, mark, rest = flag.groups() if flag else ("", "", "")
        rest = rest if "=" in mark else mark + rest
        if in_quotes := _QUOTED.fullmatch(rest):
            yield f"{name}={in_quotes[1][1:-1]}"
            continue
        value = _ENDING.split(rest, maxsplit=1)[0].strip()
        if not flag or re.search(r"(^|\s)--\w", value):
            raise UserError(f"{path}, line {number}: write one flag on each line, as --name=value.")
        yield f"{name}={value}" if value or "=" in mark else name
