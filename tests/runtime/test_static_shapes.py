"""XLA compiles once for each set of shapes, so a run on a GPU must meet only a handful."""

from pathlib import Path

import pytest
import tensorflow as tf
from conftest import run_bert

from bert.training.step import Step

DATA = Path(__file__).parents[2] / "data"
RUNS = {
    "run_classifier": {"train_file": DATA / "questions_train.tsv", "eval_share": 0},
    "run_pretraining": {"corpus": DATA / "corpus.txt", "train_batch_tokens": 4096},
}


@pytest.mark.parametrize("command", RUNS)
def test_a_gpu_run_meets_a_handful_of_shapes(command, small_model, tmp_path, monkeypatch):
    shapes = []

    def record(self, micro_batches):
        for batches in micro_batches:
            shapes.append(tuple(getattr(each, "shape", 0) for each in tf.nest.flatten(batches)))
        return 1.0, 1.0

    monkeypatch.setattr(Step, "__call__", record)
    monkeypatch.setattr("bert.runtime.devices.find_device", lambda *_, **__: "GPU")
    flags = {"bert_config_file": small_model / "bert_config.json", "precision": "float32"}
    flags |= {"vocab_file": small_model / "vocab.txt", "output_dir": tmp_path}
    run_bert(command, "--do_train", num_train_epochs=10, **flags | RUNS[command])
    assert len(shapes) > 100
    assert len(set(shapes)) <= 6
