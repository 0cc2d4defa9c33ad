"""The default course of a classifier, through its command: probe, trials, folds and tuning."""

import csv
import json
import logging
import shutil
import signal

import numpy as np
import pytest
from conftest import CONFIG, read_json_lines, read_results, run_bert
from tasks.classification.test_own_tables import sentences, write_csv

import bert
from bert.checkpoints.loading import open_checkpoint
from bert.runtime.engine import int8_problem
from scripts.reliability.runs import outcome

WRONG = {4: "bad", 21: "good"}  # by row


def table(folder, name="train", count=60, wrong=(), **more):
    texts = [f"=cmd {text}" for text in sentences("good good", "bad bad", count=count, **more)]
    rows = [(text, dict(wrong).get(row, text.split()[-1])) for row, text in enumerate(texts)]
    return write_csv(folder / f"{name}.csv", "text,label", rows)


def train(model, folder, train_file, **flags):
    flags = {"init_checkpoint": model, "output_dir": folder, "num_train_epochs": 2} | flags
    return run_bert("run_classifier", "--do_train", train_file=train_file, **flags)


def stored(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.fixture(scope="module")
def crossed(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crossed")
    data = table(folder, wrong=WRONG)
    return folder / "out", data, train(small_model, folder / "out", data, folds=3)


def test_folds_score_every_row_and_list_the_wrong_labels_as_text(crossed):
    out, _, log = crossed
    assert "Trial 3 of 3" in log and "60 out-of-fold rows" in log
    assert read_results(out)["eval_accuracy"] == pytest.approx(58 / 60, abs=0.04)
    listed = list(csv.DictReader((out / "suspect_labels.csv").open()))[:2]
    assert {int(row["line"]) - 2: row["label"] for row in listed} == WRONG
    assert all(row["text"].startswith("'=cmd") for row in listed)


def test_a_model_that_trained_on_all_rows_is_never_scored_on_them(crossed, tmp_path):
    out, data, _ = crossed
    later = {"train_file": data, "do_eval": True, "output_dir": tmp_path}
    run_bert("run_classifier", init_checkpoint=out, **later)
    for name in "eval_accuracy", "eval_loss":
        assert read_results(tmp_path)[name] == read_results(out)[name]
    with pytest.raises(SystemExit, match="--precision needs --eval_file"):
        run_bert("run_classifier", init_checkpoint=out, precision="bfloat16", **later)
    assert "Every row of" in train(out, tmp_path / "further", data)
    moved = shutil.copytree(out / "model", tmp_path / "moved")
    with pytest.raises(SystemExit, match=r"trained on every row.*--eval_file"):
        run_bert("run_classifier", init_checkpoint=moved, **later)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["Trial 2 of 3", "Step 1 of"])
def test_trials_resume_to_the_same_bytes(crossed, small_model, tmp_path, moment):
    class Stop(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith(moment):
                signal.raise_signal(signal.SIGINT)

    out, data, _ = crossed
    logging.getLogger("bert").addHandler(stop := Stop())
    try:
        with pytest.raises((SystemExit, KeyboardInterrupt)):
            train(small_model, tmp_path / "out", data, folds=3)
    finally:
        logging.getLogger("bert").removeHandler(stop)
    assert "Trial 1 of 3" not in train(small_model, tmp_path / "out", data, folds=3)
    assert outcome(tmp_path) == outcome(out.parent)


@pytest.mark.parametrize("has_eval_file", [False, True])
def test_the_probe_is_the_model_if_fine_tuning_ruins_it(small_model, tmp_path, has_eval_file):
    flags = {"learning_rate": 3, "warmup_proportion": 0, "num_train_epochs": 1}
    flags |= {"eval_file": table(tmp_path, "dev", seed=1, filler=4)} if has_eval_file else {}
    assert "the probe is the model" in train(
        small_model, tmp_path / "out", table(tmp_path), **flags
    )
    results = read_results(tmp_path / "out")
    assert results["global_step"] == 0 and results["eval_accuracy"] > 0.9
    before, after = open_checkpoint(small_model), open_checkpoint(tmp_path / "out")
    name = "blocks/1/attention/qkv/kernel"
    assert np.array_equal(before.read(name), after.read(name))
    assert bert.Classifier.load(tmp_path / "out").predict("=cmd a bad bad").label == "bad"


@pytest.mark.slow
def test_rare_labels_get_thresholds_from_training_rows_alone(small_model, tmp_path):
    def rows(name, seed, count):
        texts = sentences(*["good"] * 7, "bad", count=count, filler=9, seed=seed)
        pairs = [(text, text.split()[-1] + ";film" * ("very" in text)) for text in texts]
        return write_csv(tmp_path / f"{name}.csv", "text,labels", pairs)

    thresholds, answers, data = [], [], rows("train", 0, 160)
    for seed in 1, 2:
        out, dev = tmp_path / str(seed), rows("dev", seed, 40)
        train(small_model, out, data, eval_file=dev, predict_file=dev, learning_rate=0)
        model = bert.Classifier.load(out)
        thresholds.append(model.task.head.settings.thresholds)
        answers.append(model.predict("the very good"))
    assert stored(out)["head"]["settings"]["metric"] == "macro_f1"
    assert thresholds[0] == thresholds[1] and answers[0] == answers[1] and max(thresholds[0]) <= 0.5
    limits = dict(zip(model.labels, thresholds[0], strict=True))
    for line in read_json_lines(out / "predictions.jsonl"):
        assert line["label"] == [n for n, score in line["scores"].items() if score > limits[n]]


def test_rows_held_out_of_the_run_tune_thresholds_and_later_scores_say_so(small_model, tmp_path):
    data = table(tmp_path)
    train(small_model, tmp_path / "out", data, eval_share=0.3, metric="macro_f1")
    assert len(bert.Classifier.load(tmp_path / "out").task.head.settings.thresholds) == 2
    log = run_bert("run_classifier", "--do_eval", train_file=data, output_dir=tmp_path / "out")
    assert "chose the model and tuned" in log


def test_one_example_of_each_label_is_enough(small_model, tmp_path):
    assert "not calibrated" in train(small_model, tmp_path / "out", table(tmp_path, count=2))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"metric": "rmse"}, "doesn't suit the labels"),
        ({"folds": 61}, "too few for 61 folds"),
        ({"folds": 2, "eval_steps": 5}, "picks a step"),
        ({"folds": 2, "eval_share": 0.3}, "in place of --folds"),
    ],
)
def test_flags_that_do_not_suit_are_refused(small_model, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        train(small_model, tmp_path / "out", table(tmp_path), **flags)


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "frozen"), [({}, 6), ({"learning_rate": 1e-4}, None)])
def test_a_deep_model_trains_its_upper_half_unless_told(small_model, tmp_path, flags, frozen):
    deep = bert.BertModel(bert.BertConfig(**CONFIG | {"num_hidden_layers": 12}))
    deep.save_pretrained(tmp_path / "deep", small_model)
    train(tmp_path / "deep", tmp_path / "out", table(tmp_path), eval_share=0, **flags)
    assert stored(tmp_path / "out")["freeze_layers"] == frozen


