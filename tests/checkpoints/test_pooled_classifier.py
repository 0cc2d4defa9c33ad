"""The folder of a classifier that has no pooler. tests/interop opens it in other libraries."""

import json
import logging
import shutil

import numpy as np
import pytest
from conftest import run_bert
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from sentence_models import unit

import bert
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face import model_files
from bert.checkpoints.layout import save_model
from bert.checkpoints.loading import open_checkpoint
from bert.checkpoints.origin import fingerprint
from bert.text.loading import load_tokenizer

SETTINGS = {"max_seq_length": 24, "pooling": "max", "thresholds": [0.2, 0.5, 0.7]}
HEAD = Head("classifier", ("film", "meal", "trip"), "multi_label", SETTINGS)
TEXTS = ["good film", "who is ann ?"]


def files_of(models, head):
    source = open_checkpoint(models / "topics")
    is_kept = "pooling" not in head.settings
    tensors = {n: source.read(n) for n in source.shapes if is_kept or "pooler" not in n}
    return model_files(source.config, tensors, head, load_tokenizer(source.folder).files())


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


@pytest.fixture
def folder(models, tmp_path):
    save_model(str(tmp_path / "model"), files_of(models, HEAD))
    return tmp_path / "model"


def test_it_opens_whole(folder, models):
    checkpoint, source = open_checkpoint(folder), open_checkpoint(models / "topics")
    assert (checkpoint.head, checkpoint.unused) == (HEAD, ())
    assert checkpoint.shapes == {n: s for n, s in source.shapes.items() if "pooler" not in n}
    for name in checkpoint.shapes:
        assert_array_equal(checkpoint.read(name), source.read(name))


@pytest.mark.parametrize(
    ("settings", "version", "said"),
    [
        ({}, 1, "transformers opens {}, with AutoModelForSequenceClassification."),
        ({"thresholds": [0.5] * 3}, 2, "Only bert-toolkit applies its thresholds."),
        ({"pooling": "cls"}, 2, "sentence-transformers opens {}: "),
    ],
)
def test_who_opens_it(models, tmp_path, caplog, settings, version, said):
    caplog.set_level(logging.INFO, "bert")
    save_model(str(tmp_path), files_of(models, Head("classifier", (), "multi_label", settings)))
    ours = json.loads((tmp_path / "config.json").read_text())["bert_toolkit"]
    assert ours["format_version"] == version
    assert said.format(tmp_path) in caplog.text
    assert ("thresholds" in caplog.text.replace(str(tmp_path), "")) == ("thresholds" in settings)


def test_its_vectors_are_not_its_logits(folder, models, tmp_path):
    expected = unit(bert.Embedder.load(models / "topics", pooling="max").embed(TEXTS))
    assert_allclose(bert.Embedder.load(folder).embed(TEXTS), expected, atol=1e-6)
    bert.BertModel.from_pretrained(folder).save_pretrained(tmp_path / "encoder")
    modules = json.loads((tmp_path / "encoder/modules.json").read_text())
    assert [module["path"] for module in modules] == ["", "1_Pooling", "2_Normalize"]


def test_each_kind_replaces_the_other_and_no_users_file(folder, models):
    pooled, with_pooler = listing(folder), files_of(models, Head("classifier"))
    (folder / "3_Dense/notes.txt").write_text("mine")
    save_model(str(folder), with_pooler)
    assert listing(folder) == {*with_pooler, "written_files.json", "3_Dense", "3_Dense/notes.txt"}

    (folder / "3_Dense/notes.txt").rename(clash := folder / "3_Dense/config.json")
    with pytest.raises(bert.UserError, match=r"from elsewhere.*3_Dense/config\.json"):
        save_model(str(folder), files_of(models, HEAD))
    assert clash.read_text() == "mine"
    clash.unlink()
    save_model(str(folder), files_of(models, HEAD))
    assert (listing(folder), open_checkpoint(folder).head) == (pooled, HEAD)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("modules.json", None, r"lost its modules\.json"),
        ("3_Dense/model.safetensors", None, r"3_Dense/model\.safetensors is damaged or missing"),
        ("1_Pooling/config.json", '{"pooling_mode": "mean"}', "modules have been changed"),
    ],
)
def test_a_part_that_is_lost_or_changed_is_noticed(folder, name, text, message):
    (folder / name).write_text(text) if text else (folder / name).unlink()
    with pytest.raises(bert.UserError, match=message):
        open_checkpoint(folder)


def test_a_run_tells_apart_two_heads_on_one_encoder(folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    assert fingerprint(open_checkpoint(other)) == fingerprint(open_checkpoint(folder))
    path = other / "3_Dense/model.safetensors"
    save_file({name: array + 1 for name, array in load_file(path).items()}, path)
    assert fingerprint(open_checkpoint(other)) != fingerprint(open_checkpoint(folder))


def test_googles_layout_refuses_it(folder, tmp_path):
    with pytest.raises(SystemExit, match="no place for a classifier without a pooler"):
        run_bert("export_model", init_checkpoint=folder, output_dir=tmp_path / "a", format="google")


@pytest.mark.slow
def test_copies_answer_alike_and_other_tasks_start_from_it(folder, tmp_path):
    def scores(source):
        return [list(r.scores.values()) for r in bert.Classifier.load(source).predict(TEXTS)]

    checkpoint, vectors = open_checkpoint(folder), bert.Embedder.load(folder).embed(TEXTS)
    logits = vectors @ checkpoint.read("classifier/kernel") + checkpoint.read("classifier/bias")
    bert.Classifier.load(folder).save(tmp_path / "saved")
    flags = {"init_checkpoint": folder, "format": "hugging_face"}
    run_bert("export_model", output_dir=tmp_path / "exported", **flags)
    run_bert("export_model", output_dir=tmp_path / "encoder", pooling="auto", **flags)
    rows = [{"tokens": ["ann", "is"], "tags": ["B-PER", "O"]}]
    assert "B-PER" in bert.Tagger.train(rows, folder, rows, num_train_epochs=1).labels
    shutil.rmtree(folder)
    for copy in tmp_path / "saved", tmp_path / "exported":
        assert open_checkpoint(copy).head == HEAD
        assert_allclose(scores(copy), 1 / (1 + np.exp(-logits)), atol=1e-5)
    assert_allclose(bert.Embedder.load(tmp_path / "encoder").embed(TEXTS), vectors, atol=1e-6)
