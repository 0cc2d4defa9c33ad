"""`BertModel` as users hold it."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from conftest import CONFIG

from bert import BertConfig, BertModel, UserError
from bert.nn.layers import named_weights
from bert.optimization import create_optimizer

IDS, TYPES = np.random.default_rng(0).integers([[[CONFIG["vocab_size"]]], [[2]]], size=(2, 4, 8))
MASK = np.array([list(row) for row in ("11111111", "11100000", "11010010", "00011111")], int)
ONE_LAYER = CONFIG | {"num_hidden_layers": 1}
MODERN = CONFIG | {"model_type": "modernbert", "type_vocab_size": 0, "num_hidden_layers": 3}
IMPORTS = """
import os, pkgutil, sys

before = dict(os.environ)
import bert

assert "tensorflow" not in sys.modules and dict(os.environ) == before

import keras, logging, numpy, tensorflow as tf
from absl import flags

def settings():
    threads, graphs = tf.config.threading, tf.config.optimizer
    return (
        dict(os.environ), set(flags.FLAGS), flags.FLAGS.is_parsed(), numpy.geterr(),
        keras.config.dtype_policy().name, keras.config.floatx(), graphs.get_experimental_options(),
        threads.get_inter_op_parallelism_threads(), threads.get_intra_op_parallelism_threads(),
        graphs.get_jit(), tf.get_logger().level, logging.root.level, list(logging.root.handlers),
    )

before = settings()
for module in pkgutil.walk_packages(bert.__path__, "bert."):
    __import__(module.name)
