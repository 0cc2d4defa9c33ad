"""`bert run_classifier --train_file`: a user's table, with as few flags as each feature needs."""

import csv
import json
import random

import numpy as np
import pytest
from conftest import VOCABULARY, read_json_lines, read_results, run_bert
from sklearn.utils.class_weight import compute_class_weight

from bert.checkpoints.head import Head
from bert.tables.rows import Rows
from bert.tasks.classification.data import class_weights
from bert.text.fitting import Texts, covering_length
from bert.text.loading import load_tokenizer

FILLER = ["the", "a", "an", "is", "was", "and", "very", "in", "of", "to"]


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def sentences(*endings, count, filler=3, seed=0):
    """Each ending in turn, after random words that mean nothing."""
    generator = random.Random(seed)
    return [
        " ".join([*generator.choices(FILLER, k=filler), endings[index % len(endings)]])
        for index in range(count)
    ]


def fine_tune(model, folder, rows, texts, *words, **flags):
    """The output_dir, its predictions for `texts`, and the log."""
    out = folder / "out"
    log = run_bert(
        "run_classifier",
        *("--do_train", "--do_eval", "--do_predict", *words),
        train_file=write_csv(folder / "train.csv", "text,label", rows),
        predict_file=write_csv(folder / "new.csv", "text", zip(texts)),
        init_checkpoint=model,
        output_dir=out,
        **flags,
    )
    return out, read_json_lines(out / "predictions.jsonl"), log


