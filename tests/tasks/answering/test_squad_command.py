import json
import random
import re
import shutil

import numpy as np
import pytest
from conftest import CONFIG, VOCABULARY, read_json_lines, read_results, run_bert
from scipy.special import log_softmax

from bert import BertConfig, BertModel, QuestionAnswerer, UserError
from bert.batch import Shapes, make_batch
from bert.checkpoints.head import Head
from bert.files.squad import Gold, Question
from bert.tasks.answering import network as span
from bert.tasks.answering.decoding import Prediction, Rules, ScoredSpan
from bert.tasks.answering.rules import tuned_threshold
from bert.tasks.answering.windows import SpanSettings, make_windows
from bert.text.wordpiece import wordpiece_tokenizer

THRESHOLD = "null_score_diff_threshold"
LAYOUT = {"max_seq_length": 16, "doc_stride": 8, "max_query_length": 4}


def write_squad(path, count, seed, labelled=True):
    """The answer is the city, if there is one. Each context fills two windows."""
    generator, paragraphs = random.Random(seed), []
    for number in range(count):
        words, answers = generator.choices(["the", "good", "film", "is", "not"], k=19), []
        if number % 4:
            city = generator.choice(["Paris", "Rome", "Oslo"])
            words[generator.randrange(19)] = city
            answers = [{"text": city, "answer_start": " ".join(words).index(city)}]
        entry = {"id": f"问{count - number}", "question": "Where?"}
        entry |= {"answers": answers} if labelled else {}
        paragraphs.append({"context": " ".join(words), "qas": [entry]})
    path.write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    return path


