"""A task that the package has never heard of gets all that the built-in ones have."""

import functools
import json
import random
import shutil

import multiple_choice
import numpy as np
import pytest
from conftest import read_json_lines, read_results, run_bert, run_main

import bert

run = functools.partial(run_main, multiple_choice.main)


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
def trained(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("choices")
    flags = {name: folder / name for name in ("train_file", "predict_file", "output_dir")}
    write_questions(flags["train_file"], 200, seed=0)
    answers = write_questions(flags["predict_file"], 20, seed=1, labelled=False)
    flags |= {"init_checkpoint": small_model, "num_train_epochs": 4, "learning_rate": 3e-3}
    run("--do_train", **flags)
    return flags, answers


def answers_in(folder):
    return [line["answer"] for line in read_json_lines(folder / "predictions.jsonl")]


def test_it_trains_is_scored_on_held_out_rows_predicts_and_reports(trained):
    flags, answers = trained
    out = flags["output_dir"]
    assert read_results(out)["accuracy"] == 1 and answers_in(out) == answers
    assert sum("eval_accuracy" in line for line in read_json_lines(out / "metrics.jsonl")) == 4
    assert "Choices" in (out / "report.html").read_text()


@pytest.mark.parametrize("part", ["model", "model.ckpt-*.index"])
def test_its_head_is_saved_in_both_layouts(trained, tmp_path, part):
    flags, answers = trained
    (source,) = flags["output_dir"].glob(part)
    files = {name: flags[name] for name in ("train_file", "predict_file")}
    log = run("--do_eval", init_checkpoint=source, output_dir=tmp_path, **files)
    assert "New: none. Unused: none." in log
    assert read_results(tmp_path)["accuracy"] == 1 and answers_in(tmp_path) == answers


def test_the_same_command_resumes_it(trained, tmp_path):
    out = shutil.copytree(trained[0]["output_dir"], tmp_path / "out")
    assert "This run finished" in run("--do_train", **trained[0] | {"output_dir": out})


def test_other_commands_take_only_its_encoder(trained, tmp_path):
    out = trained[0]["output_dir"]
    assert np.isfinite(bert.Embedder.load(out).embed("rome")).all()
    with pytest.raises(SystemExit, match='trained for "choice", which has no predictor'):
        run_bert("predict", init_checkpoint=out, input_file=trained[0]["predict_file"])
