"""Offers `bert serve` ten times the load that it can take, with bad and cut-off requests.

Usage: python -m scripts.reliability.overload [SECONDS]

For Linux. The server and its clients share one core. Time spent suspended does not count.
"""

import asyncio
import base64
import collections
import os
import random
import re
import resource
import socket
import struct
import sys
import time
from pathlib import Path

import numpy as np
import orjson
import uvloop

import bert
from scripts.benchmarks.http_client import Connection, Started, in_turns, post, started

MODEL, PATH = "sentence-transformers/all-MiniLM-L6-v2", "/v1/embeddings"
WORDS = (Path(__file__).parents[2] / "data/corpus.txt").read_text().split()
MARK, OVERLOAD = "confidential", 10
SUSPENDED_SECONDS = 5  # a longer gap between ticks is a suspension
BAD = [  # with the status that each must get, unless the queue is full
    (post(PATH, f'{{"input": "{MARK}'.encode()), 422),
    (post(PATH, f'{{"input": "{MARK}'.encode() + b'\xff"}'), 422),
    (post(PATH, orjson.dumps({"input": [MARK, None]})), 422),
    (post(PATH, orjson.dumps({"input": [[1, 2]]})), 422),
    (post(PATH, orjson.dumps({"input": [MARK] * 2049})), 422),
    (post(PATH, orjson.dumps({"input": MARK * 10_000})), 422),
    (post(f"/{MARK}", b"{}"), 404),
    (f"{MARK}\r\n\r\n".encode(), 400),
    (post(PATH, b"").replace(b"length: 0", b"length: 9000000"), 413),
    (post(PATH, b"").replace(b"length: 0", b"length: 9"), 408),
]


def request_for(texts: list[str]) -> bytes:
    return post(PATH, orjson.dumps({"input": texts, "encoding_format": "base64"}))


class Load:
    def __init__(self, server: Started, texts: list[str], vectors: np.ndarray) -> None:
        self.server, self.texts, self.vectors = server, texts, vectors
        self.idle: list[tuple[Connection, float]] = []
        self.counts: collections.Counter[str] = collections.Counter()
        self.tasks: set[asyncio.Task] = set()
        self.waits: dict[int, list[float]] = {200: [], 429: []}
        self.clock, self.suspensions, self.last_tick = 0.0, 0, time.monotonic()

    def from_proc(self, name: str) -> str:
        return Path(f"/proc/{self.server.process.pid}/{name}").read_text()

    async def capacity(self) -> float:
        """Requests for each second of the server's CPU time, from 32 clients that wait in turn."""

        def used() -> float:
            return sum(map(int, self.from_proc("stat").split()[13:15])) / os.sysconf("SC_CLK_TCK")

        before = used()
        await in_turns(self.server.port, [request_for([text]) for text in self.texts], 32)
        return len(self.texts) / (used() - before)

    async def offer(self, seconds: float) -> None:
        rate = OVERLOAD * await self.capacity()
        print(f"It takes {rate / OVERLOAD:.0f} requests/s, and gets {rate:.0f}.", flush=True)
        sent, memory, self.last_tick = 0, [], time.monotonic()
        while self.clock < seconds:
            await self.tick()
            while sent < rate * self.clock:
                (kind,) = random.choices([self.good, self.bad, self.cut_off], [92, 4, 4])
                self.tasks.add(task := asyncio.create_task(self.count(kind)))
                task.add_done_callback(self.tasks.discard)
                sent += 1
            if self.clock >= (len(memory) + 1) * seconds / 20:
                memory.append(int(re.search(r"VmRSS:\s*(\d+)", self.from_proc("status"))[1]) >> 10)
        while self.tasks and self.clock < seconds + 120:
            await self.tick()
        self.counts.update(["FAULT: no answer"] * len(self.tasks))
        print(f"Sent {sent:,} requests. Resident MiB, every {seconds / 20:g} s:", *memory)
        for status, waits in self.waits.items():
            middle, high = np.quantile(waits, [0.5, 0.99])
            print(f"Seconds to a {status}: median {middle:.2f}, 99th percentile {high:.2f}")

    async def tick(self) -> None:
        await asyncio.sleep(0.01)
        passed, self.last_tick = time.monotonic() - self.last_tick, time.monotonic()
        if passed < SUSPENDED_SECONDS:
            self.clock += passed
        else:
            self.suspensions += 1

    async def count(self, kind) -> None:
        suspensions = self.suspensions
        try:
            outcome = await kind()
        except (OSError, EOFError) as error:
            await asyncio.sleep(0.1)  # for a tick
            is_idle = self.suspensions > suspensions  # the server's own timers have run on
            outcome = "closed as idle during a suspension" if is_idle else f"FAULT: {error!r}"
        self.counts[outcome] += 1

    async def good(self) -> str:
        (size,) = random.choices([1, random.randint(2, 16), 200], [970, 29, 1])
        chosen, start = random.choices(range(len(self.texts)), k=size), self.clock
        while self.idle and time.monotonic() - self.idle[-1][1] > SUSPENDED_SECONDS:
            self.idle.pop()[0].writer.close()
        connection = self.idle.pop()[0] if self.idle else await Connection.open(self.server.port)
        status, body = await connection.exchange(request_for([self.texts[n] for n in chosen]))
        if status == 408:  # a suspension came between its headers and its body
            return "good: 408"
        self.idle.append((connection, time.monotonic()))
        if status not in self.waits:
            return f"FAULT: {status} for a good request"
        self.waits[status].append(self.clock - start)
        if status == 200:
            data = b"".join(base64.b64decode(e["embedding"]) for e in orjson.loads(body)["data"])
            found, own = np.frombuffer(data, "<f4"), self.vectors[chosen].ravel()
            if found.shape != own.shape or not np.allclose(found, own, 0, 1e-5):
                return "FAULT: not its own vectors"
        return f"good: {status}"

    async def bad(self) -> str:
        request, expected = random.choice(BAD)
        connection = await Connection.open(self.server.port)
        status, _ = await connection.exchange(request)
        connection.writer.close()
        return f"bad: {status}" if status in (expected, 429) else f"FAULT: {status}, not {expected}"

    async def cut_off(self) -> str:
        """Within the headers, within the body, or before the answer; half of them by a reset."""
        request = request_for(random.choices(self.texts, k=3))
        _, writer = await Connection.open(self.server.port)
        writer.write(request[: random.choice([30, len(request) - 9, len(request)])])
        await asyncio.sleep(random.random())
        if random.random() < 0.5 and not writer.is_closing():
            abrupt = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, abrupt)
        writer.close()
        return "cut off"


def main() -> None:
    seconds = float(sys.argv[1]) if sys.argv[1:] else 600
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    random.seed(0)
    texts = [" ".join([MARK, *random.sample(WORDS, random.randint(5, 120))]) for _ in range(500)]
    bert.tune_process()
    vectors = bert.Embedder.load(MODEL).embed(texts)
    command = [sys.executable, "-m", "bert", "serve", f"--init_checkpoint={MODEL}", "--port={port}"]
    with started(command) as server:
        uvloop.run((load := Load(server, texts, vectors)).offer(seconds))
        server.process.terminate()
        status = server.process.wait()
        server.log.seek(0)
        log = server.log.read()
    print(*(f"{count:9,} {outcome}" for outcome, count in sorted(load.counts.items())), sep="\n")
    print(f"{load.suspensions} suspensions. The server's exit status is {status}. Its log:\n{log}")
    sys.exit(bool(status or MARK in log or any("FAULT" in each for each in load.counts)))


if __name__ == "__main__":
    main()