@pytest.fixture(scope="module")
def reviews(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviews")
    texts = sorted(sentences("good", "bad", count=300), key=lambda text: text.endswith("good"))
    texts[0] = "the " * 40 + "bad"
    rows = [
        (number, *text.split(" ", 1), "pos" if text.endswith("good") else "neg")
        for number, text in enumerate(texts)
    ]
    flags = {
        "train_file": write_csv(folder / "train.csv", "id,subject,body,sentiment", rows),
        "text_column": "subject,body",
        "init_checkpoint": small_model,
        "output_dir": folder / "out",
    }
    return folder / "out", flags, run_bert("run_classifier", "--do_train", "--do_eval", **flags)


def test_defaults_learn_a_sorted_table_and_are_logged(reviews):
    out, _, log = reviews
    assert read_results(out)["eval_accuracy"] == read_results(out)["eval_macro_f1"] == 1
    run = json.loads((out / "run.json").read_text())
    assert run["bias_correction"] and run["head"]["labels"] == ["neg", "pos"]
    assert (
        "--label_column=sentiment" in log
        and "holding out 60 rows" in log
        and "Training on 302 examples" in log
    )
    assert f"up to 32 tokens: {run['num_train_steps']} steps" in log
    assert f"at rate {run['learning_rate']:g}" in log
    assert "1 row (" in log and "is longer than 32 tokens" in log and "=windows" in log
    scores = json.loads((out / "class_scores.json").read_text())
    assert {name: each["support"] for name, each in scores.items()} == {"neg": 30, "pos": 30}


def test_later_commands_hold_out_the_same_rows_and_read_the_same_columns(reviews, tmp_path):
    out, flags, _ = reviews
    new = [("the", "a is good", "x"), ("the", "a is bad", "x")]
    later = {
        "train_file": flags["train_file"],
        "predict_file": write_csv(tmp_path / "new.csv", "Subject,body,text", new),
        "label_column": "Sentiment",
        "init_checkpoint": out / "model",
        "random_seed": 7,
    }
    run_bert("run_classifier", "--do_eval", "--do_predict", **later, output_dir=tmp_path)
    of_baselines = "eval_accuracy_majority", "eval_accuracy_tfidf"
    scores = {name: value for name, value in read_results(out).items() if name not in of_baselines}
    assert read_results(tmp_path) == scores
    labels = [line["label"] for line in read_json_lines(tmp_path / "predictions.jsonl")]
    assert labels == ["pos", "neg"]


def test_the_training_flags_also_serve_to_predict_on_plain_text(reviews, tmp_path):
    out, flags, _ = reviews
    (tmp_path / "new.txt").write_text("the a is bad\n\nthe a is good\n")
    run_bert("run_classifier", "--do_predict", **flags, predict_file=tmp_path / "new.txt")
    first, _blank, last = read_json_lines(out / "predictions.jsonl")
    assert (first["label"], last["label"]) == ("neg", "pos")


def test_an_evaluation_file_has_the_meaning_of_the_training_file(small_model, tmp_path):
    texts = sentences("good", "bad", "fine", count=6)
    rows = zip(texts, ["[1, 0, 0]", "[0, 1, 0]", "[0, 0, 1]"] * 2, strict=True)
    dev = write_csv(
        tmp_path / "dev.csv", "text,label", zip("abc", ["2.0", "[0, 0, 1]", "-1"], strict=True)
    )
    out, _, log = fine_tune(small_model, tmp_path, rows, ["a"], eval_file=dev, num_train_epochs=1)
    assert "3 labels: 0 (2), 1 (2), 2 (2)" in log and "leaving out 1 row" in log
    later = tmp_path / "later"
    run_bert("run_classifier", eval_file=dev, init_checkpoint=out / "model", output_dir=later)
    for folder in out, later:
        scores = json.loads((folder / "class_scores.json").read_text())
        assert [each["support"] for each in scores.values()] == [0, 0, 2]


@pytest.mark.slow
def test_prices_are_learned_by_default_and_the_model_adapts_to_another_scale(small_model, tmp_path):
    texts, new = sentences("poor", "fine", "great", count=300), sentences("poor", "great", count=2)
    prices = {"poor": 250_000.5, "fine": 400_000.5, "great": 730_000.5}
    rows = [(text, prices[text.split()[-1]]) for text in texts]
    out, predictions, _ = fine_tune(small_model, tmp_path, rows, new)
    predicted = [line["label"] for line in predictions]
    assert predicted == pytest.approx([prices["poor"], prices["great"]], abs=50_000)
    assert np.loadtxt(out / "test_results.tsv").tolist() == predicted
    results = read_results(out)
    assert results["eval_rmse"] < 50_000 and results["eval_pearson"] > 0.95

    (small := tmp_path / "small").mkdir()
    rows = [(text, price / 1e6) for text, price in rows]
    _, predictions, _ = fine_tune(out, small, rows, new, num_train_epochs=4)
    assert [line["label"] for line in predictions] == pytest.approx([0.25, 0.73], abs=0.1)


def test_several_labels_for_a_row(small_model, tmp_path):
    labels = {"ann paris": "person;place", "ann is": "person", "in paris": "place", "is in": ""}
    texts = sentences(*labels, count=400, filler=2)
    rows = [(text, labels[text.split(" ", 2)[2]]) for text in texts]
    out, predictions, _ = fine_tune(small_model, tmp_path, rows, texts[:4])
    assert [";".join(line["label"]) for line in predictions] == list(labels.values())
    assert min(predictions[0]["scores"].values()) > 0.5
    assert read_results(out)["eval_micro_f1"] == 1


def test_class_weights_set_the_odds_where_the_text_says_nothing(small_model, tmp_path):
    rows = [("the a is fine", label) for label in ("rare", "usual", "usual", "usual")] * 4
    _, (prediction,), _ = fine_tune(
        small_model,
        tmp_path,
        rows,
        ["the a is fine"],
        class_weights="rare=9",
        eval_file=tmp_path / "train.csv",
        num_train_epochs=100,
        eval_steps=100,
        learning_rate=3e-3,
    )
    assert prediction["scores"]["rare"] == pytest.approx(9 / (9 + 3), abs=0.05)


def test_balanced_weights_are_scikit_learns_or_the_odds_against_each_label():
    def balanced(problem_type, labels):
        rows = Rows("", list(range(5)), [""] * 5, labels=labels)
        return class_weights("balanced", Head("classifier", ("a", "b"), problem_type), rows)

    expected = compute_class_weight("balanced", classes=np.array(["a", "b"]), y=list("abbbb"))
    assert balanced("single_label", list("abbbb")) == pytest.approx(expected)
    assert balanced("multi_label", [("a", "b"), ("b",), (), (), ()]) == [4 / 1, 3 / 2]


def test_early_stopping_keeps_the_best_model(small_model, tmp_path):
    texts = sentences("good", "bad", count=320)
    rows = [(text, text.split()[-1]) for text in texts]
    contrary = [(f"a {text}", "bad" if label == "good" else "good") for text, label in rows[:8]]
    out, predictions, log = fine_tune(
        small_model,
        tmp_path,
        rows,
        [text for text, _ in contrary],
        pooling="pooler",
        eval_file=write_csv(tmp_path / "dev.csv", "text,label", contrary),
        eval_steps=10,
        early_stopping_patience=12,
    )
    evaluations = [x for x in read_json_lines(out / "metrics.jsonl") if "eval_accuracy" in x]
    scores = [line["eval_accuracy"] for line in evaluations]
    assert "Stopping early" in log and len(scores) == np.argmax(scores) + 1 + 12
    assert scores[-1] < max(scores)
    results = read_results(out)
    (best,) = (line for line in evaluations if line["step"] == results["global_step"])
    assert results["eval_accuracy"] == best["eval_accuracy"] == max(scores)
    pairs = zip(predictions, contrary, strict=True)
    loss = -np.mean([np.log(line["scores"][label]) for line, (_, label) in pairs])
    assert loss == pytest.approx(best["eval_loss"], rel=1e-4)


def test_windows_find_the_deciding_word_after_much_filler(small_model, tmp_path):
    rows = [(text, text.split()[-1]) for text in sentences("good", "bad", count=200, filler=13)]
    new = sentences("good", "bad", count=4, filler=203, seed=1)
    flags = {"long_text": "windows", "max_seq_length": 8}
    out, predictions, log = fine_tune(small_model, tmp_path, rows, new, **flags)
    assert read_results(out)["eval_accuracy"] == 1 and "are cut" not in log
    assert [line["label"] for line in predictions] == ["good", "bad"] * 2


def test_windows_hold_every_token_of_both_texts_and_fit(small_model):
    tokenizer, generator = load_tokenizer(str(small_model)), random.Random(0)
    words = [piece for piece in VOCABULARY if piece.isalnum()]
    first, second = (
        [generator.sample(words, generator.choice([0, 1, 5, 9, 40])) for _ in range(60)]
        for _ in "ab"
    )
    texts = Texts.encode(tokenizer, *([" ".join(row) for row in side] for side in (first, second)))
    for length in 5, 12, 30:
        sequences, counts = texts.in_windows(length)
        assert sequences.ids.lengths.max() == length
        row = np.repeat(np.arange(60), counts)[sequences.ids.row_of_value]
        for segment, side in enumerate((first, second)):
            for number, expected in enumerate(side):
                ids = sequences.ids.values[(row == number) & (sequences.segments.values == segment)]
                assert set(tokenizer.tokens(ids)) - {"[CLS]", "[SEP]"} == set(expected)
    assert texts.lengths.tolist() == texts.cut(128).ids.lengths.tolist()


def test_the_default_length_covers_99_rows_in_100():
    lengths = np.arange(1, 1001)
    assert 0.99 <= np.mean(lengths <= covering_length(lengths)) < 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--eval_file={0}/dev.csv", r'dev.csv, line 2: label "postive" is not among .*neg, pos'),
        ("--train_file={0}/dev.csv", "every row has the same label"),
        ("--train_file= --eval_file={0}/dev.csv", "--do_train needs --train_file"),
        ("--do_predict", "--do_predict needs --predict_file"),
        ("--do_predict --predict_file={0}/none.csv", "none.csv: No such file"),
        ("--do_eval --eval_share=0", "--do_eval needs --eval_file"),
        ("--early_stopping_patience=2 --eval_share=0", "need data to evaluate on"),
        ("--class_weights=spam=2", r'"spam=2" should be label=weight.*neg, pos'),
        ("--class_weights=pos=0", "a weight above 0"),
    ],
)
def test_a_mistake_stops_the_run_before_it_trains(small_model, tmp_path, words, message):
    rows = zip(sentences("good", "bad", count=10), ["pos", "neg"] * 5, strict=True)
    write_csv(tmp_path / "train.csv", "text,label", rows)
    write_csv(tmp_path / "dev.csv", "text,label", [("good", "postive")])
    usual = f"--do_train --train_file={{0}}/train.csv --init_checkpoint={small_model}"
    arguments = f"{usual} --output_dir={{0}}/out {words}".format(tmp_path)
    with pytest.raises(SystemExit, match=message):
        run_bert("run_classifier", *arguments.split())
    assert not list(tmp_path.glob("out/[!.]*"))


def test_no_evaluation_when_told_and_a_linked_vocabulary_in_the_output_dir(small_model, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "vocab.txt").symlink_to(small_model / "vocab.txt")
    rows = zip(sentences("good", "bad", count=8), "10" * 4, strict=True)
    flags = {"train_file": write_csv(tmp_path / "a.csv", "text,label", rows), "output_dir": out}
    flags |= {"init_checkpoint": small_model, "vocab_file": out / "vocab.txt"}
    for _ in "trains", "resumes":
        run_bert("run_classifier", "--do_train", "--nodo_eval", eval_file="absent.csv", **flags)
    assert (out / "model").exists() and not (out / "eval_results.txt").exists()
