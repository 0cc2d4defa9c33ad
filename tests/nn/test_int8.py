"""int8 gives nearly what float32 gives, or is refused."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from conftest import read_json_lines, run_bert

import bert
from bert.errors import UserError
from bert.nn.frozen import frozen
from bert.nn.int8 import Int8Dense
from bert.nn.kernels.onednn import int8_product
from bert.nn.layers import ACTIVATIONS, Dense, Style
from bert.runtime.engine import choose_engine, int8_problem

needs_int8 = pytest.mark.skipif(bool(int8_problem("CPU")), reason="this CPU has no fast int8")
LINES = ["the film was very good", "ann lives in oslo", "a bad meal , and a poor trip ."]


def error(ours, exact):
    return np.linalg.norm(np.float32(ours) - exact) / np.linalg.norm(exact)


def layer_with_outliers(use_bias, trains):
    """A layer, and a way to draw its inputs. Two channels are 100 times as large as the rest."""
    random, sizes = np.random.default_rng(0), np.r_[100, 100, np.ones(46)]
    dense = Dense(48, 80, Style(use_bias=use_bias))
    dense.kernel.assign(random.normal(0, 0.2, (48, 80)) / sizes[:, None])
    if use_bias:
        dense.bias.assign(random.normal(size=80))

    def draw(count):
        return tf.constant(random.normal(size=(count, 48)) * sizes, tf.float32)

    layer = Int8Dense(dense, None if trains else dense.kernel.numpy)
    layer(draw(30))
    return layer, draw


@needs_int8
@pytest.mark.parametrize("transposed", [False, True])
def test_products_are_exact(transposed):
    random = np.random.default_rng(0)
    a, b = (random.integers(-127, 128, shape, np.int8) for shape in ((37, 300), (300, 53)))
    product = int8_product(a, b.T if transposed else b, tf.float32, transposed)
    np.testing.assert_array_equal(product, a.astype(int) @ b)


@needs_int8
@pytest.mark.parametrize("use_bias", [True, False])
def test_a_layer_copes_with_large_channels_and_with_large_neighbours(use_bias):
    layer, draw = layer_with_outliers(use_bias, trains=False)
    kernel, bias = layer.kernel.numpy(), layer.bias.numpy() if use_bias else 0
    layer.narrow_weights("float32")
    call = frozen(True)(lambda hidden: layer(hidden, activation="relu"))
    graph = tf.function(call, input_signature=[tf.TensorSpec((None, 48))], autograph=False)
    hidden = draw(5)
    alone = graph(hidden).numpy()
    assert error(alone, np.maximum(hidden.numpy() @ kernel + bias, 0)) < 0.02
    together = graph(tf.concat([hidden, 1000 * draw(200), tf.zeros((1, 48))], 0)).numpy()
    np.testing.assert_allclose(together[:5], alone, atol=1e-6)
    np.testing.assert_array_equal(together[-1], np.maximum(bias, 0))


@needs_int8
@pytest.mark.parametrize(("use_bias", "activation"), [(True, "gelu"), (False, "linear")])
def test_gradients_are_near_the_exact_ones_in_small_columns_too(use_bias, activation):
    layer, draw = layer_with_outliers(use_bias, trains=True)
    random, hidden = np.random.default_rng(1), draw(200)
    sizes = 10 ** random.uniform(-1, 0, (200, 1)) * 10 ** random.uniform(-3, 0, 80)
    upstream = tf.constant(random.normal(size=sizes.shape) * sizes, tf.float32)
    sources = [hidden, *(weight.value for weight in layer.weights)]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(hidden)
        ours = layer(hidden, activation=activation)
        exact = ACTIVATIONS[activation](hidden @ layer.kernel + (layer.bias if use_bias else 0))
    gradients = (tape.gradient(outputs, sources, upstream) for outputs in (ours, exact))
    for own, true in zip(*gradients, strict=True):
        columns = (np.reshape(each, (len(each), -1)).T for each in (own, true))
        assert np.quantile(list(map(error, *columns)), 0.75) < 0.05


@needs_int8
def test_a_channel_that_was_idle_in_the_sample_can_wake_up():
    random, dense = np.random.default_rng(0), Dense(48, 80, Style(use_bias=False))
    kernel, hidden = (np.float32(random.normal(size=shape)) for shape in ((48, 80), (5, 48)))
    dense.kernel.assign(kernel * (np.arange(48) != 0)[:, None])
    layer = Int8Dense(dense)
    layer(hidden * (np.arange(48) != 1))
    layer.kernel.assign(kernel)
    assert error(layer(hidden), hidden @ kernel) < 0.1


@needs_int8
def test_a_shared_layer_is_smoothed_for_each_of_its_uses():
    random, dense, sizes = np.random.default_rng(0), Dense(48, 80, Style()), np.r_[300, np.ones(47)]
    kernel = np.float32(random.normal(size=(48, 80)) / sizes[:, None])
    dense.kernel.assign(kernel)
    layer, quiet = Int8Dense(dense, uses=3), np.float32(random.normal(size=(30, 48)))
    loud = np.float32(quiet * sizes)
    for hidden in quiet, loud, quiet:
        np.testing.assert_allclose(layer(hidden), hidden @ kernel, atol=1e-4)
    assert 1e-4 < error(layer(loud), loud @ kernel) < 0.02


@needs_int8
def test_a_predictor_keeps_only_int8_kernels_and_saves_float32(small_model, tmp_path):
    exact, narrow = (bert.Embedder.load(small_model, precision=p) for p in ("float32", "int8"))
    vectors = narrow.embed(LINES)
    assert 0 < error(vectors, exact.embed(LINES)) < 0.03
    assert error(narrow.embed(LINES[1]), vectors[1]) < 0.01
    assert error(*(each.embed_words(LINES[2]).vectors for each in (narrow, exact))) < 0.03
    block = narrow.task.model.blocks[0]
    assert all(weight.ndim == 1 for weight in block.weights)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(narrow)).embed(LINES), vectors)
    narrow.save(tmp_path)
    np.testing.assert_array_equal(bert.Embedder.load(tmp_path).embed(LINES), exact.embed(LINES))


@needs_int8
def test_a_long_row_of_a_gated_model(small_model, tmp_path, caplog):
    config = bert.BertConfig(200, 32, 2, 2, 64, model_type="modernbert")
    config.max_position_embeddings, config.initializer_range, config.type_vocab_size = 1024, 0.1, 0
    bert.BertModel(config).save_pretrained(tmp_path, small_model / "vocab.txt")
    text = " ".join(LINES * 35)
    narrow, exact = (bert.Embedder.load(tmp_path, precision=p) for p in ("int8", "float32"))
    assert 0 < error(narrow.embed(text), exact.embed(text)) < 0.03
    assert "retracing" not in caplog.text


@needs_int8
def test_the_predict_command(models, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(LINES))
    flags = {"init_checkpoint": models / "reviews", "input_file": tmp_path / "in.txt"}
    log = run_bert("predict", precision="int8", output_file=tmp_path / "out.jsonl", **flags)
    assert "Running on CPU in int8" in log
    scores = [row["scores"]["good"] for row in read_json_lines(tmp_path / "out.jsonl")]
    results = bert.Classifier.load(models / "reviews").predict(LINES)
    exact = [each.scores["good"] for each in results]
    np.testing.assert_allclose(scores, exact, atol=0.03)


def test_what_has_no_int8_says_so(small_model, tmp_path):
    with pytest.raises(UserError, match="int8 is for CPUs, but this runs on a GPU"):
        choose_engine("GPU", "int8", 128, training=False)
    with pytest.raises(UserError, match="Keras model has no int8"):
        bert.BertModel.from_pretrained(small_model, precision="int8")
    with pytest.raises(SystemExit, match="exports are in float32"):
        run_bert("export_model", init_checkpoint=small_model, output_dir=tmp_path, precision="int8")


@needs_int8
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"TF_ENABLE_ONEDNN_OPTS": "0"}, "needs oneDNN"),
        pytest.param({"ONEDNN_MAX_CPU_ISA": "AVX2"}, "VNNI or AMX", marks=pytest.mark.slow),
    ],
)
def test_int8_without_its_kernels_is_refused(small_model, setting, message):
    command = [sys.executable, "-m", "bert", "predict", f"--init_checkpoint={small_model}"]
    settings = {"env": os.environ | setting, "capture_output": True}
    words = ["--precision=int8", "--pooling=mean", "--input_file=-"]
    done = subprocess.run([*command, *words], input="a\n", text=True, **settings)
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr


@needs_int8
def test_a_limit_on_onednn_hides_what_it_would_not_use(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx512_core")
    assert choose_engine("CPU", "auto", 128, training=True).precision == "float32"
    with pytest.raises(UserError, match="ONEDNN_MAX_CPU_ISA"):
        choose_engine("CPU", "int8", 128, training=False)
