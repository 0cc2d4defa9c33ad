"""Lets a run finish its step and save when it is asked to stop."""

import contextlib
import signal
from collections.abc import Iterator


@contextlib.contextmanager
def deferred_stop() -> Iterator[list[int]]:
    """A list that gets the number of a SIGTERM or Ctrl-C. A second one acts at once, as usual."""
    received: list[int] = []

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def defer(number: int, frame: object) -> None:
        received.append(number)
        restore()

    earlier = {number: signal.signal(number, defer) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        restore()
