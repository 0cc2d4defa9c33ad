"""`--freeze_layers`: what stays as it was, and that keeping its outputs changes nothing."""

import json
import logging
import signal

import numpy as np
import pytest
from conftest import VOCABULARY, read_json_lines, run_bert

import bert
from bert.checkpoints.loading import open_checkpoint
from bert.training import freezing
from scripts.reliability.runs import outcome, tiny_runs

KEEPING = "Running the frozen layers once"


@pytest.fixture(scope="module")
def train(small_model, tmp_path_factory):
    runs = tiny_runs(tmp_path_factory.mktemp("data"))

    def train(name, folder, **more):
        command, flags = runs[name]
        flags = {
            n: value for n, value in flags.items() if n not in ("bert_config_file", "vocab_file")
        }
        flags |= {
            "init_checkpoint": small_model,
            "output_dir": folder / "out",
            "max_seq_length": 32,
        }
        return run_bert(command, **flags | {"num_train_epochs": 2} | more)

    return train


def losses(folder):
    return [
        line["loss"] for line in read_json_lines(folder / "out/metrics.jsonl") if "loss" in line
    ]


@pytest.mark.parametrize(("name", "count"), [("classifier", 0), ("tagger", 1), ("squad", 2)])
def test_just_the_embeddings_and_the_lowest_layers_stay(train, small_model, tmp_path, name, count):
    train(name, tmp_path, freeze_layers=count)
    before, after = open_checkpoint(small_model), open_checkpoint(tmp_path / "out")
    body = [each for each in before.shapes if each.startswith(("embeddings/", "blocks/"))]
    same = {each for each in body if np.array_equal(before.read(each), after.read(each))}
    frozen = "embeddings/", *(f"blocks/{layer}/" for layer in range(count))
    assert same == {each for each in body if each.startswith(frozen)}


@pytest.mark.parametrize(
    ("name", "flags"),
    [("classifier", {"long_text": "windows", "max_seq_length": 8}), ("squad", {})],
)
def test_kept_outputs_give_the_losses_of_computed_ones(train, tmp_path, monkeypatch, name, flags):
    assert KEEPING in train(name, tmp_path / "kept", freeze_layers=1, **flags)
    monkeypatch.setattr(freezing, "MOST_KEPT_BYTES", 0)
    assert KEEPING not in train(name, tmp_path / "computed", freeze_layers=1, **flags)
    assert losses(tmp_path / "kept") == pytest.approx(losses(tmp_path / "computed"), abs=1e-5)


def test_a_run_resumes_to_the_same_bytes_and_only_with_the_same_layers(train, tmp_path):
    class Stop(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("Step 3 of"):
                signal.raise_signal(signal.SIGTERM)

    flags = {"freeze_layers": 1, "precision": "bfloat16"}
    train("classifier", tmp_path / "whole", **flags)
    logging.getLogger("bert").addHandler(stop := Stop())
    with pytest.raises(SystemExit):
        train("classifier", tmp_path / "broken", **flags)
    logging.getLogger("bert").removeHandler(stop)
    with pytest.raises(SystemExit, match="freeze_layers was 1 and is now 0"):
        train("classifier", tmp_path / "broken", freeze_layers=0)
    assert "Resuming" in train("classifier", tmp_path / "broken", **flags)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"freeze_layers": 3}, "has 2 layers"),
        ({"freeze_layers": 0, "init_checkpoint": ""}, "random"),
    ],
)
def test_layers_that_cannot_be_frozen_are_refused(train, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        train("classifier", tmp_path, **flags)


@pytest.mark.slow
@pytest.mark.parametrize(("words", "frozen"), [(("ann", "bob"), None), (("ann", "cara"), 0)])
def test_tokens_that_start_alike_are_not_frozen_by_default(small_model, tmp_path, words, frozen):
    model, random = bert.BertModel.from_pretrained(small_model), np.random.default_rng(0)
    table = model.embedding_table.numpy()
    added = list(map(VOCABULARY.index, ["ann", "bob"]))  # as transformers starts new tokens
    table[added] = table.mean(0) + random.normal(0, 1e-6, table[added].shape)
    model.embedding_table.assign(table)
    model.save_pretrained(tmp_path / "model")
    rows = [{"text": f"{word} lives in {n}", "label": word} for word in words for n in range(4)]
    flags = {"output_dir": tmp_path / "out", "num_train_epochs": 1, "eval_share": 0}
    bert.Classifier.train(rows, tmp_path / "model", **flags)
    assert json.loads((tmp_path / "out/run.json").read_text())["freeze_layers"] == frozen
