"""An `output_dir` holds one run, and no command loses a file that it reads."""

import contextlib
import json
import logging
import shutil
import signal

import pytest
from conftest import read_json_lines, run_bert

import bert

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
    flags |= {"eval_share": 0.1, "pooling": "pooler"}  # so that it can pass for a run of format 1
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


def as_format_1(out, **changes):
    """What release 0.1.0 would have left."""
    record = json.loads((out / "run.json").read_text())
    del record["init_fingerprint"]
    copies = ["bert_config.json", "vocab.txt", "tokenizer.json", "tokenizer_config.json"]
    record |= {"format_version": 1, "copied_files": copies} | changes
    (out / "run.json").write_text(json.dumps(record))
    (out / "written_files.json").unlink()
    (out / "train_hashes.bin").unlink()


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("init_checkpoint", ""),
        ("init_checkpoint", "model"),
        ("init_checkpoint", "model.ckpt-2"),
        ("init_checkpoint", "model.ckpt-2.index"),
        ("vocab_file", "model/vocab.txt"),
        ("bert_config_file", "model/config.json"),
        ("train_file", "RTE.tsv"),
        ("train_file", "../link.csv"),
    ],
)
def test_overwriting_never_deletes_an_input(flags, tmp_path, flag, name):
    out = flags["output_dir"]
    as_format_1(out)  # whose files are known by their names alone
    (out / "RTE.tsv").write_text(ROWS)
    (tmp_path / "link.csv").symlink_to(out / "RTE.tsv")
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match="another --output_dir"):
        train(**flags | {flag: out / name}, overwrite_output_dir=True)
    assert contents(tmp_path) == before


def test_predictions_never_replace_their_input(flags):
    path = flags["output_dir"] / "predictions.jsonl"
    path.write_text('{"text": "good"}\n')
    with pytest.raises(SystemExit, match="both an input and an output"):
        run_bert("run_classifier", "--do_predict", **flags, predict_file=path)


