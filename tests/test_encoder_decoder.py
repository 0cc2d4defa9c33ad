"""The encoder-decoder, its parts and its search, through the padded interface that users have."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import bert
from bert import BertConfig, EncoderDecoder, UserError
from bert.batch import Shapes, make_batch
from bert.checkpoints.head import Head
from bert.nn.fusion import fusing
from bert.nn.layers import Affine
from bert.nn.losses import cross_entropy
from bert.ragged import Ragged
from bert.tasks.translation.network import Pairs, Translation
from bert.text.loading import load_tokenizer

START, END, WORDS = 0, 1, 6
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def new_model(vocab_size=WORDS, **changes):
    keras.utils.set_random_seed(1)
    settings = {**SIZES, "intermediate_size": 24, "initializer_range": 0.4, **changes}
    return EncoderDecoder(BertConfig.transformer(vocab_size, **settings))


@pytest.fixture(scope="module", params=[False, True], ids=["post-norm", "pre-norm"])
def model(request):
    return new_model(norm_first=request.param, tie_embeddings=False)


@pytest.fixture(scope="module")
def sources():
    ids = np.random.default_rng(0).integers(WORDS, size=(12, 6))
    return ids, np.arange(6) < np.resize([6, 1, 3, 4], 12)[:, None]


def search(model, ids, mask, **settings):
    def run(ids, mask):
        return model.search(model.encode(ids, mask), mask, start_id=START, end_id=END, **settings)

    found = tf.function(run, autograph=False)(ids, mask)
    rows = [row[: [*row, END].index(END)] for row in found.ids.numpy().tolist()]
    return rows, found.scores.numpy()


def test_a_later_token_changes_no_earlier_output(model, sources):
    target = np.random.default_rng(1).integers(WORDS, size=(12, 5))
    changed = target.copy()
    changed[:, 3] = (changed[:, 3] + 1) % WORDS
    before, after = (model(sources[0], each, sources[1]).numpy() for each in (target, changed))
    np.testing.assert_array_equal(before[:, :3], after[:, :3])
    assert (np.abs(before - after)[:, 3:].max(-1) > 1e-5).all()
    np.testing.assert_allclose(np.exp(before).sum(-1), 1, atol=1e-5)


def test_padding_changes_nothing(model, sources):
    ids, mask = sources
    target, target_mask = ids[:, ::-1], mask[::-1]
    together = model.decode(model.encode(ids, mask), mask, target, target_mask).numpy()
    for row in range(4):
        memory = model.encode([ids[row, mask[row]]])
        alone = model.decode(memory, None, [target[row, target_mask[row]]])[0]
        np.testing.assert_allclose(together[row, target_mask[row]], alone, atol=1e-5)
    assert not together[~target_mask].any()


def test_a_cached_beam_of_one_is_greedy_decoding_without_a_cache(model, sources):
    ids, mask = sources
    target, totals = np.full((12, 1), START), np.zeros((12, 1))
    for _ in range(7):
        log_probs = model(ids, target, mask).numpy()[:, -1]
        target = np.c_[target, log_probs.argmax(-1)]
        totals = np.c_[totals, totals[:, -1] + log_probs.max(-1)]
    rows, scores = search(model, ids, mask, max_length=7, beam_size=1, length_penalty=0.0)
    expected = [row[: [*row, END].index(END)] for row in target[:, 1:].tolist()]
    assert rows == expected and max(map(len, rows)) > 3
    lengths = np.minimum([len(row) + 1 for row in expected], 7)
    np.testing.assert_allclose(scores, totals[np.arange(12), lengths], atol=1e-4)


@pytest.mark.parametrize("penalty", [0.0, 1.5])
def test_a_wide_beam_is_exhaustive_search(model, sources, penalty):
    (ids, mask), limits = sources, np.resize([4, 2, 3], 12)
    settings = {"max_length": limits, "beam_size": WORDS**4, "length_penalty": penalty}
    rows, scores = search(model, ids, mask, **settings)
    every = np.array(list(itertools.product(range(WORDS), repeat=4)))
    inputs = np.c_[np.full(len(every), START), every[:, :-1]]
    for row, limit in list(enumerate(limits))[:6]:
        log_probs = model(np.tile(ids[row, mask[row]], (len(every), 1)), inputs).numpy()
        totals = np.take_along_axis(log_probs, every[..., None], 2)[..., 0].cumsum(1)
        lengths = np.minimum(np.c_[every == END, np.ones(len(every))].argmax(1) + 1, limit)
        penalized = totals[np.arange(len(every)), lengths - 1] / lengths**penalty
        best = penalized.argmax()
        assert rows[row] == [word for word in every[best, : lengths[best]] if word != END]
        assert scores[row] == pytest.approx(penalized[best], abs=1e-4)


def test_a_search_does_not_depend_on_its_batch_and_skips_banned_words(model, sources):
    ids, mask = sources
    settings = {"max_length": 6, "beam_size": 3, "banned_ids": [START, 3]}
    rows, scores = search(model, ids, mask, **settings)
    few, few_scores = search(model, ids[1:3, :3], mask[1:3, :3], **settings)
    assert rows[1:3] == few and set(sum(rows, [])) <= {2, 4, 5}  # noqa: RUF017
    np.testing.assert_allclose(scores[1:3], few_scores, atol=1e-5)


def test_attention_weights_have_the_tutorials_names_and_the_right_masks(model, sources):
    ids, mask = sources
    weights = model.attention_weights(ids, ids[:, :4], mask)
    blocks = [f"decoder_layer{i}_block{j}" for i in (1, 2) for j in (1, 2)]
    assert list(weights) == ["encoder_layer1", "encoder_layer2", *blocks]
    own, source = weights["decoder_layer2_block1"].numpy(), weights["decoder_layer1_block2"].numpy()
    np.testing.assert_array_equal(own > 0, np.broadcast_to(np.tri(4, dtype=bool), (12, 2, 4, 4)))
    np.testing.assert_array_equal(source > 0, np.broadcast_to(mask[:, None, None], (12, 2, 4, 6)))
    np.testing.assert_allclose(source.sum(-1), 1, atol=1e-5)


@pytest.mark.parametrize("shapes", [Shapes(16), Shapes(2, row_length=16)])
def test_packed_pairs_have_the_losses_and_gradients_of_padded_ones(small_model, shapes):
    tokenizer, random = load_tokenizer(str(small_model)), np.random.default_rng(2)
    sides = [[random.integers(5, 50, n) for n in random.integers(1, 12, 9)] for _ in "st"]
    model = new_model(tokenizer.size, norm_first=True)
    task = Translation(model, Head("translation", settings={"label_smoothing": 0.1}), None)
    batch = make_batch(Pairs(tokenizer, *map(Ragged.from_rows, sides)).draw(np.arange(9)), shapes)
    assert len(batch.tokens.grid) < 9
    batch = tf.nest.map_structure(lambda x: None if x is None else tf.constant(x), batch)
    with tf.GradientTape(persistent=True) as tape:
        losses = task.losses(task(batch, precision="float32"), batch)["words"]
        packed = tf.reduce_sum(losses * batch.targets["words"].weights)
        source, inputs, labels = (
            keras.utils.pad_sequences([[*start, *row, *end] for row in rows], padding="post")
            for rows, start, end in zip(
                (sides[0], sides[1], sides[1]), ([], [2], []), ([3], [], [3]), strict=True
            )
        )
        each = keras.losses.categorical_crossentropy(
            tf.one_hot(labels, tokenizer.size),
            model(source, inputs, source > 0, inputs > 0),
            from_logits=True,
            label_smoothing=0.1,
        )
        padded = tf.reduce_sum(each * (labels > 0))
    assert float(packed) == pytest.approx(float(padded), rel=1e-5)
    for ours, expected in zip(
        *(tape.gradient(x, model.weights) for x in (packed, padded)), strict=True
    ):
        np.testing.assert_allclose(*map(tf.convert_to_tensor, (ours, expected)), atol=2e-4)


def test_compiled_cross_entropy_has_tensorflows_gradient():
    logits, bias = tf.random.stateless_normal((7, 9), (1, 2)) * 5, tf.range(9.0)
    labels = tf.range(7)
    with fusing(), tf.GradientTape(persistent=True) as tape:
        tape.watch([logits, bias])
        ours = cross_entropy(Affine(logits, bias), labels, 0.2)
        wanted = tf.one_hot(labels, 9) * 0.8 + 0.2 / 9
        expected = tf.nn.softmax_cross_entropy_with_logits(wanted, logits + bias)
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    for each in logits, bias:
        pair = (tape.gradient(loss, each, tf.range(7.0)) for loss in (ours, expected))
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_tied_embeddings_are_one_table():
    sizes = [new_model(tie_embeddings=tied).count_params() for tied in (True, False)]
    assert sizes[1] - sizes[0] == 2 * WORDS * SIZES["hidden_size"]


@pytest.mark.slow
def test_it_fits_and_saves_as_a_keras_model(tmp_path, sources):
    model, ids = new_model(), sources[0]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss)
    losses = model.fit([ids, ids[:, :1]], ids[:, 1:2], epochs=40, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "model.keras")
    again = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(again(ids, ids), model(ids, ids))


def test_the_parts_work_alone_inside_a_users_model(tmp_path):
    source, target = keras.Input((5, 8)), keras.Input((3, 8))
    encoder = bert.nn.Encoder(1, 8, 2, 16)
    encoder.trainable, memory = False, encoder(source)
    states = bert.nn.Decoder(1, 8, 2, 16, norm_first=True)(target, memory)
    model = keras.Model([source, target], bert.nn.Generator(8, 11)(states))
    inputs = [np.random.default_rng(n).normal(size=(2, n, 8)).astype("f") for n in (5, 3)]
    assert model(inputs).shape == (2, 3, 11)
    assert not np.allclose(model(inputs, training=True), model(inputs))
    model.save(tmp_path / "parts.keras")
    loaded = keras.models.load_model(tmp_path / "parts.keras")
    np.testing.assert_array_equal(loaded(inputs), model(inputs))
    assert len(loaded.non_trainable_weights) == len(encoder.weights)


def test_attention_alone_is_the_papers_equation():
    layer, random = bert.nn.MultiHeadAttention(8, 2, cross=True), np.random.default_rng(3)
    query, memory = (
        random.normal(size=(1, 3, 8)).astype("f"),
        random.normal(size=(1, 5, 8)).astype("f"),
    )
    output, weights = layer(query, None, memory, [[1, 1, 0, 1, 0]], return_weights=True)
    queries = (query[0] @ layer.query.kernel.numpy()).reshape(3, 2, 4)
    pairs = (memory[0, [0, 1, 3]] @ layer.key_value.kernel.numpy()).reshape(3, 2, 2, 4)
    expected = np.exp(np.einsum("qnd,knd->nqk", queries, pairs[:, 0]) / 2)
    expected /= expected.sum(-1, keepdims=True)
    np.testing.assert_allclose(weights.numpy()[0][..., [0, 1, 3]], expected, atol=1e-6)
    context = np.einsum("nqk,knd->qnd", expected, pairs[:, 1]).reshape(3, 8)
    np.testing.assert_allclose(output[0], context @ layer.output_.kernel.numpy(), atol=1e-5)


def test_positional_encoding_alternates_sines_and_cosines():
    expected = [np.sin(3), np.cos(3), np.sin(0.03), np.cos(0.03)]
    np.testing.assert_allclose(bert.nn.positional_encoding(4, 4)[3], expected, atol=1e-7)


def test_mistakes_are_named(model, sources):
    ids, mask = sources
    with pytest.raises(UserError, match="1 for a token and 0 for padding"):
        model.encode(ids, mask[:, None, None, :])
    with pytest.raises(UserError, match="target holds 6, but the model's vocab_size is 6"):
        model(ids, ids * 0 + 6)
    with pytest.raises(UserError, match="not a translation model"):
        bert.BertModel(model.config)
    with pytest.raises(UserError, match="needs an encoder-decoder"):
        EncoderDecoder(BertConfig(9))
