"""Runs a function on all cores, in order and with only a few results in memory."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, TypeVar

from bert.ahead import map_ahead
from bert.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

_function: Callable[[Any], Any]  # set in each worker, so that it travels there only once


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map(function, items)` in `workers` processes; by default one for each core."""
    linux = sys.platform == "linux"
    workers = workers or (len(os.sched_getaffinity(0)) if linux else os.cpu_count() or 1)
    if workers == 1:
        yield from map(function, items)
        return
    # A spawned worker imports the main module again, and with it perhaps TensorFlow.
    context = multiprocessing.get_context("fork" if linux else "spawn")
    pool = ProcessPoolExecutor(workers, context, _start, (function,))
    try:
        yield from map_ahead(pool, _call, items, 2 * workers)
    except BrokenExecutor as error:
        raise UserError("A worker process was killed, perhaps for lack of memory.") from error


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _call(item: Any) -> Any:
    return _function(item)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
