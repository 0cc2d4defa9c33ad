"""Works ahead of a loop, in threads or processes, with bounded memory."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

Result = TypeVar("Result")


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
