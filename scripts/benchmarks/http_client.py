"""A server in a process of its own, and a client that takes little of the cores that they share."""

import asyncio
import contextlib
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from typing import IO, NamedTuple, Self


class Started(NamedTuple):
    port: int
    process: subprocess.Popen
    log: IO[str]


@contextlib.contextmanager
def started(command: list[str]) -> Iterator[Started]:
    """Runs a server, whose command has {port} in it, and waits until /health answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [word.replace("{port}", str(port)) for word in command]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(words, stdout=log, stderr=log) as process,
    ):
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.2)
            else:
                log.seek(0)
                raise SystemExit(f"Failed: {' '.join(words)}\n{log.read()[-3000:]}")
            yield Started(port, process, log)
        finally:
            process.terminate()


def post(path: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, port: int) -> Self:
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    async def exchange(self, request: bytes) -> tuple[int, bytes]:
        """The response's status and body."""
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: (\d+)", head)
        return int(head[9:12]), await self.reader.readexactly(int(length[1]))


async def in_turns(
    port: int, requests: list[bytes], clients: int
) -> tuple[list[float], list[bytes]]:
    """The seconds and the answer of each request. A client sends when its last one is answered."""
    waiting, seconds, answers = enumerate(requests), [0.0] * len(requests), [b""] * len(requests)

    async def client() -> None:
        connection = await Connection.open(port)
        for index, request in waiting:
            start = time.perf_counter()
            status, answers[index] = await connection.exchange(request)
            seconds[index] = time.perf_counter() - start
            assert status == 200, answers[index]
        connection.writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return seconds, answers
