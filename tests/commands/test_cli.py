"""Flags, flagfiles, help, and how a mistake is shown."""

import dataclasses
import logging
import subprocess
import sys

import pytest
from conftest import run_bert

from bert.commands import cli
from bert.errors import UserError
from bert.options import InputOptions
from bert.tasks.classification.options import ClassifierOptions


def parse(words):
    return cli.parse(ClassifierOptions, ["--output_dir=out", *words.split()])


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)


def test_the_originals_spellings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    words = "--task_name MRPC --do_train=True --nodo_eval --do_lower=f --init_checkpoint="
    assert parse(f"{words} --data_dir=~/glue --num_train_epochs=3.0") == ClassifierOptions(
        output_dir="out",
        task_name="MRPC",
        do_train=True,
        do_eval=False,
        do_lower_case=False,
        data_dir=f"{tmp_path}/glue",
        num_train_epochs=3,
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--do_lower_case False", "Write --do_lower_case=False."),
        ("--do_train reviews.csv", 'unexpected word "reviews.csv"'),
        ("--data_dir --do_train", "--data_dir has no value"),
        ("--learning_rat=1", "Did you mean --learning_rate?"),
        ("--do-train", "Did you mean --do_train?"),
        ("--model_name_or_path=x", "Did you mean --init_checkpoint?"),
        ("--seed=1", "Did you mean --random_seed?"),
        ("--zzz", "unknown flag --zzz. --help"),
        ("--output_dir=", "--output_dir must be given"),
        ("--train_batch_size=many", "--train_batch_size=many"),
        ("--train_batch_size=0", "at least 1"),
        ("--learning_rate=nan", "finite"),
        ("--long_text=all", "choose one of auto, cut, windows"),
        ("--flagfile", "needs the name of a file"),
        ("--flagfile=mrcp", "neither a flagfile nor a recipe (cola, mrpc, "),
        ("--flagfile=none.flags", "none.flags: No such file"),
    ],
)
def test_flag_mistakes(words, message):
    with pytest.raises(UserError) as error:
        parse(words)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        "# A recipe\n--do_train\n\n// more\n--text_column=#1 größe\n--eval_steps=9",
        "\ufeff# A recipe\r\n--do_train\r\n--text_column=#1 größe\r\n",
        '  --do_train \\\n  --text_column="#1 größe" \\\n',
        "--do_train  # why\n--text_column = '#1 größe'  # why\n",
        "--do_train true\n--text_column '#1 größe'\n",
        "--do_train #why\n--text_column=#1 größe #short\n",
    ],
)
def test_flagfiles_as_people_write_them(tmp_path, text):
    (tmp_path / "inner").write_bytes(text.encode())
    (tmp_path / "outer").write_text(f"--flagfile={tmp_path}/inner\n")
    options = parse(f"--flagfile {tmp_path}/outer --eval_steps=5")
    assert (options.do_train, options.text_column, options.eval_steps) == (True, "#1 größe", 5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--data_dir=glue --do_train", "flags, line 2: write one flag on each line"),
        pytest.param("--a" + " " * 400_000 + "\0", "flags, line 2: write one flag", id="long"),
        ("data_dir=glue", "flags, line 2: write one flag"),
        ("--flagfile=flags", "includes itself"),
    ],
)
def test_flagfile_mistakes(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flags").write_text(f"--do_eval\n{line}\n")
    with pytest.raises(UserError, match=message):
        parse("--flagfile=flags")


def test_quotes_in_a_flagfile_keep_a_value_whole(tmp_path):
    (tmp_path / "a").write_text('--text_column="Issue # 1: --x " # why "so"')
    assert parse(f"--flagfile={tmp_path}/a").text_column == "Issue # 1: --x "


def test_a_recipe_goes_by_its_name_unless_a_file_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mrpc").mkdir()
    (tmp_path / "cola").write_text("--task_name=mine")
    assert parse("--flagfile=mrpc").task_name.lower() == "mrpc"
    assert parse("--flagfile=cola").task_name == "mine"


def test_no_message_can_steer_the_terminal(monkeypatch, capsys):
    def job(options):
        logging.getLogger("bert.job").info("Read %s.", "a\x1b[2J\rb\x9b\u202e 北京")
        raise UserError("line 1: \x1b]0;title\x07")

    monkeypatch.setattr(sys, "argv", ["bert"])
    with pytest.raises(SystemExit, match=r"^error: line 1: ‹U\+001B›\]0;title‹U\+0007›$"):
        cli.run(InputOptions, job, "")
    assert capsys.readouterr().err == "Read a‹U+001B›[2J‹U+000D›b‹U+009B›‹U+202E› 北京.\n"


def test_a_misspelt_command():
    with pytest.raises(SystemExit, match="Did you mean run_classifier"):
        run_bert("run_classifer")


def test_help_shows_an_example_and_every_flag(capsys):
    run_bert("run_classifier", "--help")
    shown = capsys.readouterr().out
    assert "bert run_classifier --train_file=" in shown
    assert all(f"  --{field.name}\n" in shown for field in dataclasses.fields(ClassifierOptions))


def test_help_imports_no_tensorflow():
    script = """
import sys
from bert.__main__ import COMMANDS, main
for words in [[], *([name] for name in COMMANDS)]:
    sys.argv = ["bert", *words, "--help"]
    main()
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    result = python("-c", script)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Usage: bert COMMAND" in result.stdout


def test_a_mistake_is_one_message_with_no_traceback_or_tensorflow_noise(small_model, tmp_path):
    result = python(
        *("-m", "bert.run_classifier", "--do_train", f"--train_file={tmp_path}/none.csv"),
        *(f"--init_checkpoint={small_model}", f"--output_dir={tmp_path}/out"),
    )
    device, error = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert device.startswith("Running on ")
    assert error == f"error: Cannot read {tmp_path}/none.csv: No such file or directory."
