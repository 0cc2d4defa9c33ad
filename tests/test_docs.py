"""Every Python example in the docs runs: here, or in interop/ if it needs the hub or torch."""

import re

import pytest
from examples import ROOT, examples, run_example

from scripts import write_flag_reference


@pytest.mark.parametrize(("page", "code"), examples(interop=False))
def test_an_example_runs(page, code, models, tmp_path, monkeypatch):
    run_example(page, code, models, tmp_path, monkeypatch)


def test_no_example_is_missed():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    fences = sum(page.read_text().lower().count("```py") for page in pages)
    assert len(examples(interop=False) + examples(interop=True)) == fences


def test_the_flag_reference_is_current():
    assert write_flag_reference.PAGE.read_text() == write_flag_reference.page()


def test_every_command_in_the_docs_has_only_flags_that_exist():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("configs/recipes/*")]
    text = "\n".join(page.read_text() for page in pages).replace("\\\n", " ")
    commands = re.findall(r"(?<![\w/.])bert ([a-z_]+) +(--[^`|\n]*)", text)
    assert len(commands) > 20
    for command, words in commands:
        known = {*write_flag_reference.flags_of(command), "flagfile", "help"}
        assert set(re.findall(r"(?:^| )--(\w+)", words)) <= known, f"bert {command} {words}"
