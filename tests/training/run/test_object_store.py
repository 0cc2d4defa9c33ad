"""A run on a file layer that behaves as TensorFlow's gs:// does. It lies behind file://.

There an object appears whole when its file is closed, a rename is a copy and then a delete, a tree
goes one object at a time, and folders are listed with a slash. An append uploads it all again.
"""

import io
import os
import shutil
import threading
from pathlib import Path

import pytest
import tensorflow as tf
from conftest import run_bert

from bert.checkpoints.loading import open_checkpoint
from bert.errors import UserError
from bert.files import writing
from bert.training.run import lock
from scripts.reliability.runs import outcome, tiny_runs


class Bucket:
    """`after_change` sees each state that a kill could leave."""

    def __init__(self, monkeypatch):
        self.after_change, self.uploads, self.guard = lambda: None, [], threading.RLock()
        self.reader = tf.io.gfile.GFile
        for name in "GFile", "rename", "remove", "rmtree", "listdir":
            monkeypatch.setattr(tf.io.gfile, name, getattr(self, name))

    def put(self, path, data):
        with self.guard:
            self.uploads.append(local(path).name)
            local(path).parent.mkdir(parents=True, exist_ok=True)
            (staged := local(path).with_name("uploading")).write_bytes(data)
            os.replace(staged, local(path))
            self.after_change()

    def GFile(self, path, mode):
        if mode == "rb":
            return self.reader(path, mode)
        assert mode == "wb"
        bucket = self

        class Upload(io.BytesIO):
            def __exit__(self, *error):  # even after a failure
                bucket.put(path, self.getvalue())

        return Upload()

    def rename(self, source, target, overwrite):
        self.put(target, local(source).read_bytes())
        self.remove(source)

    def remove(self, path):
        if not local(path).exists():
            raise tf.errors.NotFoundError(None, None, path)
        with self.guard:
            local(path).unlink()
            self.after_change()

    def rmtree(self, path):
        for file in sorted(filter(Path.is_file, local(path).rglob("*")), reverse=True):
            self.remove(str(file))
        shutil.rmtree(local(path))

    def listdir(self, path):
        return [each.name + "/" * each.is_dir() for each in local(path).iterdir()]


def local(path):
    return Path(path.removeprefix("file://"))


@pytest.fixture
def bucket(monkeypatch):
    return Bucket(monkeypatch)


def read_whole(source):
    checkpoint = open_checkpoint(source)
    for name in checkpoint.shapes:
        checkpoint.read(name)


@pytest.mark.slow
def test_a_kill_after_any_change_leaves_a_run_that_resumes(bucket, tmp_path, monkeypatch):
    command, flags = tiny_runs(tmp_path)["classifier"]
    flags |= {"save_checkpoints_steps": 8, "keep_checkpoint_max": 1, "eval_steps": 8}
    out, newest, has_model = tmp_path / "whole/out", [0], [False]

    def check():
        steps = [int(path.stem.partition("-")[2]) for path in out.glob("model.ckpt-*.json")]
        for step in steps:
            read_whole(out / f"model.ckpt-{step}")
        assert max(steps, default=0) >= newest[-1]
        newest.append(max(steps, default=0))
        has_model.append((out / "model/config.json").exists())
        if any(has_model):
            read_whole(shutil.copytree(out / "model", tmp_path / "copy", dirs_exist_ok=True))
        if not (tmp_path / "killed").exists() and any(out.glob("model.ckpt-16.data*")):
            shutil.copytree(out, tmp_path / "killed/out")

    bucket.after_change = check
    run_bert(command, **flags | {"output_dir": f"file://{out}"})
    assert newest[-1] == 20 and has_model[-1] and not (out / ".lock").exists()
    assert bucket.uploads.count("metrics.jsonl") < 10  # not one for each line

    bucket.after_change = lambda: None
    monkeypatch.setattr(lock, "_RENEWALS_TO_WATCH", 0)
    log = run_bert(command, **flags | {"output_dir": f"file://{tmp_path}/killed/out"})
    assert "whether another process" in log and "Resuming at step 8" in log
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")


def test_a_folder_with_its_last_file_is_always_all_old_or_all_new(bucket, tmp_path):
    folder = tmp_path / "model"
    old, new = ({"weights": data, "vocabulary": data, "config": data} for data in (b"1", b"2"))
    writing.write_folder(f"file://{folder}", old)
    states = []
    bucket.after_change = lambda: states.append(
        {p.name: p.read_bytes() for p in folder.glob("[!.]*")}
    )
    writing.write_folder(f"file://{folder}", new)
    assert all(state in (old, new) for state in states if "config" in state)
    assert states[-1] == new and any("config" not in state for state in states)


def test_new_weights_never_leave_a_local_folder_absent(tmp_path, monkeypatch):
    folder, replace = tmp_path / "model", os.replace

    def watched(*paths):
        replace(*paths)
        assert (folder / "config").exists()

    writing.write_folder(str(folder), {"weights": b"12", "config": b""})
    monkeypatch.setattr(os, "replace", watched)
    writing.write_folder(str(folder), {"weights": b"1", "config": b""})
    assert (folder / "weights").read_bytes() == b"1"


def test_a_lease_that_is_being_renewed_refuses_a_newcomer(bucket, tmp_path, monkeypatch):
    def wait_for_renewal(seconds):
        renewed = threading.Event()
        before = (tmp_path / ".lock").read_bytes()
        bucket.after_change = lambda: (tmp_path / ".lock").read_bytes() != before and renewed.set()
        assert renewed.wait(60)

    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.01)
    monkeypatch.setattr(lock.time, "sleep", wait_for_renewal)
    with lock.locked(f"file://{tmp_path}") as confirm:
        with pytest.raises(UserError, match="Another process"), lock.locked(f"file://{tmp_path}"):
            pass
        confirm()
        bucket.after_change = lambda: None


def test_a_process_that_stalled_finds_that_it_lost_the_folder(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_RENEWALS_TO_WATCH", 0)
    with lock.locked(f"file://{tmp_path}") as stalled, lock.locked(f"file://{tmp_path}") as new:
        new()
        with pytest.raises(UserError, match="Another process"):
            stalled()
