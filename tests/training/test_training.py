"""The trainer, through `run_classifier`: against plain equations, and against itself."""

import functools
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
import tensorflow as tf
from conftest import CONFIG, VOCABULARY, read_json_lines, read_results, run_bert

from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.runtime.engine import choose_engine, int8_problem

TINY = CONFIG | {"hidden_size": 128, "intermediate_size": 512}
TINY |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
CLS, SEP = VOCABULARY.index("[CLS]"), VOCABULARY.index("[SEP]")
GOOD, BAD = VOCABULARY.index("good"), VOCABULARY.index("bad")
STEPS = 20
TWO_DEVICES = """
from conftest import run_bert
from unittest import mock
import tensorflow as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from training.test_training import {engine}

with mock.patch("bert.tasks.job.choose_engine", {engine}), mock.patch(
    "bert.training.fit.choose_engine", {engine}
):
    run_bert("run_classifier", **{flags!r})
"""


def write_pairs(folder, count):
    """MRPC's files, and the same as a batch. Lengths of 9 to 15 keep XLA's shapes few."""
    random, lines = np.random.default_rng(0), ["Quality\t#1 ID\t#2 ID\t#1 String\t#2 String"]
    ids, segments = np.zeros((2, count, 16), int)
    labels = np.arange(count) % 2
    for row, label in enumerate(labels):
        first, second = (random.integers(5, 18, random.integers(3, 7)) for _ in range(2))
        first[:2] = GOOD if label else BAD
        tokens = [CLS, *first, SEP, *second, SEP]
        ids[row, : len(tokens)], segments[row, len(first) + 2 : len(tokens)] = tokens, 1
        texts = (" ".join(VOCABULARY[each] for each in text) for text in (first, second))
        lines.append("\t".join([str(label), str(row), str(row), *texts]))
    for name in ("train", "dev", "test"):
        (folder / f"{name}.tsv").write_text("\n".join(lines) + "\n")
    return {"input_ids": ids, "input_mask": ids > 0, "segment_ids": segments, "label_ids": labels}


def for_gpu(device, *arguments, **keywords):
    return choose_engine("GPU", *arguments, **keywords)


@pytest.fixture
def fused(monkeypatch):
    """Runs as brief as these would otherwise compile nothing."""
    monkeypatch.setattr("bert.training.fit.rough_seconds", lambda *_: 100)


def final_tensors(folder):
    return reference.load(folder / f"model.ckpt-{STEPS}")


def history(folder):
    return read_json_lines(folder / "metrics.jsonl")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A classifier of BERT-Tiny's size, one batch of data, and where the equations take it."""
    folder = tmp_path_factory.mktemp("tiny")
    batch, weights = write_pairs(folder, 7), reference.random_weights(TINY, labels=2)
    reference.save(folder, TINY, weights)
    start, head = open_checkpoint(folder), Head("classifier", ("0", "1"), "single_label")
    files = {"vocab.txt": "\n".join(VOCABULARY).encode()}
    stored = {name: start.read(name) for name in start.shapes}
    write_model(str(folder / "start"), start.config, stored, head, files)  # keeps its head
    scores = functools.partial(reference.classifier_scores, config=TINY, batch=batch)
    lines, final = reference.train(lambda each: scores(each)["loss"], weights, 1e-4, STEPS, 2)
    return folder, lines, final, scores(reference.precise(final))


@pytest.mark.parametrize("more", [{"do_eval": True, "do_predict": True}, {"micro_batch_size": 4}])
def test_twenty_steps_match_the_equations(tiny, fused, tmp_path, more):
    folder, lines, final, scores = tiny
    run_bert(
        "run_classifier",
        "--do_train",
        task_name="mrpc",
        data_dir=folder,
        init_checkpoint=folder / "start",
        output_dir=tmp_path,
        train_batch_size=7,
        num_train_epochs=STEPS,
        learning_rate=1e-4,
        precision="float32",
        **more,
    )
    assert lines[0]["grad_norm"] > 1  # so clipping counts
    reference.assert_same_lines(history(tmp_path), lines)
    reference.assert_same_tensors(final_tensors(tmp_path), final, tolerance=3e-6)
    if "do_eval" in more:
        assert read_results(tmp_path)["eval_loss"] == pytest.approx(float(scores["loss"]), abs=1e-5)
        probabilities = np.loadtxt(tmp_path / "test_results.tsv")
        np.testing.assert_allclose(probabilities, scores["probabilities"], atol=1e-5)


@pytest.fixture(scope="module")
def flags(small_model, tmp_path_factory):
    """A run with dropout, whose steps straddle the ends of epochs."""
    folder = tmp_path_factory.mktemp("pairs")
    write_pairs(folder, 17)
    return {
        "do_train": True,
        "task_name": "mrpc",
        "data_dir": str(folder),
        "init_checkpoint": str(small_model),
        "max_seq_length": 32,
        "train_batch_size": 5,
        "num_train_epochs": 6,
        "learning_rate": 1e-3,
        "precision": "float32",
        "save_checkpoints_steps": 8,
    }


