"""The docs' Python examples that need the hub or torch."""

import pytest
from examples import examples, run_example

pytestmark = pytest.mark.interop


@pytest.mark.parametrize(("page", "code"), examples(interop=True))
def test_an_example_runs(page, code, models, tmp_path, monkeypatch):
    run_example(page, code, models, tmp_path, monkeypatch)
