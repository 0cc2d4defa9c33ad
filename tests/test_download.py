"""The download script, against a server on loopback."""

import http.server
import io
import os
import pathlib
import subprocess
import sys
import threading
import zipfile

import pytest

from bert.tasks.classification.glue import load_task

SCRIPT = pathlib.Path(__file__).parents[1] / "scripts" / "download_data.py"
TRAIN = b"sentence\tlabel\nfine\t1\n"


@pytest.fixture
def download(tmp_path):
    """Runs the script. Each file name has a list of replies: a body, a status, or a cut body."""
    replies = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            queue = replies.get(self.path.rpartition("/")[2])
            reply = queue.pop(0) if queue else 404
            if isinstance(reply, int):
                return self.send_error(reply)
            body, length = reply if isinstance(reply, tuple) else (reply, len(reply))
            self.send_response(200)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            return self.wfile.write(body)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"

    def run(name, files):
        replies.update(files)
        flags = [f"--glue_url={url}", f"--squad_url={url}", f"--data_dir={tmp_path}"]
        command = [sys.executable, SCRIPT, name, "--retry_seconds=0", *flags]
        environment = {**os.environ, "no_proxy": "127.0.0.1"}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert "Traceback" not in result.stderr
        return result

    yield run
    server.shutdown()
    server.server_close()


def archive(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        for name, content in files.items():
            file.writestr(name, content)
    return data.getvalue()


def test_failures_are_retried_and_a_rerun_downloads_nothing(download, tmp_path):
    whole = archive({"SST-2/train.tsv": TRAIN, "__MACOSX/junk": b""})
    replies = [503, (whole[:40], len(whole)), b"<html>", whole]
    assert download("SST-2", {"SST-2.zip": replies}).returncode == 0
    assert os.listdir(tmp_path) == ["SST-2"]
    assert (tmp_path / "SST-2/train.tsv").read_bytes() == TRAIN
    assert download("sst2", {}).returncode == 0


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([503] * 5, "503"),
        ([404, archive({"RTE/train.tsv": TRAIN})], "404"),
        ([archive({"RTE/train.tsv": TRAIN, "RTE/../escaped": b""})], "unsafe path"),
    ],
)
def test_a_failure_leaves_nothing(download, tmp_path, replies, cause):
    result = download("rte", {"RTE.zip": replies})
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]
    assert os.listdir(tmp_path) == []


def test_mrpc_gets_its_dev_split(download, tmp_path):
    header = b"\xef\xbb\xbfQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\r\n"
    files = {
        "msr_paraphrase_train.txt": [header + b'1\t1\t2\t"a\tb\r\n0\t3\t4\tc\td\r\n'],
        "msr_paraphrase_test.txt": [header + b"1\t5\t6\te\tf\r\n"],
        "mrpc_dev_ids.tsv": [b"3\t4\n"],
    }
    assert download("mrpc", files).returncode == 0
    task = load_task("mrpc", str(tmp_path))
    splits = (task.train(), task.dev["dev"](), task.test["test"]())
    assert [rows.first for rows in splits] == [['"a'], ["c"], ["e"]]


def test_squad_goes_on_where_it_stopped(download, tmp_path):
    first = {"train-v1.1.json": [b'{"data": [', b"{}"], "dev-v1.1.json": [b"{}"]}
    assert download("squad", first).returncode == 1
    assert sorted(os.listdir(tmp_path / "SQuAD")) == sorted(first)
    rest = {"train-v2.0.json": [b"{}"], "dev-v2.0.json": [b"{}"]}
    assert download("squad", rest).returncode == 0
    assert [path.read_bytes() for path in (tmp_path / "SQuAD").iterdir()] == [b"{}"] * 4
