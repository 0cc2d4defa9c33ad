"""Ways to time a process. Each gives rates, so that higher is better, and its peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).absolute().parent
# Our commands have glibc keep freed memory, so the peers get the same.
PEER_PREFIX = ["env", "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={2**40}"]


class Timing(NamedTuple):
    who: str
    rates: list[float]
    gigabytes: float  # peak resident memory


def bert(command: str, **flags: object) -> list[str]:
    words = [f"--{name}={value}" for name, value in flags.items()]
    return [sys.executable, "-m", "bert", command, *words]


def python_call(set_up: str, command: str, **flags: object) -> list[str]:
    """`run_classifier` as a call in Python."""
    del flags["do_train"]
    keywords = json.loads(json.dumps(flags, default=str))
    call = f"bert.Classifier.train({keywords.pop('train_file')!r}, **{keywords})"
    return [sys.executable, "-c", f"import bert\n{set_up}\n{call}"]


def run(
    command: list, folder: Path | None = None, enough: Callable[[], bool] | None = None
) -> tuple[str, float]:
    """The output and peak gigabytes of a command, which is killed once there is `enough`."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log, cwd=folder)
        while not (ended := os.wait4(process.pid, os.WNOHANG if enough else 0))[0]:
            time.sleep(0.5)
            if enough and enough():
                os.kill(process.pid, 9)
        output.seek(0), log.seek(0)
        if ended[1] and not (enough and enough()):
            sys.exit(f"Failed: {' '.join(map(str, command))}\n{log.read()[-3000:]}")
        return output.read(), ended[2].ru_maxrss * 1024 / 1e9


def whole(who: str, command: list, count: int, repeats: int, folder: Path | None = None) -> Timing:
    """From a command's start to its end, in which it handles `count` things."""
    rates = []
    for _ in range(repeats):
        start = time.perf_counter()
        _, gigabytes = run(command, folder)
        rates.append(count / (time.perf_counter() - start))
    return Timing(who, rates, gigabytes)


def script(python: list[str], name: str, *arguments: object) -> Iterator[Timing]:
    """A script here that times itself, and prints [[who, rates], ...] as its last line."""
    output, gigabytes = run([*python, HERE / name, *arguments])
    for who, rates in json.loads(output.splitlines()[-1]):
        yield Timing(who, rates, gigabytes)


def training(
    command: str, folder: Path, intervals: int | None = 3, way: Callable = bert, **flags: object
) -> Timing:
    """Examples/s between the lines of a real run's `metrics.jsonl`. The first holds the start-up.

    The run is planned at its full length, and ended after that many intervals.
    """

    def rates() -> list[float]:
        path = folder / "metrics.jsonl"
        lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [line["examples_per_second"] for line in lines if "learning_rate" in line][1:]

    words = way(command, do_train=True, output_dir=folder, **flags)
    _, gigabytes = run(words, enough=(lambda: len(rates()) >= intervals) if intervals else None)
    return Timing("bert-toolkit", rates()[:intervals], gigabytes)


def repeated(work: Callable[[], object], count: int, repeats: int = 2) -> list[float]:
    """For the scripts: the rates of `work`, which handles `count` things, once it is warm."""
    work()
    rates = []
    for _ in range(100 if count == 1 else repeats):  # one thing is soon done
        start = time.perf_counter()
        work()
        rates.append(count / (time.perf_counter() - start))
    return rates
