"""Kills every training command at random moments, and compares each rerun with an unbroken run.

Usage: python -m scripts.reliability.kills [KILLS [RUN ...]]

A moment is one of the run's changes to its files, which nearly all belong to saves. Every other
kill comes up to 50 ms later, and so anywhere.
"""

import functools
import itertools
import random
import signal
import sys
import tempfile
from pathlib import Path

from scripts.reliability.processes import Process, kill_self, on_file_changes
from scripts.reliability.runs import outcome, tiny_runs

MORE_FLAGS = {"records": {"precision": "float16"}, "tagger": {"micro_batch_size": 3}}


def log_changes() -> None:
    on_file_changes(lambda path: print("Changing", path, file=sys.stderr))


def kill_at(change: int, delay: float) -> None:
    numbers = itertools.count()
    on_file_changes(lambda _: next(numbers) == change and kill_self(delay))


def check(name: str, command: str, flags: dict, kills: int, folder: Path) -> int:
    """The number of reruns that differ."""
    unbroken = Process(command, flags, folder / "unbroken", prepare=log_changes)
    unbroken.finish()
    expected, changes = outcome(folder / "unbroken"), unbroken.log.count("Changing")
    chance, landed, in_saves, failures = random.Random(name), 0, 0, 0
    for trial in itertools.count():
        if landed == kills:
            break
        place, moment = folder / str(trial), (chance.randrange(changes), chance.uniform(0, 0.05))
        kill = functools.partial(kill_at, moment[0], moment[1] * (trial % 2))
        if (killed := Process(command, flags, place, prepare=kill)).wait() != -signal.SIGKILL:
            killed.finish()  # it ended before the kill came
            continue
        landed += 1
        in_saves += is_half_saved(place / "out")
        Process(command, flags, place).finish()
        found = outcome(place)
        if differing := [n for n in expected | found if found.get(n) != expected.get(n)]:
            failures += 1
            print(f"{name}, killed at {kill.args}: differences in {', '.join(differing)}")
    print(f"{name}: {kills} kills, {in_saves} inside a write; {failures} reruns differ", flush=True)
    return failures


def is_half_saved(out: Path) -> bool:
    files = len(list(out.glob("model.ckpt-*")))
    return any(out.rglob(".*.partial")) or files != 3 * len(list(out.glob("model.ckpt-*.json")))


def main(kills: str = "50", *names: str) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, failures = Path(temporary), 0
        runs = tiny_runs(folder)
        for index, name in enumerate(names := names or tuple(runs)):
            command, flags = runs[name]
            share = len(range(index, int(kills), len(names)))
            failures += check(
                name, command, flags | MORE_FLAGS.get(name, {}), share, folder / f"{name}-runs"
            )
    sys.exit(failures)


if __name__ == "__main__":
    main(*sys.argv[1:])
