"""Headless Chromium, and a tab of it that a test can drive by the DevTools protocol."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess

import pytest


def chromium(folder, *flags):
    """The command, with its profile in `folder`."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on the PATH")
    return [
        *(program, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        *(f"--user-data-dir={folder / 'profile'}", "--hide-scrollbars", *flags),
    ]


class Tab:
    def __init__(self, process):
        self.events, self._process, self._ids, self._session = [], process, itertools.count(), {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Network", "Runtime", "Log":
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        message = {"id": next(self._ids), "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._read()).get("id") != message["id"]:
            self.events.append(reply)
        return reply["result"]

    def _read(self):
        return json.loads(b"".join(iter(lambda: self._process.stdout.read(1).strip(b"\0"), b"")))

    def open(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not self.seen("Page.loadEventFired"):
            self.events.append(self._read())

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, code):
        reply = self.call(
            "Runtime.evaluate", expression=code, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")


@contextlib.contextmanager
def open_tab(folder):
    # Chromium reads commands at descriptor 3, and answers at 4.
    redirect = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
    command = ["sh", "-c", redirect, "sh", *chromium(folder, "--remote-debugging-pipe")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()
