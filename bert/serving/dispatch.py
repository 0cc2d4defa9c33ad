"""The course of a request to the model: its place in the queue, its checks, and its turn."""

import asyncio
import codecs
import typing
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request

from bert.inference.inputs import Input, size_of
from bert.serving.batcher import Batcher
from bert.serving.metrics import Metrics
from bert.serving.options import ServerOptions
from bert.serving.places import BYTES_IN_PLACE, INPUTS_IN_PLACE, Places
from bert.serving.refusal import Refusal
from bert.serving.service import Item, Query, Service

_SECONDS_UNWATCHED = 0.1
_LONG_INPUT = 8192  # characters
_OVERHEAD = 12  # what an input's special tokens are worth in characters


class Dispatcher:
    def __init__(self, service: Service[Any], limits: ServerOptions) -> None:
        self.service, self.limits, self.places = service, limits, Places(limits.queue_size)
        self.metrics = Metrics(lambda: self.places.requests)
        self._routes = {path: (_decoder(route), route) for path, route in service.routes().items()}
        # An input can't be divided, so long ones run apart, where they keep no short one waiting.
        self._short = Batcher(self._run, service.batch_characters)
        self._long = Batcher(self._run, service.batch_characters)

    def close(self) -> None:
        self._short.close()
        self._long.close()

    async def answer(self, request: Request, path: str) -> Any:
        self._check_bytes(int(request.headers.get("content-length", 0)))
        with self.places.held() as need:
            decode, route = self._routes[path]
            query = route(self._counted(decode(await self._body(request, need))))
            sizes = self._checked_sizes(query.inputs)
            need(max((len(sizes) - 1) // INPUTS_IN_PLACE, sum(sizes) // BYTES_IN_PLACE))
            prompt = self.service.model.prompt if query.prompt is None else query.prompt
            self.service.check_direction(query.cutting)
            if self.service.cuts and query.cutting.truncate is False:
                await asyncio.to_thread(self.service.check_uncut, query.inputs, prompt)
            batcher = self._long if max(sizes) > _LONG_INPUT else self._short
            items = [(each, prompt) for each in query.inputs]
            results = batcher.submit(items, [size + _OVERHEAD for size in sizes])
            return query.respond(await _unless_client_leaves(request, results))

    async def _body(self, request: Request, need: Callable[[int], None]) -> bytes:
        body, seconds = bytearray(), self.limits.upload_seconds
        try:
            async with asyncio.timeout(seconds):
                async for part in request.stream():
                    body += part
                    self._check_bytes(len(body))
                    need(len(body) // BYTES_IN_PLACE)
        except TimeoutError:
            message = f"The body did not arrive in time (--upload_seconds={seconds:g})."
            raise Refusal(message, 408, connection="close") from None
        return bytes(body).removeprefix(codecs.BOM_UTF8)

    def _check_bytes(self, count: int) -> None:
        if count > (most := self.limits.max_request_bytes):
            raise Refusal(f"The request is too large (--max_request_bytes={most}). Divide it.", 413)

    def _check_count(self, count: int) -> None:
        most = self.limits.max_request_inputs
        if not 0 < count <= most:
            raise Refusal(
                f"The request has {count:,} inputs. Send from 1 to {most:,} (--max_request_inputs)."
            )

    def _counted(self, request: Any) -> Any:
        """Refuses a long list before any work on its items. A list of token ids is one input."""
        for value in msgspec.structs.astuple(request):
            if isinstance(value, list) and value and not isinstance(value[0], int):
                self._check_count(len(value))
        return request

    def _checked_sizes(self, inputs: Sequence[Input]) -> list[int]:
        self._check_count(len(inputs))
        longest, by_words = self.limits.max_input_characters, self.service.model.takes_words
        # A word of a list costs a token even if it is empty.
        sizes = [size_of(e) + (len(e) if by_words and isinstance(e, tuple) else 0) for e in inputs]
        self._check_bytes(sum(sizes))  # a query counts once for each passage
        for index, (each, size) in enumerate(zip(inputs, sizes, strict=True)):
            if size > longest:
                raise Refusal(
                    f"The input at index {index} has {size:,} characters "
                    f"(--max_input_characters={longest}). Divide it."
                )
            if problem := self.service.model.problem(each):
                raise Refusal(f"The input at index {index} {problem}")
        return sizes

    def _run(self, items: list[Item]) -> Sequence[Any]:
        self.metrics.batch_sizes.observe(len(items))
        return self.service.run(items)


def _decoder(route: Callable[[Any], Query]) -> Callable[[bytes], Any]:
    decode = msgspec.json.Decoder(typing.get_type_hints(route)["request"]).decode

    def read(body: bytes) -> Any:
        try:
            return decode(body)
        except msgspec.ValidationError as error:
            raise Refusal(f"{error}.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal(f"The body must be JSON in UTF-8: {error}.") from None

    return read


async def _unless_client_leaves(request: Request, results: asyncio.Future[list[Any]]) -> list[Any]:
    """Watching for that takes a task, which most requests are answered too soon to need."""
    pending: asyncio.TimerHandle | asyncio.Future[Any]

    def give_up(_: object) -> None:
        if not results.done():
            results.set_exception(ClientDisconnect())

    def watch() -> None:
        nonlocal pending
        pending = asyncio.ensure_future(request.receive())  # no other message follows the body
        pending.add_done_callback(give_up)

    pending = asyncio.get_running_loop().call_later(_SECONDS_UNWATCHED, watch)
    try:
        return await results
    finally:
        pending.cancel()
