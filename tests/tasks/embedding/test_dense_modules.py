"""sentence-transformers' Dense and Normalize modules, against numpy."""

import json
import pickle
import shutil

import pytest
import tensorflow as tf
from conftest import VOCABULARY, run_bert
from numpy.testing import assert_allclose
from pytorch_files import as_pytorch
from sentence_models import ACTIVATIONS, add_modules

import bert

TEXTS = ["good film", "who is ann ?", ""]
CHAIN = ["Normalize", (9, "Tanh", True), (7, "GELU", False), "Normalize", "Normalize"]
CHAIN += [(6, name, True) for name in ACTIVATIONS] + ["Normalize"]


@pytest.fixture
def folder(models, tmp_path):
    return shutil.copytree(models / "encoder", tmp_path / "model")


@pytest.fixture(scope="module")
def means(models):
    return bert.Embedder.load(models / "encoder").embed(TEXTS)


def test_a_chain_is_computed_and_saved(folder, means, tmp_path):
    expected = add_modules(folder, CHAIN)(means)
    as_pytorch(folder / "3_Dense", zipped=False)
    model = bert.Embedder.load(folder)
    shutil.rmtree(folder)
    assert_allclose(model.embed(TEXTS), expected, atol=1e-5)
    assert model.embed([]).shape == (0, 6)
    model.save(tmp_path / "copy")
    assert_allclose(bert.Embedder.load(tmp_path / "copy").embed(TEXTS), expected, atol=1e-5)


@pytest.mark.slow
def test_every_kind_of_copy_keeps_them(folder, means, tmp_path):
    expected = add_modules(folder, CHAIN[:3])(means)
    as_pytorch(folder / "3_Dense")
    for format in "hugging_face", "google", "saved_model":
        run_bert(
            "export_model", init_checkpoint=folder, output_dir=tmp_path / format, format=format
        )
    bert.BertModel.from_pretrained(folder).save_pretrained(tmp_path / "keras")
    copies = [bert.Embedder.load(tmp_path / name) for name in ("hugging_face", "google", "keras")]
    for copy in *copies, pickle.loads(pickle.dumps(copies[0])):
        assert_allclose(copy.embed(TEXTS), expected, atol=1e-5)
    ids = tf.constant([[VOCABULARY.index(t) for t in ("[CLS]", "good", "film", "[SEP]")]])
    loaded = tf.saved_model.load(tmp_path / "saved_model")
    served = loaded.serve(ids, ids * 0 + 1, ids * 0)
    assert_allclose(served["embedding"], expected[:1], atol=1e-5)


@pytest.mark.slow
def test_words_and_other_poolings_do_without_them(folder, models, tmp_path):
    add_modules(folder, [(5, "Tanh", True)])
    assert bert.Embedder.load(folder).embed_words("good film").vectors.shape == (2, 32)
    bert.Embedder.load(folder, pooling="cls").save(tmp_path / "copy")
    expected = bert.Embedder.load(models / "encoder", pooling="cls").embed(TEXTS)
    assert_allclose(bert.Embedder.load(tmp_path / "copy").embed(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("module", "change", "message"),
    [
        ("2_Dense", {"activation_function": "torch.nn.PReLU"}, '"torch.nn.PReLU" in 2_Dense'),
        ("2_Dense", {"activation_function": "own.Tanh"}, '"own.Tanh" in 2_Dense'),
        ("2_Dense", {"use_residual": True}, "use_residual in 2_Dense"),
        ("2_Dense", {"module_output_name": "scores"}, 'module_output_name "scores"'),
        ("3_Normalize", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("2_Dense", {"out_features": 10**12}, "but the weights are"),
        ("2_Dense", {"bias": False}, "but the weights are"),
        ("2_Dense", {"in_features": None}, "do not describe"),
        ("1_Pooling", {"pooling_mode": ["mean", "max"]}, "takes 32 values, but .* gives 64"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(folder, module, change, message):
    add_modules(folder, [(5, "Tanh", True), "Normalize"])
    path = folder / module / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(bert.UserError, match=message):
        bert.Embedder.load(folder)


@pytest.mark.parametrize("path", ["", "./2_Dense/"])
def test_each_dense_module_needs_its_own_folder(folder, path):
    add_modules(folder, [(32, "Tanh", True)])
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([*modules, modules[-1] | {"path": path}]))
    with pytest.raises(bert.UserError, match="needs its own folder"):
        bert.Embedder.load(folder)
