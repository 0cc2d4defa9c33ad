"""Batches, turns, limits and failures, with a head whose passes the test holds back and sees."""

import contextlib
import json
import logging
import queue
import threading

import pytest
from servers import reply_on, running

import bert
from bert.serving.access import Access
from bert.serving.app import Application
from bert.serving.listener import listen
from bert.serving.options import ServerOptions
from bert.serving.records import RecordService

SECRET = "my private text"


class Echo(RecordService):
    """Answers a text with its capitals. A pass with "wait" in it stops until `go` is set."""

    def __init__(self, model):
        super().__init__(model)
        self.passes, self.waiting, self.go = [], queue.Queue(), threading.Event()

    def run(self, items):
        self.passes.append(texts := [text for text, _ in items])
        if any(text.startswith("wait") for text in texts):
            self.waiting.put(True)
            assert self.go.wait(60)
        if SECRET in texts:
            raise KeyError(texts)
        if "unfit" in texts:
            raise bert.UserError("This text is unfit.")
        return [text.upper() for text in texts]


@pytest.fixture(scope="module")
def model(models):
    return bert.Tagger.load(models / "entities")


@pytest.fixture
def echo(model):
    return Echo(model)


@pytest.fixture
def start(echo):
    def start(key=None, is_local=True, **limits):
        application = Application(echo, ServerOptions(**limits), Access(key, is_local))
        stack.enter_context(contextlib.closing(application))
        listener = stack.enter_context(listen("127.0.0.1", 0))
        return stack.enter_context(running(application.server(), listener))

    with contextlib.ExitStack() as stack:
        yield start
        echo.go.set()


def held(client, echo, text="wait"):
    """A request that keeps the model busy."""
    connection = client.send("/", {"inputs": text})
    echo.waiting.get(timeout=60)
    return connection


def test_requests_share_a_pass_and_those_at_fault_fail_alone(start, echo, caplog):
    client, texts = start(), [f"text {n}" for n in range(9)]
    first = held(client, echo)
    sent = [client.send("/", {"inputs": text}) for text in [SECRET, *texts, "unfit"]]
    client.wait_for_queue(12)
    with caplog.at_level(logging.DEBUG):
        echo.go.set()
        _, broken, *good, unfit = map(reply_on, [first, *sent])
    assert len(echo.passes[1]) == 11
    assert [each.body for each in good] == [text.upper() for text in texts]
    assert (unfit.status, unfit.body["error"]) == (422, "This text is unfit.")
    assert (broken.status, broken.body["error_type"]) == (500, "Backend")
    assert "KeyError" in caplog.text and "in run" in caplog.text
    assert "private" not in caplog.text + str(broken.body) and "unfit" not in caplog.text
    assert client.metric("te_request_success") == 10 and client.metric("te_request_count") == 12
    assert client.metric('te_request_failure{err="500"}') == 1


def test_a_small_request_goes_in_the_next_batch_of_a_huge_one(start, echo):
    client, texts = start(), [f"{n} {'a' * (n % 200)}" for n in range(2000)]
    first, huge = held(client, echo), client.send("/", {"inputs": texts})
    client.wait_for_queue(2)
    small = client.send("/", {"inputs": "small"})
    client.wait_for_queue(3)
    echo.go.set()
    assert [reply_on(e).body for e in (first, small, huge)][2] == [text.upper() for text in texts]
    assert "small" in echo.passes[1] and len(echo.passes) > 20


def test_one_long_text_keeps_no_short_one_waiting(start, echo):
    client = start()
    with contextlib.closing(held(client, echo, "wait " * 5000)):
        assert client.post("/", inputs="short") == "SHORT"


def test_the_work_of_a_client_that_left_is_dropped(start, echo):
    client = start()
    first, leaving = held(client, echo), client.send("/", {"inputs": "unwanted"})
    client.wait_for_queue(2)
    leaving.close()
    client.wait_for_queue(1)
    echo.go.set()
    assert reply_on(first).body == "WAIT" and client.post("/", inputs="next") == "NEXT"
    assert echo.passes == [["wait"], ["next"]]


def test_a_full_queue_refuses_at_once_and_large_requests_leave_room(start, echo):
    client, large = start(queue_size=12), {"inputs": ["a"] * 1000}
    sent = [held(client, echo), client.send("/", large)]
    client.wait_for_queue(2)
    assert client.call("/", {"inputs": ["a"] * 17}).status == 429
    sent.append(client.send("/", {"inputs": "small"}))
    client.wait_for_queue(3)
    status, body, headers = client.call("/", {"inputs": "one too many"})
    assert (status, body["error_type"], headers["retry-after"]) == (429, "Overloaded", "1")
    assert client.call("/health").status == 200
    echo.go.set()
    assert [reply_on(each).status for each in sent] == [200] * 3
    assert client.call("/", large).status == 200


def started_upload(client, length):
    connection = client.connect()
    connection.putrequest("POST", "/")
    connection.putheader("content-length", length)
    connection.endheaders(b'{"inputs": "')
    return connection


def test_limits_and_broken_bodies(start, echo, caplog):
    limits = {"max_request_bytes": 9000, "max_request_inputs": 3, "max_input_characters": 10}
    client = start(upload_seconds=0.2, **limits)
    assert reply_on(started_upload(client, 9001)).status == 413  # before the body is there
    assert client.call("/", iter([b" " * 5000] * 2)).status == 413  # in chunks, with no length
    assert reply_on(started_upload(client, 100)).status == 408
    started_upload(client, 100).close()
    assert "has 4 inputs" in client.refusal("/", inputs=["a"] * 4)
    assert "index 1 has 11 characters" in client.refusal("/", inputs=["a", "a" * 11])
    assert "characters" in client.refusal("/", inputs=[[""] * 100])
    nested = b'{"other": ' + b"[" * 8000
    for body in b"", b"inputs=a", b'{"inputs": "\xe9"}', rb'{"inputs": "\ud83d"}', b"[]", nested:
        assert client.call("/", body).status == 422
    with_mark = json.dumps({"inputs": ["é" * 10] * 3}, ensure_ascii=False).encode("utf-8-sig")
    assert client.call("/", with_mark).body == ["É" * 10] * 3
    client.wait_for_queue(0)
    assert len(echo.passes) == 1 and not caplog.text


def test_a_key_guards_all_but_the_page_and_the_health_check(start):
    client, body = start(key="sesame"), {"inputs": "a"}
    for given in "", "sesame", "Bearer sesam", "Basic sesame", "Bearer é":
        assert client.call("/", body, authorization=given).status == 401
    paths = "/", "/health", "/info", "/metrics", "/v1/models"
    assert [client.call(path).status for path in paths] == [200, 200, 401, 401, 401]
    assert client.call("/", body, authorization="Bearer sesame", host="example.test").body == "A"


def test_without_a_key_a_local_server_answers_only_to_its_own_name(start):
    client = start()
    for host in "localhost:8000", "127.0.0.1", "[::1]:80", "bert.localhost":
        assert client.call("/info", host=host).status == 200
    for host in "example.test", "localhost.example.test", "127.0.0.1.example.test":
        assert client.call("/", {"inputs": "a"}, host=host).status == 403
    assert start(is_local=False).call("/info", host="example.test").status == 200
