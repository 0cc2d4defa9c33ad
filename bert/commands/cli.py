"""Turns a command's options into absl flags, runs it, and shows a user's mistake as one line."""

import dataclasses
import difflib
import logging
import os
import re
import sys
import textwrap
import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from absl import flags

from bert.config import CONFIGS
from bert.errors import Stopped, UserError, ending_with_its_reader
from bert.files.display import visible
from bert.files.flagfiles import with_flagfiles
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


class _TextOnly(logging.Formatter):
    """Messages quote users' files and strangers' models, and neither may steer the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))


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
    handler.setFormatter(_TextOnly())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with ending_with_its_reader():
            options = parse(options_class, sys.argv[1:])
            options.check()
            options.warn_of_idle_flags()
            function(options)
    except UserError as error:
        sys.exit(visible(f"error: {error}"))
    except Stopped as stop:
        sys.exit(128 + stop.signal)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def parse(options_class: type[CommandOptions], arguments: Sequence[str]) -> CommandOptions:
    values = flags.FlagValues()
    fields = options_class.fields().values()
    for field in fields:
        default = None if field.default is dataclasses.MISSING else field.default
        _DEFINE[_kind(field)](field.name, default, field.metadata["help"], flag_values=values)
    if "do_lower_case" in values:
        flags.DEFINE_alias("do_lower", "do_lower_case", flag_values=values)
    words = ["bert", *with_flagfiles(arguments, CONFIGS / "recipes")]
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


def _as_meant(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("--"):
        raise UserError(f"--{name} has no value before {value}. Write it as --{name}=VALUE.")
    return os.path.expanduser(value)  # shells leave the ~ in --flag=~/file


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
    fields = sorted(options_class.fields().values(), key=lambda field: field.name)
    for field in sorted(fields, key=lambda field: field.default is not dataclasses.MISSING):
        lines += [f"  --{field.name}", textwrap.indent(textwrap.fill(describe(field), 90), " " * 6)]
    return "\n".join(lines)
