"""`bert run_classifier --task_name`: GLUE's files and users' processors in, the original's out."""

import itertools
import json
import random
import shutil

import numpy as np
import pytest
from conftest import read_json_lines, read_results, run_bert

MODES = "--do_train", "--do_eval", "--do_predict"
THINGS, OPINIONS = ("film", "book", "meal", "trip"), (("bad", "awful"), ("good", "great"))
DEV = [
    (f"the {thing} was {word}", label)
    for label, words in enumerate(OPINIONS)
    for thing, word in itertools.product(THINGS, words)
]
DEV += [("the film was good", 0)] * 3  # so that no metric is trivially 1


def write_tsv(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))


def write_cola(folder):
    """Sorted by label, with a test file that has no header and ends in a blank line."""
    generator = random.Random(0)
    train = [
        ("x", label, "", f"a {generator.choice(THINGS)} is {generator.choice(words)}")
        for label, words in enumerate(OPINIONS)
        for _ in range(1000)
    ]
    write_tsv(folder / "train.tsv", train)
    write_tsv(folder / "dev.tsv", [("x", label, "", text) for text, label in DEV])
    write_tsv(folder / "test.tsv", [*enumerate(text for text, _ in DEV), ()])
    return folder


@pytest.fixture(scope="module")
def cola(small_model, tmp_path_factory):
    data, out = write_cola(tmp_path_factory.mktemp("data")), tmp_path_factory.mktemp("out")
    run_bert(
        "run_classifier",
        *MODES,
        task_name="CoLA",
        data_dir=data,
        vocab_file=small_model / "vocab.txt",
        bert_config_file=small_model / "bert_config.json",
        init_checkpoint=small_model / "bert_model.ckpt",
        learning_rate=1e-3,
        output_dir=out,
    )
    return data, out


def test_the_originals_files_steps_and_formats(cola):
    _, out = cola
    steps = int(2000 / 32 * 3)
    assert (out / f"model.ckpt-{steps}.index").exists()
    assert f'model_checkpoint_path: "model.ckpt-{steps}"' in (out / "checkpoint").read_text()
    assert list(out.glob("events.out.tfevents.*")) and list(out.glob("eval/events.out.tfevents.*"))
    lines = dict(line.split(" = ") for line in (out / "eval_results.txt").read_text().splitlines())
    assert {"eval_accuracy", "eval_loss", "eval_matthews", "global_step", "loss"} <= lines.keys()
    assert list(lines) == sorted(lines)
    assert lines.pop("global_step") == str(steps)
    for cell in (*lines.values(), *(out / "test_results.tsv").read_text().split()):
        assert cell == str(np.float32(cell))
    history = read_json_lines(out / "metrics.jsonl")
    assert len(history) >= 20 and history[-1]["step"] == steps


def test_rows_sorted_by_label_are_learned_and_every_test_row_is_answered(cola):
    _, out = cola
    scores = np.loadtxt(out / "test_results.tsv", delimiter="\t")
    expected = [int(text.endswith(OPINIONS[1])) for text, _ in DEV]
    assert scores.argmax(axis=1).tolist() == expected
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-6)
    predictions = read_json_lines(out / "predictions.jsonl")
    assert [line["label"] for line in predictions] == list(map(str, expected))
    assert [[line["scores"][name] for name in "01"] for line in predictions] == scores.tolist()
    submission = (out / "CoLA.tsv").read_text().splitlines()
    assert submission == ["index\tprediction", *(f"{n}\t{x}" for n, x in enumerate(expected))]


def test_metrics_are_those_of_the_whole_set(cola):
    _, out = cola
    scores, truth = np.loadtxt(out / "test_results.tsv"), np.array([label for _, label in DEV])
    predicted, results = scores.argmax(axis=1), read_results(out)
    assert results["eval_accuracy"] == pytest.approx(np.mean(predicted == truth))
    assert results["eval_matthews"] == pytest.approx(np.corrcoef(predicted, truth)[0, 1])
    loss = -np.log(scores[np.arange(len(truth)), truth]).mean()
    assert results["eval_loss"] == results["loss"] == pytest.approx(loss, rel=1e-4)
    assert json.loads((out / "class_scores.json").read_text())["1"] == pytest.approx(
        {"precision": 8 / 11, "recall": 1, "f1": 16 / 19, "support": 8}
    )


@pytest.mark.parametrize("written_by", ["us", "the original"])
def test_a_finished_output_dir_evaluates_and_predicts_again(
    cola, small_model, tmp_path, written_by
):
    data, out = cola
    patterns = ["model.ckpt-*.index", "model.ckpt-*.data-*", "checkpoint"]
    if written_by == "us":
        shutil.copytree(out / "model", tmp_path / "model")
        patterns += ["*.json"]
    for path in itertools.chain.from_iterable(map(out.glob, patterns)):
        shutil.copy(path, tmp_path)
    run_bert(
        "run_classifier",
        *MODES[1:],
        task_name="cola",
        data_dir=data,
        vocab_file=small_model / "vocab.txt",
        bert_config_file=small_model / "bert_config.json",
        init_checkpoint=small_model / "bert_model.ckpt",
        output_dir=tmp_path,
    )
    for name in "eval_results.txt", "test_results.tsv", "CoLA.tsv":
        assert (tmp_path / name).read_text() == (out / name).read_text()


