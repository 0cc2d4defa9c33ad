"""Damaged checkpoints, a full disk, kills, averaging, and a run stored by the first release."""

import dataclasses
import errno
import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from conftest import read_json_lines, read_results, run_bert

from bert.batch import make_batch
from bert.checkpoints.loading import open_checkpoint
from bert.tasks.classification import plan as classification
from bert.training.trainer import Trainer
from scripts.reliability import kills
from scripts.reliability.runs import history, outcome, tiny_runs

STORED_RUN = Path(__file__).parents[2] / "stored_run"
DATA = "data-00000-of-00001"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tiny_runs(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def train(runs):
    command, flags = runs["classifier"]
    flags = flags | {"eval_steps": 20, "do_predict": False}
    return lambda folder, **more: run_bert(command, **flags | {"output_dir": folder / "out"} | more)


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("unbroken"))
    return folder


@pytest.fixture
def out(unbroken, tmp_path):
    """A copy, with checkpoints of steps 18 and 20."""
    return shutil.copytree(unbroken / "out", tmp_path / "out")


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_bit(path):
    """In the JSON, of a digit, so that it still parses."""
    data = bytearray(path.read_bytes())
    data[data.index(b'"step":') + 8 if path.suffix == ".json" else len(data) // 2] ^= 1
    path.write_bytes(data)


class Resumed(Exception):
    pass


def stop_before_training(monkeypatch):
    def train(self, *_):
        raise Resumed(self.progress.step)

    monkeypatch.setattr(Trainer, "train", train)


@pytest.mark.parametrize("damage", [truncate, flip_bit, Path.unlink])
@pytest.mark.parametrize("suffix", [DATA, "index", "json"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_used(
    train, out, monkeypatch, damage, suffix
):
    before, warnings = {path: path.read_bytes() for path in out.glob("model.ckpt-18.*")}, []
    damage(out / f"model.ckpt-20.{suffix}")
    stop_before_training(monkeypatch)
    monkeypatch.setattr("bert.training.run.saver.logger.warning", warnings.append)
    with pytest.raises(Resumed, match="18"):
        train(out.parent)
    assert "model.ckpt-20" in warnings[0]
    assert len(before) == 3 and before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("damage", [truncate, Path.unlink])
def test_with_no_whole_checkpoint_nothing_is_replaced(train, out, damage):
    for path in list(out.glob("model.ckpt-*.json")):
        damage(path)
    before = outcome(out.parent)
    with pytest.raises(SystemExit, match=r"No checkpoint in .* is whole"):
        train(out.parent)
    assert outcome(out.parent) == before


@pytest.mark.parametrize("name", ["run.json", "model.ckpt-20.json"])
def test_a_newer_run_is_refused(train, out, name):
    (out / name).write_text(json.dumps({"format_version": 1000}))
    with pytest.raises(SystemExit, match=f"{name} was written by a newer"):
        train(out.parent)


def test_a_newer_corpus_cache_is_refused(runs, tmp_path, monkeypatch):
    command, flags = runs["corpus"]
    stop_before_training(monkeypatch)
    with pytest.raises(Resumed):
        run_bert(command, **flags | {"output_dir": tmp_path})
    (summary,) = tmp_path.glob("cache/*/summary.json")
    summary.write_text(json.dumps({"format_version": 1000}))
    with pytest.raises(SystemExit, match="written by a newer"):
        run_bert(command, **flags | {"output_dir": tmp_path})


def test_a_full_disk_is_explained_and_loses_nothing(train, unbroken, tmp_path, monkeypatch):
    """It fills while a checkpoint's index is written, and then inside a line of the history."""
    out, fsync = tmp_path / "out", os.fsync

    def full(descriptor):
        if (out / f"model.ckpt-6.{DATA}").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="the disk is full"):
        patch.setattr(os, "fsync", full)
        train(tmp_path)
    with (out / "metrics.jsonl").open("a") as file:
        file.write('{"step":7,"lo')
    assert "Resuming at step 3" in train(tmp_path)
    assert outcome(tmp_path) == outcome(unbroken)


@pytest.mark.parametrize("eval_steps", [8, 20])
@pytest.mark.slow
def test_a_signal_cuts_an_evaluation_short_and_the_rerun_does_it_once(
    train, tmp_path, monkeypatch, eval_steps
):
    flags, batches = {"eval_steps": eval_steps, "eval_batch_size": 1}, itertools.count()

    def signalled(*arguments):
        if next(batches) == 0:
            signal.raise_signal(signal.SIGTERM)
        return make_batch(*arguments)

    def crash(*arguments):
        raise KeyboardInterrupt

    for name, replacement in (
        ("runtime.forward.make_batch", signalled),
        ("training.run.saver.Saver.write_progress", crash),
    ):
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(f"bert.{name}", replacement)
            train(tmp_path / "broken", **flags)
    assert next(batches) <= 3  # those that were under way
    assert f"Resuming at step {eval_steps}" in train(tmp_path / "broken", **flags)
    train(tmp_path / "whole", **flags)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


@pytest.mark.slow
def test_kills_change_no_byte(runs, tmp_path):
    assert kills.check("corpus", *runs["corpus"], kills=3, folder=tmp_path) == 0


def weights(source):
    checkpoint = open_checkpoint(source)
    names = [name for name in sorted(checkpoint.shapes) if "adam" not in name]
    return np.concatenate([checkpoint.read(name).ravel() for name in names])


def script_scores(monkeypatch, scores):
    """Evaluations in training get these scores in turn. None is a crash."""

    def score(self, subject):
        if (value := scores.pop(0)) is None:
            raise KeyboardInterrupt
        return value, {"accuracy": value}

    monkeypatch.setattr(Trainer, "_score", score)


@pytest.fixture
def averaging(monkeypatch):
    def recipe(*arguments, original=classification.own_data_recipe):
        return dataclasses.replace(original(*arguments), averaged_checkpoints=3)

    monkeypatch.setattr(classification, "own_data_recipe", recipe)


def test_the_mean_is_kept_only_if_it_scores_as_well(train, averaging, tmp_path, monkeypatch):
    flags = {"eval_steps": 10, "keep_checkpoint_max": 1}
    script_scores(monkeypatch, [0.9, 0.1, None])
    with pytest.raises(SystemExit):
        train(tmp_path / "worse", **flags)
    shutil.copytree(tmp_path / "worse", tmp_path / "equal")
    kept = {step: weights(tmp_path / f"worse/out/model.ckpt-{step}") for step in (18, 19, 20)}
    kept[10] = weights(tmp_path / "worse/out/best.ckpt-10")
    assert len(list(tmp_path.glob("worse/out/*.index"))) == len(kept)

    mean = np.mean([kept[18], kept[19], kept[20]], axis=0)
    assert abs(mean - kept[19]).max() > 1e-5
    for name, score, step, expected in ("worse", 0.8, 10, kept[10]), ("equal", 0.9, 20, mean):
        script_scores(monkeypatch, [score])
        for do_train in True, True, False:  # it is decided once, and later commands agree
            train(tmp_path / name, do_train=do_train, **flags)
            np.testing.assert_allclose(weights(tmp_path / name / "out/model"), expected, atol=3e-7)
            assert read_results(tmp_path / name / "out")["global_step"] == step


def test_the_model_follows_the_checkpoints_when_a_rerun_scores_otherwise(
    train, tmp_path, monkeypatch
):
    """As on other hardware. The best of the first try is lost with its checkpoint."""
    script_scores(monkeypatch, [0.5, 0.9, 0.5])
    train(tmp_path, eval_steps=7, save_checkpoints_steps=7, keep_checkpoint_max=3)
    expected = weights(tmp_path / "out/model.ckpt-7")
    assert np.array_equal(weights(tmp_path / "out/model"), weights(tmp_path / "out/model.ckpt-14"))
    for step in 14, 20:
        truncate(tmp_path / f"out/model.ckpt-{step}.{DATA}")
    script_scores(monkeypatch, [0.1, 0.1])
    train(tmp_path, eval_steps=7, keep_checkpoint_max=1)
    assert np.array_equal(weights(tmp_path / "out/model"), expected)
    assert [path.name for path in tmp_path.glob("out/best*index")] == ["best.ckpt-7.index"]

    truncate(tmp_path / f"out/best.ckpt-7.{DATA}")
    assert "best.ckpt-7.data-* is damaged" in train(tmp_path, eval_steps=7)
    assert np.array_equal(weights(tmp_path / "out/model"), expected)


def test_the_stored_run_resumes(tmp_path, monkeypatch):
    """It was killed in step 6, after its checkpoint of step 3. Never make it again."""
    shutil.copytree(STORED_RUN, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    os.rename("run", "out")  # a name that git ignores
    before = history(tmp_path)
    assert np.array_equal(weights("out/model"), weights("out/model.ckpt-3"))
    assert np.array_equal(weights("out/model"), weights("out/best.ckpt-3"))
    assert "Resuming at step 3" in run_bert("run_classifier", flagfile="flags.txt")
    assert history(tmp_path)[: len(before)] == [pytest.approx(line, abs=1e-5) for line in before]
    assert read_json_lines(tmp_path / "out/metrics.jsonl")[-1]["step"] == 8
    assert "This run finished" in run_bert("run_classifier", flagfile="flags.txt")
