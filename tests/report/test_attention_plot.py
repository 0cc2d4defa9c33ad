import io
import subprocess
import sys
import warnings

import numpy as np
import pytest
import tensorflow as tf
from matplotlib import font_manager

from bert import UserError
from bert.report.attention import plot_attention

WEIGHTS = np.random.default_rng(0).dirichlet(np.ones(6), (3, 5)).astype(np.float32)


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("convert", [np.array, tf.constant, lambda w: tf.cast(w, tf.bfloat16)])
def test_each_chosen_head_is_cropped_to_its_tokens(convert):
    figure = plot_attention(convert(WEIGHTS), ["a", "b"], ["x", "y", "z"], heads=[2, 0])
    *maps, _colour_bar = figure.axes
    for axes, head in zip(maps, (2, 0), strict=True):
        np.testing.assert_allclose(axes.images[0].get_array(), WEIGHTS[head, :2, :3], rtol=0.01)
        assert axes.get_title() == f"head {head}"
        assert texts(axes.get_yticklabels()) == ["a", "b"]
        assert texts(axes.get_xticklabels()) == ["x", "y", "z"]
    assert maps[0].images[0].get_clim() == maps[1].images[0].get_clim()


def test_tokens_are_plain_text():
    figure = plot_attention(WEIGHTS[:1], [r"$\nonsense{$", "\u202e", "\n"])
    figure.savefig(io.BytesIO())  # mathtext would raise here
    assert texts(figure.axes[0].get_xticklabels()) == [r"$\nonsense{$", "‹U+202E›", r"\n"]


def test_a_long_text_labels_some_of_its_tokens():
    (axes, _) = plot_attention(np.eye(512)[None], [*map(str, range(512))]).axes
    assert texts(axes.get_xticklabels()) == [str(place) for place in axes.get_xticks()]
    assert len(axes.get_xticks()) == 64


def test_chinese_is_drawn_with_an_installed_font(caplog):
    if not any("CJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("needs a Noto CJK font")
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each missing glyph
        plot_attention(WEIGHTS[:1], ["[CLS]", "北", "京"]).savefig(io.BytesIO())
    assert "No font" not in caplog.text


def test_a_character_in_no_font_gets_a_remedy(caplog):
    plot_attention(WEIGHTS[:1], ["\U000f1234"])
    assert "Install one" in caplog.text


@pytest.mark.parametrize(
    ("weights", "tokens", "heads", "message"),
    [
        (WEIGHTS[None], ["a"], None, r"shape \(1, 3, 5, 6\)"),
        (WEIGHTS, ["a"] * 6, None, "6 query and 6 key tokens"),
        (WEIGHTS, "abc", None, "as a list"),
        (WEIGHTS, ["a"], [3], "some of 0 to 2"),
    ],
)
def test_mistakes_are_explained(weights, tokens, heads, message):
    with pytest.raises(UserError, match=message):
        plot_attention(weights, tokens, heads=heads)


def test_neither_pyplot_nor_tensorflow_is_imported():
    code = """import sys, bert
bert.plot_attention([[[1.0]]], ["a"])
assert not {"matplotlib.pyplot", "tensorflow"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
