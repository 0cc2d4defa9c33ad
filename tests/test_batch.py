"""The batch layout loses and mixes nothing, and the engine's results on it are the plain ones."""

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from conftest import CONFIG

from bert import BertConfig, BertModel
from bert.batch import FILLER, Examples, Labels, Shapes, make_batch
from bert.checkpoints.head import Head
from bert.nn.layers import named_weights
from bert.ragged import Ragged
from bert.runtime.engine import choose_engine
from bert.runtime.forward import Forward
from bert.tasks.embedding.network import Features
from bert.tasks.masked_lm.network import MaskedLM

MODERN = CONFIG | {
    "model_type": "modernbert",
    "type_vocab_size": 0,
    "max_position_embeddings": 1024,
    "global_attn_every_n_layers": 2,
    "local_attention": 24,
    "global_rope_theta": 5000.0,
    "local_rope_theta": 100.0,
}


def examples_of(lengths, random, target="states", labels=None):
    """Random tokens, each of them a target."""
    positions = Ragged.from_rows([range(length) for length in lengths])
    ids, segments = (
        positions.with_values(random.integers(limit, size=sum(lengths), dtype=np.int32))
        for limit in (CONFIG["vocab_size"], 2)
    )
    return Examples(ids, segments, {target: Labels.at(positions, labels)})


def random_model(config):
    keras.utils.set_random_seed(0)
    return BertModel(BertConfig(**config, initializer_range=0.15))


def engine_gradients(loss_of, weights, examples, precision, seconds=100, device="CPU"):
    """The loss and its gradients, by that device's policy. A CPU compiles only for a long run."""

    def gradients(batches):
        with tf.GradientTape() as tape:
            loss = loss_of(*batches)
        found = tape.gradient(loss, {name: weight.value for name, weight in weights.items()})
        return loss, {name: tf.convert_to_tensor(each) for name, each in found.items()}

    engine = choose_engine(device, precision, 1024, training=True, seconds=seconds)
    return engine.trace(gradients)([make_batch(examples, engine.shapes)])


def assert_near(gradients, expected, share):
    for name, values in expected.items():
        assert np.linalg.norm(gradients[name] - values) < share * np.linalg.norm(values), name


@pytest.mark.parametrize("shapes", [Shapes(1024), Shapes(16), Shapes(2), Shapes(4, row_length=48)])
def test_packing_loses_and_mixes_nothing(shapes):
    for seed in range(100):
        random = np.random.default_rng(seed)
        low, high = np.sort(random.choice([1, 2, 8, 16, 17, 32, 48], 2))
        lengths = random.integers(low, high + 1, random.integers(1, 40))
        examples = examples_of(lengths, random, labels=np.arange(lengths.sum()))
        tokens, targets, *_ = make_batch(examples, shapes)

        slots, labels, weights, leaders = targets["states"]
        real = weights > 0
        np.testing.assert_array_equal(labels[real], np.arange(lengths.sum()))
        np.testing.assert_array_equal(tokens.ids[slots[real]], examples.ids.values)
        np.testing.assert_array_equal(tokens.segments[slots[real]], examples.segments.values)
        np.testing.assert_array_equal(tokens.sequence[slots[real]], examples.ids.row_of_value)
        np.testing.assert_array_equal(leaders[real], np.repeat(examples.ids.bounds[:-1], lengths))
        assert not real[leaders[~real]].any()
        assert (tokens.sequence != FILLER).sum() == lengths.sum()

        for index, length in enumerate(lengths):  # whole, in order and unbroken, in one row
            rows, columns = np.nonzero(tokens.sequence[tokens.grid] == index)
            assert len(set(rows)) == 1 and np.ptp(columns) == length - 1
            assert tokens.positions[tokens.grid[rows, columns]].tolist() == list(range(length))
        back = tokens.grid.ravel() if tokens.cells is None else tokens.grid.ravel()[tokens.cells]
        is_token = tokens.sequence != FILLER
        np.testing.assert_array_equal(back[is_token], np.flatnonzero(is_token))
        assert not is_token[back[~is_token]].any()


