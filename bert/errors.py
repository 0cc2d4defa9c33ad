"""The one exception that commands show without a traceback, and the one that they don't show."""

import contextlib
import os
import sys
from collections.abc import Iterator


class UserError(ValueError):
    """A fault in the user's flags or files. The message names the cause, and the remedy if any."""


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
