"""Turns a command's options into absl flags, runs it, and shows a user's mistake as one line."""

import dataclasses
import difflib
import logging
import os
import re
import sys
import textwrap
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from absl import flags

from bert.errors import UserError, ending_with_its_reader
from bert.files.lines import read_lines
from bert.options import Options

CommandOptions = TypeVar("CommandOptions", bound=Options)

_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    float: flags.DEFINE_float,
    int: flags.DEFINE_integer,
    str: flags.DEFINE_string,
}
# What people who come from transformers type, and our flag for it.
_OTHER_SPELLINGS = {
    "model_name_or_path": "init_checkpoint",
    "seed": "random_seed",
    "max_length": "max_seq_length",
    "max_steps": "num_train_steps",
    "per_device_train_batch_size": "train_batch_size",
    "gradient_accumulation_steps": "micro_batch_size",
    "validation_file": "eval_file",
    "test_file": "predict_file",
    "warmup_ratio": "warmup_proportion",
    "fp16": "precision",
    "bf16": "precision",
}
_BOOLEAN = re.compile(r"true|false|t|f|1|0", re.IGNORECASE)
_MOST_FLAGFILE_DEPTH = 20


def run(
    options_class: type[CommandOptions],
    function: Callable[[CommandOptions], object],
    doc: str | None,
) -> None:
    """Calls `function` with the options that the command line gives."""
    if {"-h", "--help", "--helpfull"} & set(sys.argv[1:]):
        with ending_with_its_reader():
            print(doc, _help(options_class), sep="\n")
        return
    logger, handler = logging.getLogger("bert"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with ending_with_its_reader():
            function(parse(options_class, sys.argv[1:]))
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def parse(options_class: type[CommandOptions], arguments: Sequence[str]) -> CommandOptions:
    values = flags.FlagValues()
    fields = _fields(options_class)
    for field in fields:
        default = None if field.default is dataclasses.MISSING else field.default
        _DEFINE[_kind(field)](field.name, default, field.metadata["help"], flag_values=values)
    if "do_lower_case" in values:
        flags.DEFINE_alias("do_lower", "do_lower_case", flag_values=values)
    words = ["bert", *_with_flagfiles(arguments)]
    try:
        strays = values(words)[1:]
    except flags.UnrecognizedFlagError as error:
        raise UserError(_unknown_flag(error.flagname, list(values))) from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    if strays:
        raise UserError(_stray_word(strays[0], words))
    given = {field.name: _as_meant(field.name, values[field.name].value) for field in fields}
    required = [field.name for field in fields if field.default is dataclasses.MISSING]
    if missing := [f"--{name}" for name in required if not given[name]]:
        raise UserError(f"{', '.join(missing)} must be given. --help lists the flags.")
    # An empty value, as in --init_checkpoint=, means none to the original's scripts too.
    return options_class(**{name: value for name, value in given.items() if value != ""})


def _with_flagfiles(arguments: Iterable[str], depth: int = 0) -> Iterator[str]:
    """absl's own reader takes a BOM for a word, and quotes or a comment for part of a value."""
    words = iter(arguments)
    for word in words:
        name, equals, path = word.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield word
        elif not (path := path if equals else next(words, "")):
            raise UserError("--flagfile needs the name of a file.")
        elif depth == _MOST_FLAGFILE_DEPTH:
            raise UserError(f"{path} includes itself through --flagfile.")
        else:
            yield from _with_flagfiles(_flags_in(os.path.expanduser(path)), depth + 1)


def _flags_in(path: str) -> Iterator[str]:
    """A flag on each line, as absl has it, or as it is copied from a shell script."""
    for number, line in enumerate(map(str.strip, read_lines(path)), 1):
        if not line or line.startswith(("#", "//")):
            continue
        bare = re.split(r"\s#\s|\s\\$", line)[0].rstrip()  # without a comment or a continuation
        flag = re.fullmatch(r"(--?[\w-]+)(?:(?:\s*=|\s)\s*(.*))?", bare)
        if not flag or re.search(r"(^|\s)--\w", flag[2] or ""):
            raise UserError(f"{path}, line {number}: write one flag on each line, as --name=value.")
        name, value = flag.groups()
        yield name if value is None else f"{name}=" + re.sub(r"""^(["'])(.*)\1$""", r"\2", value)


def _as_meant(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("--"):
        raise UserError(f"--{name} has no value before {value}. Write it as --{name}=VALUE.")
    return os.path.expanduser(value)  # shells leave the ~ in --flag=~/file


def _fields(options_class: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(options_class)


def _kind(field: dataclasses.Field[Any]) -> Any:
    return (typing.get_args(field.type) or [field.type])[0]


def _unknown_flag(name: str, known: list[str]) -> str:
    meant = _OTHER_SPELLINGS.get(name, name.replace("-", "_"))
    if close := difflib.get_close_matches(meant, known, n=1):
        return f"unknown flag --{name}. Did you mean --{close[0]}?"
    return f"unknown flag --{name}. --help lists the flags."


def _stray_word(word: str, words: list[str]) -> str:
    before = words[words.index(word, 1) - 1]
    if before.startswith("-") and "=" not in before and _BOOLEAN.fullmatch(word):
        return f'"{before} {word}": a true-or-false flag takes no space. Write {before}={word}.'
    return f'unexpected word "{word}". Write flags as --name=value, and quote values with spaces.'


def describe(field: dataclasses.Field[Any]) -> str:
    text = field.metadata["help"]
    if field.metadata["choices"]:
        text += f" One of {', '.join(field.metadata['choices'])}."
    if field.default is dataclasses.MISSING:
        text += " Required."
    elif field.default is not None and field.default is not False:
        text += f" Default: {field.default}."
    return text


def _help(options_class: type[Options]) -> str:
    lines = []
    for field in sorted(_fields(options_class), key=lambda field: field.name):
        lines += [f"  --{field.name}", textwrap.indent(textwrap.fill(describe(field), 90), " " * 6)]
    return "\n".join(lines)
