"""The optimizer as users hold it: in `model.compile`, or in a loop of their own."""

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from conftest import CONFIG

from bert import BertConfig, BertModel
from bert.nn.layers import named_weights
from bert.optimization import AdamWeightDecayOptimizer, create_optimizer

IDS = np.random.default_rng(0).integers(5, size=(12, 3))  # repeats, for the sparse gradient
TARGETS = np.random.default_rng(1).normal(size=(12, 3, 2)) * 3
NAMES = ("table", "LayerNorm/gamma", "LayerNorm/beta", "kernel", "bias")


def compiled_model(optimizer, **settings):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((3,), dtype="int32"),
            layers.Embedding(6, 4, "he_normal"),
            layers.LayerNormalization(epsilon=1e-12, beta_initializer="normal"),
            layers.Dense(2, bias_initializer="ones"),
        ]
    )
    model.compile(optimizer, "mse", **settings)
    return model


def loss_of(weights):
    table, gamma, beta, kernel, bias = (weights[name] for name in NAMES)
    outputs = (reference.standardize(tf.gather(table, IDS)) * gamma + beta) @ kernel + bias
    return tf.reduce_mean((outputs - TARGETS) ** 2)


def fit(model, steps):
    model.fit(IDS, TARGETS, batch_size=len(IDS), epochs=steps, shuffle=False, verbose=0)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_create_optimizer_matches_the_equations_in_fit(jit_compile):
    model = compiled_model(create_optimizer(0.05, 8, 2), jit_compile=jit_compile)
    start = dict(zip(NAMES, model.get_weights(), strict=True))
    lines, expected = reference.train(loss_of, start, 0.05, 8, 2)
    assert lines[0]["grad_norm"] > 1  # so clipping counts
    fit(model, 8)
    for name, weight in zip(NAMES, model.get_weights(), strict=True):
        np.testing.assert_allclose(weight, expected[name], atol=1e-5, err_msg=name)


def test_a_saved_model_trains_on_as_if_it_had_not_stopped(tmp_path):
    model = compiled_model(create_optimizer(0.05, 8, 2))
    fit(model, 3)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    fit(model, 3)
    fit(loaded, 3)
    for ours, theirs in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("warmup", [None, 0, 3, 10])
def test_the_rate_follows_the_schedule_and_stays_at_zero(warmup):
    optimizer = create_optimizer(2.0, 10, warmup)
    for step in range(13):
        optimizer.iterations.assign(step)
        expected = max(reference.learning_rate(step, 2.0, 10, warmup or 0), 0)
        assert float(optimizer.learning_rate) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("patterns", "spared"),
    [
        (["LayerNorm", "layer_norm", "bias"], ("gamma", "beta", "bias")),
        (["LayerNorm", "bias"], ("gamma", "beta", "bias")),
        (["bias$"], ("bias",)),
        (None, ()),
    ],
)
def test_the_originals_names_exclude_weights_from_decay(patterns, spared):
    weights = dict(named_weights(BertModel(BertConfig(**CONFIG), blank=True)))
    for weight in weights.values():
        weight.assign(tf.ones(weight.shape))
    optimizer = AdamWeightDecayOptimizer(0.5, 0.1, exclude_from_weight_decay=patterns)
    optimizer.apply_gradients([(tf.zeros(weight.shape), weight) for weight in weights.values()])
    for name, weight in weights.items():
        np.testing.assert_allclose(weight, 1 if name.endswith(spared) else 0.95, err_msg=name)


def test_bias_correction_gives_keras_adamw():
    ours, theirs = tf.Variable([1.0, -2.0, 3.0]), tf.Variable([1.0, -2.0, 3.0])
    optimizers = (
        AdamWeightDecayOptimizer(0.1, 0.2, beta_2=0.98, epsilon=1e-12, bias_correction=True),
        keras.optimizers.AdamW(0.1, 0.2, beta_2=0.98, epsilon=1e-12),
    )
    for gradient in np.random.default_rng(0).normal(size=(5, 3)):
        for optimizer, variable in zip(optimizers, (ours, theirs), strict=True):
            optimizer.apply_gradients([(tf.constant(gradient, tf.float32), variable)])
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