def test_ten_rows_of_mnli_from_a_head_for_other_labels(cola, tmp_path):
    names = "contradiction", "entailment", "neutral"
    header = "index", "sentence1", "sentence2", "gold_label"
    sizes = {"train": 10, "dev_matched": 3, "dev_mismatched": 1}
    for name, size in (sizes | {"test_matched": 2, "test_mismatched": 5}).items():
        rows = [header, *((n, THINGS[n % 4], "good", names[n % 3]) for n in range(size))]
        write_tsv(tmp_path / f"{name}.tsv", rows if name in sizes else [row[:3] for row in rows])
    out = tmp_path / "out"
    flags = {"task_name": "mnli", "data_dir": tmp_path, "init_checkpoint": cola[1]}
    with pytest.raises(SystemExit, match="trained for the labels 0, 1, but MNLI has contradiction"):
        run_bert("run_classifier", "--do_eval", **flags, output_dir=out)

    log = run_bert("run_classifier", *MODES, **flags, output_dir=out)
    assert "starts anew" in log and "New: classifier." in log
    results = read_results(out)
    assert results["global_step"] == 3
    assert results["eval_accuracy_mismatched"] in (0, 1)
    assert results["eval_loss"] != results["eval_loss_mismatched"]
    assert np.loadtxt(out / "test_results.tsv").shape == (2, 3)
    for suffix, short, size in ("", "m", 2), ("_mismatched", "mm", 5):
        labels = [line["label"] for line in read_json_lines(out / f"predictions{suffix}.jsonl")]
        columns = np.loadtxt(out / f"test{suffix}_results.tsv").argmax(axis=1)
        assert len(labels) == size and labels == [names[column] for column in columns]
        assert (out / f"MNLI-{short}.tsv").read_text().split()[3::2] == labels


PROCESSOR = """
from bert.run_classifier import DataProcessor, InputExample

class Opinions(DataProcessor):
    def get_labels(self):
        return ["pos", "neg"]

    def get_train_examples(self, data_dir):
        rows = self._read_tsv(data_dir + "/rows.tsv")
        return [InputExample(n, text, label=label) for n, (text, label) in enumerate(rows)]

    def get_test_examples(self, data_dir):
        return [InputExample(0, "bad", label="0"), InputExample(1, "good", label="0")]
"""


def test_a_users_processor_from_scratch_at_a_named_size(small_model, tmp_path):
    (tmp_path / "mine.py").write_text(PROCESSOR)
    write_tsv(tmp_path / "rows.tsv", [("good", "pos"), ("bad", "neg")] * 4)
    out = tmp_path / "out"
    flags = {
        "task_name": f"{tmp_path}/mine.py:Opinions",
        "data_dir": tmp_path,
        "bert_config_file": "tiny",
        "vocab_file": small_model / "vocab.txt",
        "output_dir": out,
    }
    log = run_bert("run_classifier", "--do_train", **flags, num_train_epochs=60, learning_rate=3e-4)
    assert "trains from random weights" in log
    run_bert("run_classifier", "--do_predict", **flags)
    assert [line["label"] for line in read_json_lines(out / "predictions.jsonl")] == ["neg", "pos"]
    assert np.loadtxt(out / "test_results.tsv").argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Nothing to do. Give --do_train"),
        ("--do_eval", "no trained classifier head"),
        ("--do_predict", "no trained classifier head"),
        ("--do_train --max_seq_length=129", "more than the model's limit of 128"),
        ("--do_train --train_file=x.csv", "either --task_name"),
        ("--do_train --data_dir=", "--task_name needs --data_dir"),
        ("--do_train --init_checkpoint=", "Give --init_checkpoint"),
        ("--do_train --do_eval", 'dev.tsv, line 1: label "7"'),
        ("--do_train --do_predict", "test.tsv: No such file"),
        ("--do_train --output_dir={data}/train.tsv/out", "Cannot create the folder"),
        ("--do_train --vocab_file={data}/long.txt", "vocab_size is"),
        ("--do_train --vocab_file={data}/other.txt", "another vocabulary than the checkpoint's"),
        (
            "--do_train --vocab_file={data}/cased.txt --do_lower_case",
            "cased vocabulary.*--do_lower_case=false",
        ),
    ],
)
def test_a_mistake_stops_the_run_before_it_trains(small_model, tmp_path, words, message):
    write_tsv(tmp_path / "train.tsv", [("x", 0, "", "bad"), ("x", 1, "", "good")])
    write_tsv(tmp_path / "dev.tsv", [("x", 7, "", "fine")])
    pieces = (small_model / "vocab.txt").read_text().split()
    variants = {"long": [*pieces, "more"], "other": pieces[::-1], "cased": [*pieces[:-9], *"ABCDE"]}
    for name, variant in variants.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(variant))
    usual = f"--task_name=cola --data_dir={tmp_path} --init_checkpoint={small_model}"
    arguments = f"{usual} --output_dir={tmp_path}/out {words.format(data=tmp_path)}"
    with pytest.raises(SystemExit, match=message):
        run_bert("run_classifier", *arguments.split())
    assert not list(tmp_path.glob("out/[!.]*"))
