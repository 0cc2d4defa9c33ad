"""A new task needs its folder, its entry point and one line of the registry, and no more."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import read_json_lines, read_results, run_bert

import bert

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ENTRY = 'TaskEntry("choice", "multiple_choice", "Chooser", "run_multiple_choice", "Choose"),'
USE = """
import glob, json, sys
from conftest import run_bert
import bert

flags = json.loads(sys.argv[1])
logs = {"trained": run_bert("run_multiple_choice", "--do_train", **flags)}
logs["again"] = run_bert("run_multiple_choice", "--do_train", **flags)
files = {name: flags[name] for name in ("train_file", "predict_file")}
for out, source in ("a", "out/model"), ("b", glob.glob("out/model.ckpt-*.index")[0]):
    logs[out] = run_bert("run_multiple_choice", "--do_eval", init_checkpoint=source, output_dir=out, **files)
logs["export"] = run_bert("export_model", init_checkpoint="out", output_dir="export")
run_bert("predict", init_checkpoint="out", input_file="pairs.txt", output_file="pairs.jsonl")
logs["answer"] = bert.Chooser.load("out").predict([["where a", "film", "rome", "meal"]])[0].answer
print(json.dumps(logs))
"""  # noqa: E501


def write_questions(path, count, seed, labelled=True):
    """The city is right, among two to four choices. Returns the answers."""
    draw, rows, answers = random.Random(seed), [], []
    for _ in range(count):
        choices = draw.sample(["film", "book", "meal", "trip"], draw.randint(1, 3))
        answers.append(draw.randint(0, len(choices)))
        choices.insert(answers[-1], draw.choice(["paris", "rome"]))
        row = {"question": f"where {' '.join(draw.sample('abcdefgh', 3))}", "choices": choices}
        rows.append(row | {"answer": answers[-1]} if labelled else row)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return answers


@pytest.fixture(scope="module")
def used(small_model, tmp_path_factory):
    """A folder in which a copy of the package has the example task, and has been used."""
    folder = tmp_path_factory.mktemp("choices")
    package = shutil.copytree(ROOT / "bert", folder / "bert")
    shutil.copytree(ROOT / "examples/multiple_choice", package / "tasks/multiple_choice")
    shutil.copy(ROOT / "examples/run_multiple_choice.py", package)
    registry = package / "tasks/__init__.py"
    registry.write_text(registry.read_text().replace("TASKS = (", f"TASKS = ({ENTRY}"))

    write_questions(folder / "train.jsonl", 200, seed=0)
    answers = write_questions(folder / "new.jsonl", 20, seed=1, labelled=False)
    (folder / "pairs.txt").write_text("where a ||| rome\n")
    flags = {"train_file": "train.jsonl", "predict_file": "new.jsonl", "output_dir": "out"}
    flags |= {"init_checkpoint": str(small_model), "num_train_epochs": 4, "learning_rate": 3e-3}
    environment = os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT / 'tests'}"}
    command = [sys.executable, "-c", USE, json.dumps(flags)]
    logs = subprocess.check_output(command, cwd=folder, env=environment)
    return folder, answers, json.loads(logs)


def answers_in(folder):
    return [line["answer"] for line in read_json_lines(folder / "predictions.jsonl")]


def test_it_trains_is_scored_on_held_out_rows_predicts_reports_and_resumes(used):
    folder, answers, logs = used
    out = folder / "out"
    assert read_results(out)["accuracy"] == 1 and answers_in(out) == answers
    assert sum("eval_accuracy" in line for line in read_json_lines(out / "metrics.jsonl")) == 4
    assert "Choices" in (out / "report.html").read_text()
    assert "This run finished" in logs["again"]


@pytest.mark.parametrize("name", "ab")
def test_its_head_is_saved_in_both_layouts(used, name):
    folder, answers, logs = used
    assert "New: none. Unused: none." in logs[name]
    assert read_results(folder / name)["accuracy"] == 1 and answers_in(folder / name) == answers


def test_it_has_a_predictor_and_an_export(used):
    folder, _, logs = used
    assert logs["answer"] == 1
    assert read_json_lines(folder / "pairs.jsonl")[0]["answer"] == 0
    assert "its logits are within" in logs["export"]
    assert (folder / "export/saved_model.pb").exists()


def test_a_package_without_it_takes_only_its_encoder(used):
    out = used[0] / "out"
    assert np.isfinite(bert.Embedder.load(out).embed("rome")).all()
    with pytest.raises(SystemExit, match='trained for "choice", which has no predictor'):
        run_bert("predict", init_checkpoint=out, input_file=used[0] / "new.jsonl")
