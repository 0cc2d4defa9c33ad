"""Lets a run save when it is asked to stop: at the end of a step, or of an evaluation's batch."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bert.errors import Stopped
from bert.runtime.workers import Workers


@contextlib.contextmanager
def deferred_stop(workers: Workers, signals: Sequence[int]) -> Iterator[Callable[..., bool]]:
    """Gives `poll`, which all workers call together. A second signal acts at once, as usual."""
    received: list[int] = []

    def poll(wish: bool = False) -> bool:
        """Raises `Stopped` if any worker has had a signal. Else says whether any has the wish."""
        own = np.array([wish, *(number in received for number in signals)], np.int32)
        wishes, *counts = workers.sum(own)
        if any(counts):
            raise Stopped(signals[int(np.argmax(counts))])
        return bool(wishes)

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def defer(number: int, frame: object) -> None:
        received.append(number)
        restore()

    gets_signals = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, defer) for number in signals if gets_signals}
    idle, workers.between_batches = workers.between_batches, poll
    try:
        yield poll
    finally:
        workers.between_batches = idle
        restore()
