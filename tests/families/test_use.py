"""Families with distances or shared blocks: packed, frozen, in narrow precisions and exported."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from conftest import CONFIG, run_bert

import bert
from bert.checkpoints.loading import open_checkpoint
from bert.runtime.engine import int8_problem

FAMILIES = {
    "mpnet": {"position_offset": 2, "type_vocab_size": 0},
    "deberta-v2": {"position_biased_input": False, "position_buckets": 8, "conv_kernel_size": 3},
    "albert": {"embedding_size": 8, "num_hidden_layers": 4, "num_hidden_groups": 2},
}
TEXTS = ["the film is very good and not bad , ann", "awful", "a poor meal", "who lives in oslo ?"]


@pytest.fixture(scope="module", params=FAMILIES)
def folder(request, small_model, tmp_path_factory):
    keras.utils.set_random_seed(0)
    settings = CONFIG | FAMILIES[request.param] | {"initializer_range": 0.2}
    model = bert.BertModel(bert.BertConfig(**settings, model_type=request.param))
    model.save_pretrained(folder := tmp_path_factory.mktemp(request.param), small_model)
    return folder


def test_packed_texts_get_the_vectors_of_padded_ones(folder):
    embedder = bert.Embedder.load(folder, pooling="cls")
    tokenizer = embedder.tokenizer
    rows = [[tokenizer.cls_id, *row, tokenizer.sep_id] for row in tokenizer.encode(TEXTS)]
    ids = keras.utils.pad_sequences(rows, padding="post")
    padded = bert.BertModel.from_pretrained(folder)(ids, ids > 0).sequence_output[:, 0]
    np.testing.assert_allclose(embedder.embed(TEXTS), padded, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bfloat16", "float16", "int8"])
def test_narrow_precisions_stay_near_float32(folder, precision):
    if precision == "int8" and (problem := int8_problem("CPU")):
        pytest.skip(problem)
    exact, near = (
        bert.Embedder.load(folder, precision=each).embed(TEXTS) for each in ("float32", precision)
    )
    assert 0 < np.linalg.norm(near - exact) < 0.05 * np.linalg.norm(exact)


@pytest.mark.slow
def test_frozen_layers_stay_and_the_export_answers_alike(folder, tmp_path):
    before, rows = open_checkpoint(folder), [{"text": t, "label": "film" in t} for t in TEXTS * 2]
    settings = {"freeze_layers": before.config.layers_per_block, "num_train_epochs": 3}
    settings |= {"pooling": "pooler", "eval_share": 0}
    model = bert.Classifier.train(
        rows, init_checkpoint=folder, output_dir=tmp_path / "run", learning_rate=0.01, **settings
    )
    after = open_checkpoint(tmp_path / "run")
    body = [name for name in before.shapes if name.startswith(("embeddings/", "blocks/"))]
    changed = {name for name in body if not np.array_equal(before.read(name), after.read(name))}
    assert changed == {name for name in body if name.startswith("blocks/1/")}

    run_bert("export_model", init_checkpoint=tmp_path / "run", output_dir=tmp_path / "export")
    export, tokenizer = tf.saved_model.load(tmp_path / "export"), model.tokenizer
    rows = [[tokenizer.cls_id, *row, tokenizer.sep_id] for row in tokenizer.encode(TEXTS)]
    ids = keras.utils.pad_sequences(rows, padding="post")
    scores = export.serve(ids, np.int32(ids > 0), 0 * ids)["scores"]
    expected = [answer.score for answer in model.predict(TEXTS)]
    np.testing.assert_allclose(np.max(scores, 1), expected, atol=1e-5)
