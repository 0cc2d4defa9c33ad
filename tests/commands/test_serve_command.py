"""`bert serve` as a process: its mistakes at the start, its log, and its end."""

import re
import signal
import socket
import subprocess
import sys
from unittest import mock

import pytest
from conftest import run_bert
from numpy.testing import assert_allclose
from servers import Client, reply_on, serving

import bert
from bert.runtime.engine import int8_problem
from bert.serving.access import Access


def test_a_taken_port_shows_before_tensorflow_loads():
    code = "import sys, bert.serve as s\ntry: s.main()\nfinally: print('tensorflow' in sys.modules)"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = "--init_checkpoint=any", f"--port={taken.getsockname()[1]}"
        done = subprocess.run([sys.executable, "-c", code, *flags], capture_output=True, text=True)
    assert done.stderr.startswith("error: Cannot listen on --host=127.0.0.1 --port=")
    assert done.stdout == "False\n"


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("entities", {"top_k": 3}, "--top_k has no effect on a bert.Tagger"),
        ("entities", {"tiktoken_file": __file__}, "--tiktoken_file has no effect on a bert.Tagger"),
        ("encoder", {"tiktoken_file": __file__}, "not one of tiktoken's tables"),
        ("encoder", {"queue_size": 0}, "at least 1"),
    ],
)
def test_mistakes_in_flags(models, model, flags, message):
    with pytest.raises(SystemExit, match=message):
        run_bert("serve", init_checkpoint=models / model, port=0, **flags)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(SystemExit, match=r'needs uvicorn.* pip install "\.\[serve\]"'):
        run_bert("serve", init_checkpoint="any", port=0)


def test_an_empty_key_opens_no_door(monkeypatch):
    monkeypatch.setenv("BERT_API_KEY", "")
    with pytest.raises(SystemExit, match="BERT_API_KEY is set, but is empty"):
        run_bert("serve", init_checkpoint="any", port=0)


def test_other_machines_without_a_key_bring_a_warning(caplog):
    listener = mock.Mock(getsockname=lambda: ("0.0.0.0", 8000))
    assert not Access.from_environment(listener).is_local and "Set BERT_API_KEY" in caplog.text


@pytest.mark.slow
def test_sigterm_finishes_what_was_accepted_and_the_log_has_no_text(models, monkeypatch):
    monkeypatch.setenv("BERT_API_KEY", "sesame")
    key, flags = {"authorization": "Bearer sesame"}, [f"--init_checkpoint={models}/encoder"]
    command = [sys.executable, "-m", "bert", "serve", "--port=0", *flags]
    with subprocess.Popen(
        command, stderr=subprocess.STDOUT, stdout=subprocess.PIPE, text=True
    ) as p:
        try:
            ready = next(line for line in p.stdout if line.startswith("Ready"))
            client = Client(int(re.fullmatch(r"Ready at http://127.0.0.1:(\d+)\n", ready)[1]))
            assert client.call("/embed", {"inputs": "private"}).status == 401
            assert client.call("/embed?private", b"private", **key).status == 422
            assert client.call("/private", **key).status == 404
            busy = client.send("/embed", {"inputs": ["private " * 20] * 2000}, **key)
            while "te_batch_next_size_count 0" in client.call("/metrics", **key).body:
                pass
            p.send_signal(signal.SIGTERM)
            assert len(reply_on(busy).body) == 2000
            log = p.communicate(timeout=60)[0]
        finally:
            p.kill()
    assert p.returncode == 0 and log.endswith("Stopped.\n")
    assert "private" not in log and "sesame" not in log


@pytest.mark.slow
@pytest.mark.skipif(bool(int8_problem("CPU")), reason="needs fast int8 products")
def test_int8(models):
    flags, text = {"precision": "int8", "batch_size": 1, "max_seq_length": 8}, "a good film"
    with serving(init_checkpoint=models / "encoder", **flags) as client:
        assert client.call("/info").body["model_dtype"] == "int8"
        (vector,) = client.post("/embed", inputs=text)
    assert_allclose(vector, bert.Embedder.load(models / "encoder", **flags).embed(text), atol=1e-6)
