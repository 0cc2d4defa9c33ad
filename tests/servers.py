"""`bert serve` in a thread of this process, and ways to call it."""

import base64
import contextlib
import http.client
import json
import re
import threading
import time
from typing import Any, NamedTuple

from bert.commands import cli
from bert.commands.serve import ServeOptions, open_server
from bert.serving.access import Access
from bert.serving.listener import listen


class Reply(NamedTuple):
    status: int
    body: Any
    headers: http.client.HTTPMessage


def reply_on(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        body = response.read().decode()
    is_json = response.headers["content-type"] == "application/json"
    return Reply(response.status, json.loads(body) if is_json else body, response.headers)


class Client(NamedTuple):
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def send(self, path, body=None, **headers):
        """The connection, whose reply is still to be read. Without a body it is a GET."""
        body = json.dumps(body) if isinstance(body, dict) else body
        (connection := self.connect()).request(
            "GET" if body is None else "POST", path, body, headers
        )
        return connection

    def call(self, path, body=None, **headers):
        return reply_on(self.send(path, body, **headers))

    def post(self, path, **fields):
        status, body, _ = self.call(path, fields)
        assert status == 200, body
        return body

    def refusal(self, path, **fields):
        status, body, _ = self.call(path, fields)
        assert status == 422, body
        return body["error"]["message"] if path.startswith("/v1") else body["error"]

    def metric(self, name):
        found = re.search(rf"(?m)^{re.escape(name)} (\S+)", self.call("/metrics").body)
        return float(found[1]) if found else 0

    def wait_for_queue(self, size):
        deadline = time.monotonic() + 60
        while self.metric("te_queue_size") != size:
            assert time.monotonic() < deadline
            time.sleep(0.005)


@contextlib.contextmanager
def running(server, listener):
    thread = threading.Thread(target=server.run, args=([listener],))
    client = Client(listener.getsockname()[1])
    thread.start()
    try:
        yield client
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def serving(*words, **flags):
    """On a free port, whatever the flags say."""
    options = cli.parse(ServeOptions, [*words, *(f"--{n}={value}" for n, value in flags.items())])
    with (
        listen("127.0.0.1", 0) as listener,
        open_server(options, Access.from_environment(listener)) as server,
        running(server, listener) as client,
    ):
        yield client


def write_byte_table(folder):
    """Stands in for one of tiktoken's tables. Each byte's id is 1000 more than the byte."""
    lines = (f"{base64.b64encode(bytes([n])).decode()} {1000 + n}\n" for n in range(256))
    (path := folder / "bytes.tiktoken").write_text("".join(lines))
    return path
