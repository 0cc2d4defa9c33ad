"""Runs `bert` commands as real processes, forked from one that has already imported TensorFlow."""

import json
import multiprocessing
import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from bert.__main__ import main

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["bert.tasks.job", "sklearn.metrics"])


class Process:
    """It runs in `folder`, and logs to the file `log` there. `prepare` is called in it first."""

    def __init__(self, command, flags, folder: Path, environment=None, prepare=None, log="log"):
        folder.mkdir(parents=True, exist_ok=True)
        self._log = folder / log
        words = [command, *(f"--{name}={value}" for name, value in flags.items())]
        arguments = words, folder, self._log, environment or {}, prepare
        self._process = _CONTEXT.Process(target=_run, args=arguments)
        self._process.start()

    @property
    def log(self) -> str:
        return self._log.read_text()

    def wait(self, seconds: float = 600) -> int:
        self._process.join(seconds)
        if self._process.exitcode is None:
            self._process.kill()
            raise TimeoutError(f"Still running after {seconds} s:\n{self.log}")
        return self._process.exitcode

    def finish(self) -> None:
        if status := self.wait():
            raise RuntimeError(f"Exit status {status}:\n{self.log}")


def _run(words, folder, log, environment, prepare) -> None:
    os.chdir(folder)
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    sys.argv = ["bert", *words]
    if prepare:
        prepare()
    main()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [stack.enter_context(server).getsockname()[1] for server in servers]


def tf_configs(count: int) -> list[dict[str, str]]:
    """An environment for each of several workers on this machine."""
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(count)]}
    tasks = ({"type": "worker", "index": index} for index in range(count))
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


def on_file_changes(action) -> None:
    """Calls `action(path)` just before this process writes, renames or removes a file in out/."""
    folder = os.path.realpath("out")

    def hook(event, arguments) -> None:
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.rename", "os.remove"):
            path = os.path.realpath(str(arguments[1 if event == "os.rename" else 0]))
            if path.startswith(folder):
                action(path)

    sys.addaudithook(hook)


def kill_self(delay: float = 0.0, number: int = signal.SIGKILL) -> None:
    if delay:
        threading.Timer(delay, kill_self, (0.0, number)).start()
    else:
        os.kill(os.getpid(), number)