assert settings() == before
"""


@pytest.fixture(scope="module")
def weights():
    return reference.random_weights(CONFIG)


@pytest.fixture(scope="module")
def model(weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("google")
    reference.save(folder, CONFIG, weights)
    return BertModel.from_pretrained(folder)


@pytest.fixture(scope="module")
def under_xla(model):
    return tf.function(model, jit_compile=True, autograph=False)


def assert_same(outputs, expected, tolerance=1e-5):
    for ours, theirs in zip(tf.nest.flatten(outputs), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def test_outputs_match_the_equations_and_padding_gives_zeros(model, weights):
    batch = {"input_ids": IDS, "input_mask": MASK, "segment_ids": TYPES}
    weights = reference.precise(weights)
    states, _ = reference.encode(weights, CONFIG, batch)
    out = model(np.where(MASK, IDS, -100), MASK, TYPES)  # what lies under the mask is never read
    ours = [out.embedding_output, *out.all_encoder_layers]
    assert_same(ours, [each * MASK[..., None] for each in states])
    assert not np.array(ours)[:, MASK == 0].any()
    assert_same(out.sequence_output, ours[-1], 0)
    first_real = states[-1].numpy()[np.arange(len(IDS)), MASK.argmax(1)]
    pooled = np.tanh(reference.dense(weights, "bert/pooler/dense", first_real))
    assert_same(out.pooled_output, pooled)
    assert_same(model.embedding_table, weights["bert/embeddings/word_embeddings"], 0)


def test_the_mask_and_types_default_to_ones_and_zeros(model):
    assert_same(model(IDS), model(IDS, np.ones_like(IDS), np.zeros_like(IDS)), 0)
    assert_same(model(IDS.tolist()), model(IDS), 0)


def test_inputs_come_in_any_form(model, under_xla):
    expected = model(IDS, MASK, TYPES)
    named = {"input_ids": IDS, "input_mask": MASK, "token_type_ids": TYPES}
    assert_same(model(named), expected, 0)
    assert_same(model(**named), expected, 0)
    assert_same(model([IDS, MASK, TYPES]), expected, 0)
    assert_same(model(IDS.tolist(), MASK.tolist(), TYPES.tolist()), expected, 0)
    assert_same(model({name: each.tolist() for name, each in named.items()}), expected, 0)
    assert_same(model(tf.constant(IDS), MASK > 0, TYPES.astype(np.uint8)), expected, 0)
    assert_same(model.predict([IDS, MASK, TYPES], batch_size=3, verbose=0), expected)
    assert_same(under_xla(IDS, MASK, TYPES), expected)


def test_a_row_of_padding_is_harmless(model):
    mask = MASK * [[1], [0], [1], [1]]
    out = model(IDS, mask)
    assert not out.sequence_output[1].numpy().any() and np.isfinite(out.pooled_output).all()
    assert_same(out.sequence_output[2:], model(IDS, MASK).sequence_output[2:])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([[[2, 5000]]], "input_ids holds 5000.*vocab_size"),
        ([[[2, -1]]], "input_ids holds -1"),
        ([[[2, 3]], None, [[0, 2]]], "token_type_ids holds 2.*type_vocab_size"),
        ([[2, 3]], r"\[batch, length\]"),
        ([np.ones((1, 129), int)], "at most 128"),
        ([IDS, MASK[:, :5]], "input_mask"),
    ],
)
def test_bad_inputs_are_refused(model, inputs, message):
    with pytest.raises(UserError, match=message):
        model(*inputs)


def test_under_xla_an_unknown_id_makes_its_row_nan(under_xla):
    ids = IDS.copy()
    ids[1, 1] = CONFIG["vocab_size"]
    pooled = under_xla(ids, MASK, TYPES).pooled_output
    assert np.isnan(pooled).any(axis=1).tolist() == [False, True, False, False]


def test_the_seed_decides_the_start():
    def start(seed):
        keras.utils.set_random_seed(seed)
        return dict(named_weights(BertModel(BertConfig(**CONFIG))))

    first, again, other = start(1), start(1), start(2)
    assert_same(first, again, 0)
    kernels = [each[f"blocks/{n}/attention/qkv/kernel"] for each in (first, other) for n in (0, 1)]
    kernels = np.reshape(kernels, (4, -1))
    np.testing.assert_allclose(np.corrcoef(kernels), np.eye(4), atol=0.1)
    assert abs(kernels).max() <= 0.04
    assert kernels.std() == pytest.approx(0.02 * 0.88, rel=0.03)  # of a normal that is cut at 2


def classifier_on(encoder, **settings):
    inputs = [keras.Input((None,), dtype="int32") for _ in range(2)]
    model = keras.Model(inputs, keras.layers.Dense(2)(encoder(*inputs).pooled_output))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(create_optimizer(3e-3, 30, 3), loss, **settings)
    return model


def fit(model, epochs=30):
    history = model.fit([IDS, MASK], np.array([0, 1, 1, 0]), epochs=epochs, verbose=0).history
    return history["loss"]


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.slow
def test_it_learns_inside_a_keras_model(jit_compile):
    keras.utils.set_random_seed(0)
    encoder = BertModel(BertConfig(**ONE_LAYER))
    before = encoder.get_weights()
    losses = fit(classifier_on(encoder, jit_compile=jit_compile))
    assert losses[-1] < losses[0] / 4
    assert not any(map(np.array_equal, before, encoder.get_weights()))


def test_a_frozen_encoder_comes_through_fit_and_a_keras_file_unchanged(tmp_path):
    encoder = BertModel(BertConfig(**ONE_LAYER), name="encoder")
    encoder.trainable = False
    before, model = encoder.get_weights(), classifier_on(encoder)
    fit(model, epochs=2)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert_same(loaded.get_layer("encoder").get_weights(), before, 0)
    assert_same(loaded([IDS, MASK]), model([IDS, MASK]), 0)
    assert len(loaded.trainable_weights) == len(model.trainable_weights)
    loaded.get_layer("encoder").trainable = True
    assert len(loaded.trainable_weights) == len(model.weights)


def test_a_keras_file_keeps_the_architecture_precision_and_freezing(tmp_path):
    model = BertModel(BertConfig(**MODERN, classifier_pooling="mean"), "bfloat16")
    model.trainable = False
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_same(loaded(IDS, MASK), model(IDS, MASK), 0)
    assert not loaded.trainable_weights


def assert_independent(first, second):
    assert abs(np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]) < 5 / np.size(first) ** 0.5


def assert_dropped(dropped, rate):
    """At this rate, whatever happened to the neighbour along any axis."""
    assert dropped.mean() == pytest.approx(rate, abs=2.5 / dropped.size**0.5)
    for axis in range(dropped.ndim):
        along = np.moveaxis(dropped, axis, 0)
        assert_independent(along[1:], along[:-1])


def test_hidden_dropout_has_its_rate_and_scale_and_repeats_nowhere():
    keras.utils.set_random_seed(0)
    model = BertModel(BertConfig(**MODERN, hidden_dropout_prob=0.3, initializer_range=0.3))
    ids = np.full((32, 32), 7)
    steps = [model(ids, training=True) for _ in range(2)]
    embedded = np.array([out.embedding_output for out in steps])
    assert_dropped(embedded == 0, 0.3)
    assert_same(embedded, (embedded != 0) * model(ids).embedding_output.numpy() / 0.7)
    # A pre-norm block leaves a value as it was only if both of its updates were dropped.
    layers = np.array([[out.embedding_output, *out.all_encoder_layers[:2]] for out in steps])
    untouched = np.diff(layers, axis=1) == 0
    assert_dropped(untouched, 0.3**2)
    assert_independent(untouched[:, 0], embedded == 0)


def test_attention_dropout_has_its_rate_and_scale_and_repeats_nowhere():
    """Token i's value is 4 in column i of each head, so a block's update shows its attention."""
    keras.utils.set_random_seed(0)
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.3}
    model = BertModel(BertConfig(**MODERN | rates | {"vocab_size": 16}), blank=True)
    weights = dict(named_weights(model))
    weights["embeddings/words"].assign(np.hstack([np.eye(16), -np.eye(16)]))
    weights["blocks/0/attention/qkv/kernel"].assign(np.eye(32, 96, k=64))
    weights["blocks/0/attention/output/kernel"].assign(np.eye(32))
    out = model(np.tile(np.arange(16), (64, 1)), training=True)
    shares = np.abs(out.all_encoder_layers[0] - out.embedding_output).reshape(64, 16, 2, 16) / 4
    assert_dropped(shares == 0, 0.3)
    np.testing.assert_allclose(shares[shares > 0], 1 / 16 / 0.7, rtol=1e-4)


def test_importing_changes_no_global_setting():
    subprocess.run([sys.executable, "-c", IMPORTS], check=True)