def load(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    return write_squad(tmp_path_factory.mktemp("squad") / "dev.json", 16, seed=1)


@pytest.fixture(scope="module")
def trained(small_model, dev):
    folder = dev.with_name("run")
    run_bert(
        "run_squad",
        *("--do_train", "--do_predict"),
        train_file=write_squad(dev.with_name("train.json"), 200, seed=0),
        predict_file=dev,
        init_checkpoint=small_model,
        output_dir=folder,
        learning_rate=2e-3,
        num_train_epochs=8,
        eval_steps=40,
        n_best_size=3,
        **LAYOUT,
    )
    return folder


def test_it_learns_to_answer_and_to_abstain(trained):
    results = read_results(trained)
    assert min(results["has_answer_f1"], results["no_answer_f1"]) > 90
    assert results["best_f1"] >= results["f1"] and "best_f1_threshold" in results


def test_an_epoch_is_every_window_and_evaluations_are_recorded(trained):
    lines = read_json_lines(trained / "metrics.jsonl")
    assert lines[-1]["step"] == 8 * 180 * 2 // 32  # a tenth of the questions is held out
    assert [line["step"] for line in lines if "eval_f1" in line] == [40, 80, 90]


def test_files_have_the_originals_form(trained, dev):
    contexts = {p["qas"][0]["id"]: p["context"] for p in load(dev)["data"][0]["paragraphs"]}
    paths = [trained / f"{name}.json" for name in ("predictions", "nbest_predictions", "null_odds")]
    for path in paths:
        assert list(load(path)) == list(contexts)
        assert path.read_text() == json.dumps(load(path), indent=4) + "\n"
    answers, candidates, odds = map(load, paths)
    for name, context in contexts.items():
        assert answers[name] == candidates[name][0]["text"]
        assert (answers[name] == "") == (odds[name] > read_results(trained)[THRESHOLD])
        assert len(candidates[name]) == 4
        for each in candidates[name]:
            assert list(each)[:4] == ["text", "probability", "start_logit", "end_logit"]
            assert each["text"] == context[each["start"] : each["end"]]


def test_the_model_keeps_its_windows_and_abstains_on_unlabelled_data(trained, tmp_path):
    test = write_squad(tmp_path / "test.json", 16, seed=1, labelled=False)
    flags = {"init_checkpoint": trained / "model", "output_dir": tmp_path}
    run_bert("run_squad", "--do_predict", predict_file=test, **flags)
    assert load(tmp_path / "predictions.json") == load(trained / "predictions.json")
    odds = load(trained / "null_odds.json")
    assert load(tmp_path / "null_odds.json") == pytest.approx(odds, abs=1e-4)
    assert not (tmp_path / "eval_results.txt").exists()


def test_do_eval_alone_scores_and_the_flag_overrides_the_data(trained, dev, tmp_path):
    shutil.copytree(trained / "model", tmp_path / "model")
    flags = {"predict_file": dev, "output_dir": tmp_path, "version_2_with_negative": False}
    run_bert("run_squad", "--do_eval", **flags)
    results = read_results(tmp_path)
    assert results["has_answer_f1"] > 90 and results["no_answer_f1"] == 0
    assert not (tmp_path / "predictions.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_file": ""}, "--do_train needs --train_file"),
        ({"do_predict": True}, "--do_predict needs --predict_file"),
        ({"early_stopping_patience": 2}, "--early_stopping_patience needs --predict_file"),
        ({"train_file": "test.json"}, '--do_train needs "answers"'),
        ({"predict_file": "test.json", "do_eval": True}, '--do_eval needs "answers"'),
        ({"predict_file": "missing.json"}, "missing.json"),
        ({"doc_stride": 0}, "at least 1"),
        ({"max_seq_length": 67}, "no room for a context"),
        ({"max_seq_length": 384}, "limit of 128"),
        ({"do_train": False, "do_predict": True, "predict_file": "test.json"}, "no trained span"),
    ],
)
def test_mistakes_stop_it_before_training(small_model, dev, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_squad(tmp_path / "test.json", 2, seed=0, labelled=False)
    flags = {"do_train": True, "train_file": dev, "init_checkpoint": small_model, **flags}
    with pytest.raises(SystemExit, match=message):
        run_bert("run_squad", output_dir="run", **flags)
    assert not (tmp_path / "run" / "run.json").exists()


@pytest.mark.parametrize("flag", ["train_file", "predict_file"])
def test_answers_that_are_not_in_their_contexts_stop_the_run(small_model, dev, tmp_path, flag):
    wrong = tmp_path / "wrong.json"
    wrong.write_text(re.sub('"text": "', '"text": "near ', dev.read_text(), count=11))
    flags = {"train_file": dev, "predict_file": dev, flag: wrong, "init_checkpoint": small_model}
    with pytest.raises(SystemExit, match=r"wrong\.json: 11 of 12 answers are not in their context"):
        run_bert("run_squad", "--do_train", output_dir=tmp_path / "run", **flags)
    assert not (tmp_path / "run" / "run.json").exists()


def windows_of(contexts):
    tokenizer = wordpiece_tokenizer(VOCABULARY, lower_case=True)
    return make_windows(tokenizer, ["who?"] * len(contexts), contexts, SpanSettings(**LAYOUT))


def test_the_softmax_covers_one_windows_real_tokens():
    windows = windows_of(["ann", "bob lives in rome", "a b c"])
    windows.labels[:] = [[4, 4], [5, 7], [0, 0]]
    examples = windows.examples()
    batch = make_batch(examples, Shapes(1))
    weights = batch.targets["span"].weights
    assert len(weights) > len(examples.ids.values)
    logits = np.random.default_rng(0).normal(0, 100, (len(weights), 2)).astype(np.float32)
    task = span.SpanFinder(BertModel(BertConfig(**CONFIG), blank=True), Head("span"), None)
    losses = task.losses({"span": logits}, batch)["span"].numpy()
    expected = [
        -log_softmax(own, axis=0)[labels, [0, 1]].mean()
        for own, labels in zip(examples.ids.with_values(logits), windows.labels, strict=True)
    ]
    assert np.isfinite(losses).all()
    assert (losses * weights)[weights > 0] == pytest.approx(expected, rel=1e-5)


def test_a_long_file_keeps_each_questions_windows_together():
    contexts = [f"{'a ' * (37 * n)}{'rome' if n % 2 else 'oslo'} b" for n in range(30)]
    cities = [VOCABULARY.index(city) for city in ("rome", "oslo")]

    def forward(examples):
        is_city = np.isin(examples.ids.values, cities)
        return {"span": examples.ids.with_values(np.float32(np.c_[is_city, is_city]))}

    predictions = span.answer(forward, windows_of(contexts), Rules())
    assert [each.answer.start for each in predictions] == [74 * n for n in range(30)]


def test_switches_given_as_false_are_obeyed(trained, dev, small_model, tmp_path):
    flags = {"init_checkpoint": trained, "predict_file": dev, "do_eval": False}
    run_bert("run_squad", output_dir=tmp_path / "a", **flags)
    assert (tmp_path / "a/predictions.json").exists()
    assert not (tmp_path / "a/eval_results.txt").exists()
    flags = {"train_file": dev, "predict_file": "absent.json", "num_train_epochs": 1, **LAYOUT}
    flags |= {"init_checkpoint": small_model, "output_dir": tmp_path / "b"}
    assert "Not used without" in run_bert("run_squad", "--do_train", "--nodo_predict", **flags)


@pytest.mark.slow
def test_scored_questions_that_occur_in_training_are_counted(dev, small_model, tmp_path):
    flags = {"train_file": write_squad(tmp_path / "train.json", 5, seed=1), "predict_file": dev}
    flags |= {"init_checkpoint": small_model, "output_dir": tmp_path / "out", **LAYOUT}
    note = "5 of the 16 questions also occur in training"
    assert note in run_bert("run_squad", "--do_train", num_train_epochs=1, **flags)
    assert note in (tmp_path / "out/report.html").read_text()


def test_training_stores_a_threshold_and_says_what_chose_the_model(trained):
    results = read_results(trained)
    assert QuestionAnswerer.load(trained).task.head.settings.decoding == {
        THRESHOLD: pytest.approx(results[THRESHOLD])
    }
    assert results["f1_low"] < results["f1"] <= results["f1_high"]
    assert "The same rows chose the model" in (trained / "report.html").read_text()


def test_every_command_uses_a_stored_threshold_unless_a_flag_is_given(trained, dev, tmp_path):
    model, out = tmp_path / "shy", tmp_path / "out"
    QuestionAnswerer.load(trained, null_score_diff_threshold=-99).save(model)
    for flags, is_silent in ({}, True), ({THRESHOLD: 0}, False):
        run_bert("run_squad", init_checkpoint=model, predict_file=dev, output_dir=out, **flags)
        assert any(load(out / "predictions.json").values()) != is_silent
    run_bert("predict", init_checkpoint=model, input_file=dev, output_file=tmp_path / "a.jsonl")
    assert not any(line["answer"] for line in read_json_lines(tmp_path / "a.jsonl"))
    bold = QuestionAnswerer.load(model, version_2_with_negative=False)
    assert bold.evaluate(dev)["no_answer_f1"] == 0
    with pytest.raises(UserError, match="needs version_2_with_negative"):
        QuestionAnswerer.load(model, version_2_with_negative=False, **{THRESHOLD: -2})


@pytest.mark.parametrize(("unanswerable", "expected"), [(10, -4), (1, 0), (0, 0)])
def test_a_threshold_leaves_0_only_for_a_clear_gain(unanswerable, expected):
    found = ScoredSpan("Rome", 1, 0, 0, 0, 4)
    cases = [((Gold("Rome", 0),), -5)] * 10 + [((), -3)] * unanswerable
    questions = [Question("", "Where?", "Rome", answers) for answers, _ in cases]
    predictions = [Prediction(found, [found], odds) for _, odds in cases]
    assert tuned_threshold(questions, predictions) == expected


@pytest.mark.slow
def test_a_given_threshold_trains_on_all_questions_and_the_run_goes_on_so(small_model, tmp_path):
    train, out = write_squad(tmp_path / "train.json", 208, seed=0), tmp_path / "out"
    flags = {"train_file": train, "init_checkpoint": small_model, "num_train_epochs": 1, **LAYOUT}
    log = run_bert("run_squad", "--do_train", output_dir=out, **flags, **{THRESHOLD: -1.5})
    assert "Training on 416 examples" in log
    assert QuestionAnswerer.load(out).rules.null_threshold == -1.5
    assert "This run finished" in run_bert("run_squad", "--do_train", output_dir=out, **flags)
