"""Every Python example in the docs runs: here, or in interop/ if it needs the hub or torch."""

import pytest
from examples import ROOT, examples, run_example


@pytest.mark.parametrize(("page", "code"), examples(interop=False))
def test_an_example_runs(page, code, models, tmp_path, monkeypatch):
    run_example(page, code, models, tmp_path, monkeypatch)


def test_no_example_is_missed():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    fences = sum(page.read_text().lower().count("```py") for page in pages)
    assert len(examples(interop=False) + examples(interop=True)) == fences