@pytest.mark.slow
@pytest.mark.skipif(bool(int8_problem("CPU")), reason="needs int8 products")
def test_auto_takes_steps_in_int8_and_predicts_in_float32(small_model, tmp_path, monkeypatch):
    monkeypatch.setattr("bert.tasks.recipes.rough_seconds", lambda *_: 100)
    sizes = {"hidden_size": 768, "num_hidden_layers": 1}
    bert.BertModel(bert.BertConfig(**CONFIG | sizes)).save_pretrained(
        tmp_path / "wide", small_model
    )
    data, losses = table(tmp_path, wrong=WRONG), {}
    for precision in "bfloat16", "auto":
        flags = {"eval_share": 0, "predict_file": data, "precision": precision}
        log = train(tmp_path / "wide", out := tmp_path / precision, data, **flags)
        losses[precision] = read_json_lines(out / "metrics.jsonl")[0]["loss"]
    assert "in int8" in log and losses["auto"] != losses["bfloat16"]
    assert losses["auto"] == pytest.approx(losses["bfloat16"], rel=0.05)
    exact = bert.Classifier.load(out).predict(data)
    given = [line["scores"]["good"] for line in read_json_lines(out / "predictions.jsonl")]
    np.testing.assert_allclose(given, [each.scores["good"] for each in exact], atol=1e-5)