def test_overwriting_removes_a_run_of_format_1_and_nothing_else(flags):
    out = flags["output_dir"]
    copies = ["bert_config.json", "sentencepiece.model", "tokenizer.json", "tokenizer_config.json"]
    as_format_1(out, copied_files=copies)  # as if it had another kind of tokenizer
    stale, mine = (
        ["sentencepiece.model", "test_results.tsv", "CoLA.tsv"],
        ["notes.txt", "train.csv", "model/README.md", "eval/gold.csv"],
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


def test_a_history_that_a_kill_cut_short_still_makes_a_report(flags):
    out = flags["output_dir"]
    (out / "report.html").unlink()
    (out / "metrics.jsonl").write_bytes((out / "metrics.jsonl").read_bytes()[:-9])
    run_bert("run_classifier", "--do_eval", **flags)
    assert "Learning rate" in (out / "report.html").read_text()


def predicted_labels(flags, **changes):
    files = {"predict_file": flags["train_file"], "output_dir": flags["output_dir"]}
    run_bert("run_classifier", **files | changes)
    return list(read_json_lines(flags["output_dir"] / "predictions.jsonl")[0]["scores"])


@pytest.mark.parametrize("format_version", [1, 2])
def test_prediction_uses_the_model_that_was_meant(flags, models, format_version):
    out = flags["output_dir"]
    if format_version == 1:
        as_format_1(out)
    assert predicted_labels(flags, init_checkpoint=flags["init_checkpoint"]) == ["neg", "pos"]
    with pytest.raises(SystemExit, match="holds a model of its own, which started from"):
        predicted_labels(flags, init_checkpoint=models / "topics")
    inside = shutil.copytree(models / "topics", out / "other")
    assert predicted_labels(flags, init_checkpoint=inside) == ["film", "meal", "trip"]


def test_the_starting_model_is_known_by_its_weights_and_not_its_path(flags, models, tmp_path):
    start = shutil.copytree(flags["init_checkpoint"], tmp_path / "start")
    assert "This run finished" in train(**flags | {"init_checkpoint": start})
    shutil.rmtree(start)
    assert predicted_labels(flags, init_checkpoint=start) == ["neg", "pos"]
    shutil.copytree(models / "pretrained", start)
    with pytest.raises(SystemExit, match="it started from another model than is now in"):
        train(**flags | {"init_checkpoint": start})
    with pytest.raises(SystemExit, match="started from another model than is now in"):
        predicted_labels(flags, init_checkpoint=start)


def test_a_folder_name_is_never_a_glob(flags, tmp_path):
    out = flags["output_dir"].rename(tmp_path / "run[v1]*")
    assert "This run finished" in train(**flags | {"output_dir": out})
    assert bert.Classifier.load(out / "model.ckpt-2").labels == ("neg", "pos")


class AtStep(logging.Handler):
    """Acts when the log reaches a step."""

    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def emit(self, record):
        if record.getMessage().startswith(f"Step {self.step} of"):
            self.action()


@contextlib.contextmanager
def at_step(step, action):
    logging.getLogger("bert").addHandler(handler := AtStep(step, action))
    try:
        yield
    finally:
        logging.getLogger("bert").removeHandler(handler)


def test_a_folder_that_is_deleted_during_training_is_named_and_stays_deleted(flags, tmp_path):
    out = tmp_path / "new"
    with at_step(1, lambda: shutil.rmtree(out)), pytest.raises(SystemExit, match="was deleted"):
        train(**flags | {"output_dir": out})
    assert not out.exists()


def test_a_stopped_run_is_used_only_by_its_checkpoints_name(flags, tmp_path):
    out = tmp_path / "model"  # which is also the name of a run's subfolder
    flags |= {"output_dir": out, "num_train_epochs": 5, "eval_steps": 1}
    with at_step(2, lambda: signal.raise_signal(signal.SIGTERM)), pytest.raises(SystemExit):
        train(**flags)
    (prefix,) = (str(path.with_suffix("")) for path in out.glob("model.ckpt-*.json"))
    refusal = f"has not finished.*--init_checkpoint={prefix}"
    for source in out, out / "model":
        with pytest.raises(SystemExit, match=refusal):
            run_bert("predict", init_checkpoint=source, input_file=flags["train_file"])
        with pytest.raises(SystemExit, match=refusal):
            run_bert("export_model", init_checkpoint=source, output_dir=tmp_path / "export")
        with pytest.raises(bert.UserError, match=refusal):
            bert.BertModel.from_pretrained(source)
    with pytest.raises(SystemExit, match=refusal):
        predicted_labels(flags)
    assert predicted_labels(flags, init_checkpoint=prefix) == ["neg", "pos"]


def test_a_length_that_only_suited_the_training_rows_cuts_no_other_text(flags, tmp_path):
    text = "the film was " * 15 + "good"
    model = bert.Classifier.load(flags["output_dir"])
    whole = bert.Classifier.load(flags["output_dir"], max_seq_length=128).predict(text)
    cut = bert.Classifier.load(flags["output_dir"], max_seq_length=32).predict(text)
    assert model.predict(text) == whole != cut
    train(**flags | {"output_dir": tmp_path / "set", "max_seq_length": 32})
    assert bert.Classifier.load(tmp_path / "set").predict(text) == cut


def test_a_length_that_suited_the_starting_models_task_is_not_inherited(flags, models, tmp_path):
    start = shutil.copytree(models / "pretrained", tmp_path / "start")  # trained at 24 tokens
    config = json.loads((start / "tokenizer_config.json").read_text())
    del config["saved_by_bert_toolkit"]  # so that its declared length counts
    (start / "tokenizer_config.json").write_text(json.dumps(config))
    train(**flags | {"init_checkpoint": start, "output_dir": tmp_path / "new"})
    assert bert.Classifier.load(tmp_path / "new").max_length == 128
