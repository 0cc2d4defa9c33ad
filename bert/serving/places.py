"""The limit on the queue, which bounds a server's memory and its clients' wait."""

import contextlib
from collections.abc import Callable, Iterator

from bert.serving.refusal import Refusal

BYTES_IN_PLACE, INPUTS_IN_PLACE = 65_536, 16
_FOR_LARGE = 0.75


class Places:
    """A request holds one from its headers to its answer, and more as it turns out to be large.

    Those further places come from a part of the queue only, so small requests still get in. A lone
    large request gets in whatever its size.
    """

    def __init__(self, size: int) -> None:
        self.size, self.requests, self.further = size, 0, 0

    @contextlib.contextmanager
    def held(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that says how many further places the request needs."""
        share, own = int(self.size * _FOR_LARGE), 0

        def need(count: int) -> None:
            nonlocal own
            if (more := min(count, share) - own) > 0:
                self._require(self.further + more <= share and self._has_room(more))
                self.further += more
                own += more

        self._require(self._has_room(1))
        self.requests += 1
        try:
            yield need
        finally:
            self.requests -= 1
            self.further -= own

    def _has_room(self, count: int) -> bool:
        return self.requests + self.further + count <= self.size

    def _require(self, has_room: bool) -> None:
        if not has_room:
            message = f"The queue is full (--queue_size={self.size}). Try again soon."
            raise Refusal(message, 429, retry_after="1")
