"""The CPU's shortcuts give what the plain operations give."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from bert import BertConfig, BertModel
from bert.nn.block import narrow_blocks
from bert.nn.distances import Relative
from bert.nn.frozen import frozen, is_frozen
from bert.nn.fusion import cast, fused, fusing
from bert.nn.heads import Cells, Pattern, mix
from bert.nn.layers import ACTIVATIONS, Dense, Norm, Style, named_weights
from bert.runtime.engine import mixed_precision


def test_fused_rounding_is_that_of_bfloat16():
    random = np.random.default_rng(0)
    bits = random.integers(2**32, size=20_000, dtype=np.uint32)
    ties = bits & 0xFFFF0000 | 0x8000
    special = np.array([0x80000000, 0x7F800000, 0x7F800001, 0x7F7FFFFF, 0xFFFFFFFF], np.uint32)
    values = np.concatenate([bits, ties, special]).view(np.float32)
    with fusing():
        rounded = fused(lambda each: cast(each, tf.bfloat16))(values).numpy()
    with np.errstate(invalid="ignore"):
        expected = values.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(rounded.astype(np.float32), expected.astype(np.float32))


@pytest.mark.skipif(not frozen(True)(is_frozen)(), reason="TensorFlow has no oneDNN here")
@pytest.mark.parametrize("precision", sorted({"float32", mixed_precision("CPU")}))
@pytest.mark.parametrize("use_bias", [True, False])
def test_frozen_layers_match_plain_ones_at_every_size(precision, use_bias):
    random = np.random.default_rng(1)
    style = Style(use_bias=use_bias, epsilon=0.1)
    dense, norm = Dense(48, 80, style), Norm(48, style)
    for weight in dense.weights + norm.weights:
        weight.assign(random.normal(0, 0.3, weight.shape))

    def layers(hidden):
        return [norm(hidden), *(dense(hidden, activation=name) for name in ACTIVATIONS)]

    signature = [tf.TensorSpec((None, 48), precision)]
    graph = tf.function(frozen(True)(layers), input_signature=signature, autograph=False)
    tolerance = 1e-5 if precision == "float32" else 0.05
    for count in 3, 700, 1, 33:  # the first call decides how the weights are laid out
        hidden = tf.cast(random.normal(size=(count, 48)), precision)
        for ours, plain in zip(graph(hidden), layers(tf.cast(hidden, tf.float32)), strict=True):
            np.testing.assert_allclose(tf.cast(ours, tf.float32), plain, atol=tolerance)


def test_float16_attention_takes_scores_that_only_fit_once_scaled():
    large = tf.fill([1, 1, 2, 64], tf.constant(33, tf.float16))  # 64 * 33 * 33 > 65504
    value = tf.constant([[[[1.0], [3.0]]]], tf.float16)
    rows = Cells(tf.zeros([1, 2], tf.int32), tf.constant([[0, 1]]), None)
    mixed = mix(large, large, value, rows, rows, Relative(), pattern=Pattern(1, 0.0))
    assert (mixed.numpy() == 2).all()


def test_only_the_dense_layers_of_blocks_are_narrowed():
    model = BertModel(BertConfig(9, 8, 2, 2, 8))
    before = dict(named_weights(model))
    narrow_blocks(model, "bfloat16")
    kept = {name for name in before if "blocks" not in name or "norm" in name}
    assert dict(named_weights(model)).keys() == kept and len(model.weights) == len(kept)
    assert model.blocks[1].feed_forward.narrow.kernel.dtype == tf.bfloat16


def results_that_use_private_names():
    model = BertModel(BertConfig(9, 8, 1, 1, 8, max_position_embeddings=520))
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(random.normal(0, 0.3, weight.shape))
    ids = tf.constant(random.integers(9, size=(1, 520)))  # long enough to be attended in parts

    @tf.function(jit_compile=True, autograph=False)
    def gradient():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model.call(ids, ids > 0).pooled_output)
        return tape.gradient(loss, model.blocks[0].attention.qkv.kernel)

    forward = frozen(True)(lambda: model.call(ids, ids > 0).sequence_output)
    results = [gradient(), tf.function(forward, autograph=False)()]
    narrow_blocks(model, "bfloat16")
    return [*results, len(model.weights)]


LATER_RELEASE = """
import runpy, sys
import keras, numpy as np, tensorflow as tf

sys.modules["tensorflow.compiler.tf2xla.python.xla"] = None
sys.modules["tensorflow.python.eager.context"] = None
del sys.modules["tensorflow.python.util._pywrap_util_port"].IsMklEnabled
del tf.__internal__.get_enclosing_xla_context
renamed = keras.Layer._untrack_variable
keras.Layer.__delattr__ = lambda layer, name: renamed(layer, vars(layer).pop(name))
del keras.Layer._untrack_variable

import bert.runtime.forks
np.savez(sys.argv[2], *runpy.run_path(sys.argv[1])["results_that_use_private_names"]())
"""


@pytest.mark.slow
def test_a_release_without_the_private_names_gives_the_same_results(tmp_path):
    subprocess.run([sys.executable, "-c", LATER_RELEASE, __file__, tmp_path / "plain"], check=True)
    plain = np.load(tmp_path / "plain.npz").values()
    for ours, usual in zip(plain, results_that_use_private_names(), strict=True):
        np.testing.assert_allclose(ours, usual, atol=1e-4 * np.abs(usual).max())
