"""An `output_dir` holds one run, and no command loses a file that it reads."""

import json
import shutil

import pytest
from conftest import read_json_lines, run_bert

ROWS = "text,label\n" + "".join(f"{n} good,pos\n{n} bad,neg\n" for n in range(5))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def train(**flags):
    return run_bert("run_classifier", "--do_train", **flags)


@pytest.fixture(scope="module")
def first_run(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first_run")
    (folder / "train.csv").write_text(ROWS)
    flags = {"train_file": folder / "train.csv", "init_checkpoint": small_model}
    flags |= {"num_train_epochs": 2, "class_weights": "pos=2", "output_dir": folder / "out"}
    train(**flags)
    return flags


@pytest.fixture
def flags(first_run, tmp_path):
    """The first run's flags, with a copy of its output."""
    return first_run | {"output_dir": shutil.copytree(first_run["output_dir"], tmp_path / "out")}


def test_the_same_command_finds_its_run_finished(flags):
    before = contents(flags["output_dir"])
    assert "This run finished at step 2." in train(**flags)
    assert contents(flags["output_dir"]) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.5, "random_seed": 1}, "learning_rate was .* now 0.5; random_seed was"),
        ({"class_weights": ""}, r"class_weights was \[1.0, 2.0\] and is now None"),
        ({"train_file": "other.csv"}, "another run: its data differs. Choose"),
    ],
)
def test_other_settings_are_listed_and_change_nothing(
    flags, tmp_path, monkeypatch, change, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.csv").write_text(ROWS.replace("good", "fine"))
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match=message):
        train(**flags | change)
    assert contents(tmp_path) == before


def test_a_model_from_elsewhere_is_not_replaced(flags):
    (flags["output_dir"] / "run.json").unlink()
    with pytest.raises(SystemExit, match="holds a model from elsewhere"):
        train(**flags)


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("init_checkpoint", ""),
        ("init_checkpoint", "model"),
        ("init_checkpoint", "model.ckpt-2"),
        ("init_checkpoint", "model.ckpt-2.index"),
        ("vocab_file", "model/vocab.txt"),
        ("bert_config_file", "model/config.json"),
        ("train_file", "eval/train.csv"),
        ("train_file", "RTE.tsv"),
        ("train_file", "../link.csv"),
    ],
)
def test_overwriting_never_deletes_an_input(flags, tmp_path, flag, name):
    out = flags["output_dir"]
    for path in out / "eval/train.csv", out / "RTE.tsv":
        path.write_text(ROWS)
    (tmp_path / "link.csv").symlink_to(out / "eval/train.csv")
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match="another --output_dir"):
        train(**flags | {flag: out / name}, overwrite_output_dir=True)
    assert contents(tmp_path) == before


def test_predictions_never_replace_their_input(flags):
    path = flags["output_dir"] / "predictions.jsonl"
    path.write_text('{"text": "good"}\n')
    with pytest.raises(SystemExit, match="both an input and an output"):
        run_bert("run_classifier", "--do_predict", **flags, predict_file=path)


def test_overwriting_removes_the_old_run_and_nothing_else(flags):
    out = flags["output_dir"]
    record = json.loads((out / "run.json").read_text())
    record["copied_files"].append("sentencepiece.model")  # as if it had another kind of tokenizer
    (out / "run.json").write_text(json.dumps(record))
    stale, mine = (
        ["sentencepiece.model", "test_results.tsv", "CoLA.tsv"],
        ["notes.txt", "train.csv"],
    )
    for name in stale + mine:
        (out / name).write_text(ROWS)
    changes = {"train_file": out / "train.csv", "num_train_epochs": 1}
    train(**flags | changes, overwrite_output_dir=True)
    assert [name for name in stale + mine if (out / name).exists()] == mine
    assert {path.stem for path in out.glob("*.index")} == {"model.ckpt-1", "best.ckpt-1"}
    assert {line["step"] for line in read_json_lines(out / "metrics.jsonl")} == {1}


@pytest.mark.parametrize("pattern", ["model.ckpt-2.index", "best.ckpt-*.index"])
def test_a_numbered_checkpoint_predicts_with_its_runs_labels(flags, tmp_path, pattern):
    run_bert(
        "run_classifier",
        "--do_predict",
        predict_file=flags["train_file"],
        init_checkpoint=next(flags["output_dir"].glob(pattern)),
        output_dir=tmp_path / "new",
    )
    predictions = read_json_lines(tmp_path / "new/predictions.jsonl")
    assert [list(line["scores"]) for line in predictions] == [["neg", "pos"]] * 10


def test_a_killed_run_is_evaluated_and_says_whose_model_it_uses(flags, models):
    out = flags["output_dir"]
    (out / "report.html").unlink()
    (out / "metrics.jsonl").write_bytes((out / "metrics.jsonl").read_bytes()[:-9])
    log = run_bert("run_classifier", "--do_eval", **flags | {"init_checkpoint": models / "reviews"})
    assert f"Using the model in {out}, and not --init_checkpoint" in log
    assert "Learning rate" in (out / "report.html").read_text()
