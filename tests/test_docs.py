"""The manual is true: its examples run, and its flags, names and links exist."""

import collections
import pkgutil
import re
import shutil

import nbclient
import nbformat
import pytest

from bert.__main__ import COMMANDS
from examples import EXAMPLES, NOT_RUN, PAGES, ROOT, SHELL_COMMANDS, Clone, assert_same_shape
from scripts import write_flag_reference, write_python_reference


@pytest.fixture(scope="module")
def clone(tmp_path_factory, models, small_model):
    clone = Clone(tmp_path_factory.mktemp("clone"))
    clone.add_stand_ins(models, small_model)
    return clone


@pytest.mark.parametrize(
    "example",
    [  # --help, the recipes and the quickstart train once more what the pages train
        pytest.param(each, marks=() if each.path in PAGES else pytest.mark.slow)
        for each in EXAMPLES
        if not each.needs_interop
    ],
    ids=str,
)
def test_an_example_runs_and_prints_what_is_shown(clone, example, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)  # a hub id needs a stand-in
    assert_same_shape(example.shown, clone.run(example))


@pytest.mark.parametrize(
    "output", ["f2 = 0.5\nWrote a.\n", "Wrote a.\nloss = 1\n", "loss = 1\nWrote b."]
)
def test_another_key_order_or_file_is_another_shape(output):
    assert_same_shape("...\nloss = 0.25\nWrote a.", "Step 1\nloss = 1\nWrote a.")
    with pytest.raises(AssertionError):
        assert_same_shape("...\nloss = 0.25\nWrote a.", output)


def test_no_example_is_missed_and_no_excuse_is_stale():
    for page in PAGES:
        fences = re.findall(r"(?i)```(?:py|sh|bash|console)", page.read_text())
        assert len(fences) == sum(each.path == page for each in EXAMPLES), page.name
    for name in COMMANDS:
        assert any(each.path.stem == name and f"bert {name}" in each.code for each in EXAMPLES)
    for start in NOT_RUN:
        assert any(command.startswith(start) for command in SHELL_COMMANDS), start


@pytest.mark.parametrize("script", [write_flag_reference, write_python_reference])
def test_a_generated_page_is_current(script):
    assert script.PAGE.read_text() == script.page()


@pytest.mark.slow
def test_the_notebook_runs_in_jupyter_with_a_progress_bar(clone):
    shutil.copytree(ROOT / "examples", clone.folder / "examples")
    (clone.folder / "examples/google").symlink_to(clone.folder / "google")
    notebook = nbformat.read(ROOT / "examples/classify.ipynb", 4)
    nbclient.execute(notebook, cwd=str(clone.folder / "examples"))
    shown = "".join(out.get("text", "") for c in notebook.cells for out in c.get("outputs", ()))
    assert re.search(r"100%\|.*step/s", shown) and "accuracy" in shown


def test_no_two_classes_share_a_name():
    sources = (path.read_text() for path in ROOT.glob("bert/**/*.py"))
    names = collections.Counter(
        n for text in sources for n in re.findall(r"(?m)^class (\w+)", text)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_commands_in_prose_and_those_not_run_have_only_flags_that_exist():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    for command, words in re.findall(r"(?<![\w/.])bert ([a-z_]+) +(--[^`|\n]*)", text):
        known = {*write_flag_reference.flags_of(command), "flagfile", "help"}
        assert set(re.findall(r"(?:^| )--(\w+)", words)) <= known, f"bert {command} {words}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_files_and_python_names_exist(page):
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
    for path in re.findall(r"`((?:\w+/)+\w+\.py)`", text):
        assert (ROOT / path).exists() or (ROOT / "bert" / path).exists(), path
    for name in re.findall(r"`(bert(?:\.\w+)+)[`(]", text):
        pkgutil.resolve_name(name)
