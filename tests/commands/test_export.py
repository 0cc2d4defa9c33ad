"""Each export gives what the predictor gives, and one that doesn't is not written."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from conftest import VOCABULARY, run_bert
from numpy.testing import assert_allclose
from tokenizers import Tokenizer

import bert
from bert.checkpoints import hugging_face
from bert.checkpoints.loading import open_checkpoint
from bert.text.loading import load_tokenizer

TEXTS = ["ann lives in paris", "good"]
PLAIN_TENSORFLOW = """
import json, sys
import tensorflow as tf

inputs = {name: tf.constant(rows) for name, rows in json.loads(sys.argv[2]).items()}
outputs = tf.saved_model.load(sys.argv[1]).signatures["serving_default"](**inputs)
assert "bert" not in sys.modules
print(outputs["scores"].numpy().tolist())
"""


def padded(texts):
    ids, mask, types = np.zeros((3, len(texts), 12), np.int32)
    for row, text in enumerate(texts):
        tokens = f"[CLS] {text} [SEP]".split()
        ids[row, : len(tokens)] = list(map(VOCABULARY.index, tokens))
        mask[row, : len(tokens)] = types[row, tokens.index("[SEP]") + 1 : len(tokens)] = 1
    return {"input_ids": ids, "input_mask": mask, "token_type_ids": types}


def export(source, folder, **flags):
    return run_bert("export_model", init_checkpoint=source, output_dir=folder, **flags)


def served(source, folder, texts, **flags):
    export(source, folder, **flags)
    assert b"_XlaMustCompile" not in (folder / "saved_model.pb").read_bytes()
    model = tf.saved_model.load(str(folder))
    return {name: values.numpy() for name, values in model.serve(**padded(texts)).items()}


@pytest.mark.slow
def test_a_saved_model_serves_with_tensorflow_alone(models, tmp_path):
    export(models / "reviews", tmp_path)
    inputs = json.dumps({name: rows.tolist() for name, rows in padded(TEXTS).items()})
    command = [sys.executable, "-c", PLAIN_TENSORFLOW, tmp_path, inputs]
    scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    labels = json.loads((tmp_path / "export.json").read_text())["head"]["labels"]
    for row, result in zip(
        scores, bert.Classifier.load(models / "reviews").predict(TEXTS), strict=True
    ):
        assert dict(zip(labels, row, strict=True)) == pytest.approx(result.scores, abs=1e-5)


def test_served_tags(models, tmp_path):
    scores = served(models / "entities", tmp_path, TEXTS)["scores"][0, 1:5]
    tagger = bert.Tagger.load(models / "entities")
    result = tagger.predict([TEXTS[0].split()])[0]
    assert [tagger.labels[index] for index in scores.argmax(1)] == result.tags
    expected = [scores.max(1)[each.start : each.end].mean() for each in result.entities]
    assert expected
    assert_allclose([each.score for each in result.entities], expected, atol=1e-5)


def test_served_answers(models, tmp_path):
    outputs = served(models / "squad", tmp_path, ["who [SEP] ann bob"])
    starts, ends = outputs["start_logits"][0], outputs["end_logits"][0]
    best = max(starts[a] + ends[b] for a, b in [(3, 3), (3, 4), (4, 4)])
    result = bert.QuestionAnswerer.load(models / "squad").predict("who", "ann bob")
    assert result.null_odds == pytest.approx(starts[0] + ends[0] - best, abs=1e-5)
    assert starts[6:].max() < -1000


def test_served_words(models, tmp_path):
    texts = ["a [MASK] film [MASK]", "[MASK]"]
    outputs = served(models / "pretrained", tmp_path, texts)
    results = bert.MaskFiller.load(models / "pretrained").predict(texts)
    rows = [mask.candidates for result in results for mask in result.masks]
    assert outputs["mask_ids"].tolist() == [[each.id for each in row] for row in rows]
    assert_allclose(outputs["mask_scores"], [[each.score for each in r] for r in rows], atol=1e-5)


def test_served_vectors(models, tmp_path):
    outputs = served(models / "reviews", tmp_path, TEXTS, pooling="max", normalize=True)
    embedder = bert.Embedder.load(models / "reviews", pooling="max", normalize=True)
    assert_allclose(outputs["embedding"], embedder.embed(TEXTS), atol=1e-5)
    assert outputs.keys() == {"embedding", "sequence_output", "pooled_output"}


@pytest.mark.parametrize("name", ["topics", "entities", "pretrained"])
def test_a_model_comes_back_from_googles_layout_as_it_was(models, tmp_path, name):
    export(models / name, tmp_path / "google", format="google")
    export(tmp_path / "google", tmp_path / "back", format="hugging_face")
    assert "bert/embeddings/word_embeddings" in dict(
        tf.train.list_variables(str(tmp_path / "google/bert_model.ckpt"))
    )
    before, after = open_checkpoint(models / name), open_checkpoint(tmp_path / "back")
    assert (after.head, after.config) == (before.head, before.config)
    idle = {"pooler/dense/kernel", "pooler/dense/bias"} if name == "entities" else set()
    assert after.shapes.keys() == before.shapes.keys() - idle
    assert all(np.array_equal(after.read(each), before.read(each)) for each in after.shapes)


def test_the_original_gets_a_gelu_that_it_knows(models, tmp_path):
    config = shutil.copytree(models / "encoder", tmp_path / "exact") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"hidden_act": "gelu"}))
    assert "tanh form" in export(config.parent, tmp_path / "out", format="google")
    assert json.loads((tmp_path / "out/bert_config.json").read_text())["hidden_act"] == "gelu"


@pytest.mark.parametrize(
    ("name", "flags", "length"),
    [
        ("reviews", {"format": "google"}, 24),
        ("entities", {"format": "hugging_face"}, 128),  # words that are cut get no tag
        ("encoder", {"format": "hugging_face", "max_seq_length": 9}, 9),
    ],
)
def test_an_exports_tokenizer_cuts_for_other_programs_only(models, tmp_path, name, flags, length):
    export(models / name, tmp_path, **flags)
    theirs = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert len(theirs.encode("good " * 200)) == length
    assert load_tokenizer(tmp_path).encode(["good " * 200]).lengths == [200]


def test_a_tokenizer_that_cuts_on_the_left_still_does(models, tmp_path):
    path = shutil.copytree(models / "reviews", tmp_path / "left") / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"truncation_side": "left"}))
    export(path.parent, tmp_path / "out", max_seq_length=4)
    theirs = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    assert theirs.encode(TEXTS[0]).tokens == ["[CLS]", "in", "paris", "[SEP]"]


def test_an_embedders_length_reaches_its_export_and_limits_no_later_run(models, tmp_path):
    path = shutil.copytree(models / "encoder", tmp_path / "left") / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"truncation_side": "left"}))
    bert.Embedder.load(path.parent, max_seq_length=16, query_prompt="who ").save(tmp_path / "saved")
    export(tmp_path / "saved", tmp_path / "out", format="hugging_face", max_seq_length=8)
    assert bert.Embedder.load(tmp_path / "out").max_length == 8
    config = json.loads((tmp_path / "saved/tokenizer_config.json").read_text())
    assert config["model_max_length"] == 128
    log = export(tmp_path / "saved", tmp_path / "google", format="google")
    assert 'queries get the prompt "who "' in log


def test_onnx_without_its_extra_is_refused_before_the_model_is_read(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(SystemExit, match=r'needs .*tf2onnx.*pip install "\.\[onnx\]"'):
        export(tmp_path / "absent", tmp_path / "out", format="onnx")


def test_a_faulty_export_is_not_written(models, tmp_path, monkeypatch):
    def write(folder, config, tensors, *others):
        correct(folder, config, {**tensors, "classifier/bias": np.zeros(3)}, *others)

    correct = hugging_face.write_model
    monkeypatch.setattr(hugging_face, "write_model", write)
    with pytest.raises(SystemExit, match="nothing was written"):
        export(models / "reviews", tmp_path / "out", format="hugging_face")
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_export_is_replaced_and_only_on_request(models, tmp_path):
    out, flags = tmp_path / "out", {"format": "hugging_face", "overwrite_output_dir": True}
    export(models / "encoder", out, format="google")
    for source, folder, own, message in [
        (models / "encoder", out, {}, "--overwrite_output_dir"),
        (models / "encoder", tmp_path, flags, "is not empty"),
        (out, out, flags, "holds the model that is exported"),
        (out, tmp_path / "new", flags | {"pooling": "cls"}, "Only a SavedModel"),
        (out, tmp_path / "new", {"precision": "int8"}, "needs --format=onnx"),
    ]:
        with pytest.raises(SystemExit, match=message):
            export(source, folder, **own)
    export(models / "encoder", out, **flags)
    assert not list(out.glob("*.ckpt*"))
