"""Runs the inputs of concurrent requests together, a batch at a time, beside the event loop."""

import asyncio
import collections
import contextlib
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_MOST_LINGER = 0.01  # seconds


class _Order:
    """One request's inputs, and their results so far."""

    def __init__(self, items: Sequence[Any], sizes: Sequence[int]) -> None:
        self.items, self.sizes = items, sizes
        self.waiting = sorted(range(len(items)), key=sizes.__getitem__)  # like lengths pack best
        self.results: dict[int, Any] = {}
        self.future: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()

    def add(self, index: int, result: Any) -> None:
        self.results[index] = result
        if len(self.results) == len(self.items) and not self.future.done():
            self.future.set_result([self.results[n] for n in range(len(self.items))])


_Entry = tuple[_Order, int]  # with the index of one of its inputs


class Batcher:
    """Requests take turns to put an input into a batch, so a large one holds no other up.

    `work` gives a result for each item of a batch, which ends once its sizes add up to `enough`.
    """

    def __init__(self, work: Callable[[list[Any]], Sequence[Any]], enough: int) -> None:
        self._work, self._enough, self._thread = work, enough, ThreadPoolExecutor(1)
        self._orders: collections.deque[_Order] = collections.deque()
        self._runner: asyncio.Task[None] | None = None
        self._arrival = asyncio.Event()
        self._unanswered: set[asyncio.Future[list[Any]]] = set()
        self._clients = 0  # the most requests that were open at once, since the last batch began

    def submit(self, items: Sequence[Any], sizes: Sequence[int]) -> asyncio.Future[list[Any]]:
        """The results of one or more items. Cancelling it drops those that have not started."""
        self._orders.append(order := _Order(items, sizes))
        self._unanswered.add(order.future)
        order.future.add_done_callback(self._unanswered.discard)
        self._clients = max(self._clients, len(self._unanswered))
        self._arrival.set()
        if not self._runner or self._runner.done():
            self._runner = asyncio.create_task(self._run_all())
        return order.future

    def close(self) -> None:
        self._thread.shutdown()

    async def _run_all(self) -> None:
        while batch := self._next_batch():
            start, self._clients = time.perf_counter(), len(self._unanswered)
            await self._run(batch)
            await self._linger(min((time.perf_counter() - start) / 2, _MOST_LINGER))

    def _next_batch(self) -> list[_Entry]:
        batch, size = [], 0
        while self._orders and size < self._enough:
            order = self._orders.popleft()
            if not order.future.done():  # else it has failed, or its client has left
                batch.append((order, index := order.waiting.pop()))
                size += order.sizes[index]
                if order.waiting:
                    self._orders.append(order)
        return batch

    async def _linger(self, seconds: float) -> None:
        """Clients that were just answered will soon ask again, and a full batch is more efficient.

        A lone client never waits, and nor does a full batch.
        """
        sizes = (order.sizes[index] for order in self._orders for index in order.waiting)
        if self._clients < 2 or any(n >= self._enough for n in itertools.accumulate(sizes)):
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while len(self._unanswered) < self._clients:
                    self._arrival.clear()
                    await self._arrival.wait()

    async def _run(self, batch: list[_Entry]) -> None:
        """A batch that fails is halved, until the request at fault is alone."""
        items = [order.items[index] for order, index in batch]
        outcome = await asyncio.get_running_loop().run_in_executor(self._thread, self._try, items)
        if not isinstance(outcome, Exception):
            for (order, index), result in zip(batch, outcome, strict=True):
                order.add(index, result)
            return
        orders = list(dict.fromkeys(order for order, _ in batch))
        if len(orders) > 1:
            for half in set(orders[::2]), set(orders[1::2]):
                await self._run([entry for entry in batch if entry[0] in half])
        elif not orders[0].future.done():
            orders[0].future.set_exception(outcome)

    def _try(self, items: list[Any]) -> Sequence[Any] | Exception:
        try:
            return self._work(items)
        except Exception as error:
            return error
        except BaseException as panic:  # of a tokenizer, in Rust
            return RuntimeError().with_traceback(panic.__traceback__)
