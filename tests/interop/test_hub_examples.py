"""The manual's examples that need the hub's real models, or ONNX."""

import pytest

from examples import EXAMPLES, Clone, assert_same_shape

pytestmark = pytest.mark.interop


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return Clone(tmp_path_factory.mktemp("clone"))


@pytest.mark.parametrize("example", [each for each in EXAMPLES if each.needs_interop], ids=str)
def test_an_example_runs_and_prints_what_is_shown(clone, example):
    assert_same_shape(example.shown, clone.run(example))
