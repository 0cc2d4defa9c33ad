"""Works ahead of a loop, in threads or processes, in order and with bounded memory."""

import collections
import math
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from typing import Any, TypeVar

from bert.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

_function: Callable[[Any], Any]  # set in each worker, so that it isn't pickled with every item


def chunked(
    items: Iterable[Item], size: Callable[[Item], int], enough: int, most_items: float = math.inf
) -> Iterator[list[Item]]:
    """Lists of items, each ending once its sizes add up to `enough`."""
    chunk: list[Item] = []
    total = 0
    for item in items:
        chunk.append(item)
        total += size(item)
        if len(chunk) == most_items or total >= enough:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def map_ahead(
    pool: Executor, function: Callable[[Any], Result], items: Iterable[Any], depth: int
) -> Iterator[Result]:
    """As `map`, with up to `depth` more results under way. It shuts the pool down at its end."""
    with pool:
        ready: collections.deque[Future[Result]] = collections.deque()
        for item in items:
            ready.append(pool.submit(function, item))
            if len(ready) > depth:
                yield ready.popleft().result()
        yield from (future.result() for future in ready)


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
