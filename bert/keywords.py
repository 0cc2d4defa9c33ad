"""Flags as Python's keywords: their values on the way in, and their names in errors."""

import contextlib
import difflib
import numbers
import os
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from bert.errors import UserError
from bert.options import Options

SomeOptions = TypeVar("SomeOptions", bound=Options)

_ARGUMENTS = {  # flags that an argument of another name stands for
    **dict.fromkeys(["train_file", "train_source", "train_target", "corpus"], "data"),
    **dict.fromkeys(["eval_file", "eval_source", "eval_target", "predict_file"], "eval_data"),
}
_SWITCHES = ("header", "overwrite_output_dir", "version_2_with_negative", "do_lower_case")
# Users' text stands in double quotes, and a command to run in backticks. Both stay as they are.
_FLAG = re.compile(r"""("[^"]*"|`[^`]*`)|(?<![\w/-])--([a-z]\w+)(?:=([a-z_]+\b(?![/=-]|\.\w)))?""")
_LINE = re.compile(r"^((?:eval_)?data\b[^,:]*), line (?=\d)")


def from_keywords(options_class: type[SomeOptions], keywords: Mapping[str, Any]) -> SomeOptions:
    """A path may be a `Path`, several names a list, and `a=1,b=2` a dict. `None` is the default."""
    fields, values = options_class.fields(), {}
    for name, value in keywords.items():
        if name not in fields:
            close = difflib.get_close_matches(name, fields, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise UserError(f"There is no setting {name}.{hint}")
        if value is not None:
            kind = fields[name].type
            values[name] = _as_flag(name, value, typing.get_args(kind) or (kind,))
    options = options_class(**values)
    options.check()
    return options


def as_path(value: Any, name: str) -> str:
    if not isinstance(value, str | os.PathLike) or value == "":
        raise UserError(f"{name} must be a name or a path, but it is {value!r:.60}.")
    return os.path.expanduser(value)


def _as_flag(name: str, value: Any, kinds: tuple[Any, ...]) -> Any:
    if isinstance(value, np.generic):  # as a parameter search gives them
        value = value.item()
    if str in kinds:
        if isinstance(value, Mapping):
            value = [f"{key}={each}" for key, each in value.items()]
        if isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        if isinstance(value, os.PathLike | str) or type(value) is int:
            return os.path.expanduser(str(value))
    if float in kinds and isinstance(value, numbers.Real) and not isinstance(value, bool):
        return float(value)
    if type(value) not in kinds:
        raise UserError(f"{name}={value!r:.60}: the value must be of type {kinds[0].__name__}.")
    return value


@contextlib.contextmanager
def in_keywords() -> Iterator[None]:
    """Rewords an error from the code that commands share: `--pooling=cls` as `pooling="cls"`."""
    try:
        yield
    except UserError as error:
        error.args = (_LINE.sub(r"\1, row ", _FLAG.sub(_keyword, str(error))),)
        raise


def _keyword(found: re.Match[str]) -> str:
    quoted, flag, value = found.groups()
    if quoted:
        return quoted
    name = _ARGUMENTS.get(flag, flag)
    if value:
        return f"{name}={value.title()}" if value in ("true", "false") else f'{name}="{value}"'
    if flag in ("noheader", "nodo_eval"):
        return f"{flag.removeprefix('no')}=False"
    return f"{name}=True" if flag in _SWITCHES and found.string[found.end() :][:1] != "=" else name