def test_an_examples_windows_do_not_see_each_other():
    whole = examples_of([9, 4], np.random.default_rng(0))
    windows = Ragged.from_rows([[5, 4], [4]])
    batch = make_batch(Examples(whole.ids, whole.segments, whole.targets, windows), Shapes(16))
    slots = batch.targets["states"].slots[:13]
    assert batch.tokens.sequence[slots].tolist() == [0] * 5 + [1] * 4 + [2] * 4
    assert batch.tokens.positions[slots].tolist() == [*range(5), *range(4), *range(4)]


@pytest.mark.parametrize("config", [CONFIG, MODERN], ids=["classic", "modern"])
def test_a_result_does_not_depend_on_the_rest_of_the_batch(config):
    model = random_model(config)

    def states(examples, shapes, keys):
        tokens, targets, noise, _ = make_batch(examples, shapes, keys)
        tokens, noise = tf.nest.map_structure(
            lambda array: None if array is None else tf.constant(array), (tokens, noise)
        )
        last = model.encode(tokens, "float32", noise, tf.constant(targets["states"].slots))[-1]
        return examples.ids.with_values(last.numpy())

    for seed in range(3):  # under dropout, which follows the example's key
        random = np.random.default_rng(seed)
        examples, keys = (
            examples_of(random.integers(1, 40, 9), random),
            random.integers(2**32, size=9),
        )
        together = states(examples, Shapes(16), keys)
        some = random.permutation(9)[: 1 + 2 * seed]
        apart = states(examples.take(some), Shapes(4, row_length=64), keys[some])
        for row, index in enumerate(some):
            np.testing.assert_allclose(apart[row], together[index], atol=2e-5)
        assert not np.allclose(states(examples, Shapes(16), keys[::-1])[0], together[0], atol=0.01)


def test_the_forward_loop_returns_each_example_to_its_place():
    model = random_model(CONFIG)
    examples = examples_of([10, 15, 9, 13, 12, 14], np.random.default_rng(0))
    task = Features(model, Head("features", settings={"layers": [-1]}), None)
    engine = choose_engine("CPU", "float32", 128, training=False)
    results = Forward(task, engine, batch_size=2)(examples)["states"]
    for ids, segments, states in zip(examples.ids, examples.segments, results, strict=True):
        alone = model(ids[None], None, segments[None]).sequence_output[0]
        np.testing.assert_allclose(states, alone, atol=2e-5)


@pytest.mark.parametrize("device", ["CPU", "GPU"])
def test_long_rows_equal_the_plain_computation(device):
    """Local and global layers. The second row has a sequence that straddles two parts."""
    random, lengths, model = np.random.default_rng(0), [700, 490, 60, 3], random_model(MODERN)
    probes = np.float32(random.normal(size=(sum(lengths), MODERN["hidden_size"])))
    examples = examples_of(lengths, random, labels=probes)
    weights = {name: each for name, each in named_weights(model) if "pooler" not in name}

    def ours(batch):
        target = batch.targets["states"]
        last = model.encode(batch.tokens, "float32", slots=target.slots)[-1]
        return tf.reduce_sum(last * target.labels)

    def plain(weights):
        states = [reference.encode_modern(weights, MODERN, ids) for ids in examples.ids]
        return tf.reduce_sum(tf.concat(states, 0) * probes)

    loss, gradients = engine_gradients(ours, weights, examples, "float32", device=device)
    expected_loss, expected = reference.gradients(plain, weights)
    assert float(loss) == pytest.approx(expected_loss, abs=5e-3)
    assert_near(gradients, expected, 1e-4)


def test_bfloat16_gradients_do_not_saturate_at_4096_tokens():
    """Every token has the same label, so their gradients add up rather than cancel."""
    task = MaskedLM(random_model(CONFIG | {"num_hidden_layers": 1}), Head("pretraining"), None)
    examples = examples_of([64] * 64, np.random.default_rng(0), "masked_lm")
    examples.ids.values[::2] = 7

    def gradients(precision, seconds):
        def loss_of(batch):
            losses = task.losses(task(batch, precision=precision), batch)["masked_lm"]
            return tf.reduce_sum(losses * batch.targets["masked_lm"].weights)

        return engine_gradients(loss_of, task.trained_weights(), examples, precision, seconds)[1]

    exact = gradients("float32", seconds=0)
    for narrow in (gradients("bfloat16", seconds=0), gradients("bfloat16", seconds=100)):
        assert_near(narrow, exact, 0.03)
        assert not any(np.array_equal(narrow[name], exact[name]) for name in exact)
