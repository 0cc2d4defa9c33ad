"""How a user's mistake is worded and shown, and the one failure that is not shown."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import SupportsIndex


class UserError(ValueError):
    """A fault in the user's flags or files. The message names the cause, and the remedy if any."""


class Stopped(KeyboardInterrupt):
    """A signal has asked training to stop. It reaches the caller once the run is saved."""

    def __init__(self, signal: int) -> None:
        super().__init__()
        self.signal = signal


def quoted(value: object) -> str:
    """A user's value for a message: short, and with control characters spelled out."""
    text = str(value)
    shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[:60])
    return f'"{shown}..."' if len(text) > 60 else f'"{shown}"'


def listed(names: Sequence[str], limit: int = 20) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(quoted(name)[1:-1] for name in names[:limit]) + more


def counted(count: SupportsIndex, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


@contextlib.contextmanager
def ending_with_its_reader() -> Iterator[None]:
    """Exits quietly, with the status of SIGPIPE, once a reader such as `head` has had enough."""
    try:
        yield
        sys.stdout.flush()
    except (BrokenPipeError, UserError) as error:
        if not isinstance(error.__cause__ or error, BrokenPipeError):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit
        sys.exit(141)