@pytest.fixture(scope="module")
def plain(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    run_bert("run_classifier", output_dir=folder, **flags)
    return folder


def assert_same_run(folder, plain):
    reference.assert_same_lines(history(folder), history(plain))
    reference.assert_same_tensors(final_tensors(folder), final_tensors(plain), tolerance=2e-5)


def assert_same_bytes(folder, plain):
    for name in ("model/model.safetensors", f"model.ckpt-{STEPS}.data-00000-of-00001"):
        assert (folder / name).read_bytes() == (plain / name).read_bytes(), name
    assert [line["step"] for line in history(folder)] == list(range(1, STEPS + 1))
    assert [line["loss"] for line in history(folder)] == [line["loss"] for line in history(plain)]


@pytest.mark.slow
def test_accumulation_and_fusing_change_nothing_under_dropout(flags, plain, fused, tmp_path):
    run_bert("run_classifier", output_dir=tmp_path, micro_batch_size=3, **flags)
    assert_same_run(tmp_path, plain)


@pytest.mark.parametrize(
    ("engine", "more"), [("choose_engine", {"micro_batch_size": 1}), ("for_gpu", {})]
)
@pytest.mark.slow
def test_two_devices_equal_one(flags, plain, tmp_path, engine, more):
    """Five examples, one at a time, leave a device with nothing in the last micro-batch."""
    script = TWO_DEVICES.format(engine=engine, flags=flags | more | {"output_dir": str(tmp_path)})
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)
    assert max(line["grad_norm"] for line in history(plain)) > 1  # so clipping counts
    assert_same_run(tmp_path, plain)


@pytest.mark.slow
def test_the_gpu_layout_equals_the_cpu_layout(flags, plain, tmp_path, monkeypatch):
    for module in "tasks.job", "training.fit":
        monkeypatch.setattr(f"bert.{module}.choose_engine", for_gpu)
    run_bert("run_classifier", output_dir=tmp_path, **flags)
    assert_same_run(tmp_path, plain)


def test_float16_follows_float32(flags, plain, tmp_path):
    run_bert("run_classifier", output_dir=tmp_path, **flags | {"precision": "float16"})
    for name in ("loss", "grad_norm"):  # the norm shows that the loss scale is taken out again
        ours, exact = ([line[name] for line in history(each)] for each in (tmp_path, plain))
        np.testing.assert_allclose(ours, exact, rtol=0.05)
        assert ours != exact


def assert_resumes_to_the_same_bytes(flags, whole, folder, monkeypatch):
    def press_control_c(record):
        if record.getMessage().startswith("Step 11 "):
            raise KeyboardInterrupt
        return True

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(logging.getLogger("bert.training.meter"), "filters", [press_control_c])
        run_bert("run_classifier", output_dir=folder, **flags)
    assert history(folder)[-1]["step"] < STEPS
    assert "Resuming at step" in run_bert("run_classifier", output_dir=folder, **flags)
    assert_same_bytes(folder, whole)


def test_an_interrupted_run_resumes_to_the_same_bytes(flags, plain, tmp_path, monkeypatch):
    assert_resumes_to_the_same_bytes(flags, plain, tmp_path, monkeypatch)


@pytest.mark.skipif(bool(int8_problem("CPU")), reason="this CPU has no fast int8")
@pytest.mark.slow
def test_int8_follows_float32_and_resumes_to_the_same_bytes(flags, plain, tmp_path, monkeypatch):
    flags, whole = flags | {"precision": "int8"}, tmp_path / "whole"
    run_bert("run_classifier", output_dir=whole, **flags)
    for name in ("loss", "grad_norm"):
        ours, exact = ([line[name] for line in history(each)] for each in (whole, plain))
        np.testing.assert_allclose(ours, exact, rtol=0.1)
        assert ours != exact
    assert final_tensors(whole).keys() == final_tensors(plain).keys()
    assert_resumes_to_the_same_bytes(flags, whole, tmp_path / "stopped", monkeypatch)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(flags, plain, tmp_path):
    shutil.copytree(plain, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "model")
    path = tmp_path / f"model.ckpt-{STEPS}.data-00000-of-00001"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    assert "Resuming at step 16" in run_bert("run_classifier", output_dir=tmp_path, **flags)
    assert_same_bytes(tmp_path, plain)


def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(flags, tmp_path):
    wild = {"learning_rate": 1e30, "save_checkpoints_steps": 1, "keep_checkpoint_max": 1}
    with pytest.raises(SystemExit, match=r"not finite at step \d+.*--learning_rate"):
        run_bert("run_classifier", output_dir=tmp_path, **flags | wild)
    kept = reference.load(tmp_path)
    assert kept["global_step"] == history(tmp_path)[-1]["step"]
    assert all(np.isfinite(tensor).all() for tensor in kept.values())
    assert not (tmp_path / "model").exists()


def test_tensorboard_events_hold_the_history(plain):
    (path,) = plain.glob("events.out.tfevents.*")
    events = [tf.compat.v1.Event.FromString(each.numpy()) for each in tf.data.TFRecordDataset(path)]
    lines = [
        {"step": event.step} | {value.tag: value.simple_value for value in event.summary.value}
        for event in events
        if event.summary.value
    ]
    assert lines == [pytest.approx(line) for line in history(plain)]
