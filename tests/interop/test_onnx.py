"""ONNX Runtime's outputs for an export, beside transformers' and the predictors'."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import VOCABULARY, run_bert
from numpy.testing import assert_allclose
from test_heads import CONVOLVED
from test_hidden_states import FAMILIES, random_model

import bert
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.text.loading import load_tokenizer

pytestmark = pytest.mark.interop

HEADS = {  # transformers' class and settings, and our flags
    "embedder": ("MaskedLM", {}, {"pooling": "mean"}),
    "classifier": ("SequenceClassification", {"num_labels": 3}, {}),
    "tagger": ("TokenClassification", {"num_labels": 3}, {}),
    "answerer": ("QuestionAnswering", {}, {}),
    "filler": ("MaskedLM", {}, {}),
    "reranker": ("SequenceClassification", {"num_labels": 1}, {}),
}
KINDS = {name: (name, {}) for name in (*FAMILIES, "camembert")}
KINDS["convolved"] = "deberta-v2", CONVOLVED
KINDS |= {n: (n, {"type_vocab_size": 1, "hidden_act": "gelu"}) for n in ("roberta", "xlm-roberta")}
# As in Optimum's exports, and a CamemBERT that does tell two segments apart.
WITH_SEGMENTS = "bert", "electra", "albert", "convolved", "camembert"
# Each family with one task and each task with some family. WHOLE_GRID=1 takes minutes.
GRID = [(kind, list(HEADS)[index % len(HEADS)]) for index, kind in enumerate(KINDS)]
if os.environ.get("WHOLE_GRID"):
    GRID = [(kind, head) for kind in KINDS for head in HEADS]
TEXTS = ["ann lives in paris and the film was very good", "good", "a poor meal"]
ALONE = """
import json, sys
import numpy, onnxruntime, tokenizers

tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1] + "/tokenizer.json")
row = tokenizer.encode(sys.argv[2])
feed = {"input_ids": row.ids, "attention_mask": row.attention_mask, "token_type_ids": row.type_ids}
session = onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx")
print(session.run(["scores"], {name: [ids] for name, ids in feed.items()})[0][0].tolist())
assert not {"bert", "tensorflow", "torch"} & set(sys.modules)
"""


def export(source, folder, **flags):
    return run_bert(
        "export_model", init_checkpoint=source, output_dir=folder, format="onnx", **flags
    )


class Exported:
    def __init__(self, source, folder, **flags):
        import onnxruntime

        self.folder, self.log = folder, export(source, folder, **flags)
        self.session = onnxruntime.InferenceSession(folder / "model.onnx")
        self.inputs = [each.name for each in self.session.get_inputs()]

    def __call__(self, feed):
        names = [each.name for each in self.session.get_outputs()]
        values = self.session.run(names, {name: feed[name] for name in self.inputs})
        return dict(zip(names, values, strict=True))

    def on(self, texts):
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self.folder)
        return self(tokenizer(texts, padding=True, truncation=True, return_tensors="np"))


def random_rows(lengths):
    mask = np.int64(np.arange(max(lengths)) < np.array(lengths)[:, None])
    ids = np.random.default_rng(0).integers(5, len(VOCABULARY), mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": mask * (ids > 50)}


def saved_by_transformers(kind, head, folder, vocabulary):
    (family, changes), (name, settings, _) = KINDS[kind], HEADS[head]
    layers = {"n_layers" if family == "distilbert" else "num_hidden_layers": 2}
    model = random_model(
        family, folder, name, vocab_size=len(VOCABULARY), **layers | changes | settings
    )
    shutil.copy(vocabulary / "vocab.txt", folder)
    tokenizer = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    return model.base_model if head == "embedder" else model


@pytest.mark.parametrize(("kind", "head"), GRID)
def test_a_task_of_a_family_answers_as_transformers_does(small_model, tmp_path, kind, head):
    import onnx
    import torch

    theirs = saved_by_transformers(kind, head, tmp_path, small_model)
    ours = Exported(tmp_path, tmp_path / "out", **HEADS[head][2])
    segments = ["token_type_ids"] * (kind in WITH_SEGMENTS)
    assert ours.inputs == ["input_ids", "attention_mask", *segments]
    graph = onnx.load(tmp_path / "out/model.onnx")
    onnx.checker.check_model(graph, full_check=True)
    assert [each.domain for each in graph.opset_import] == [""]
    for lengths in [2], [27, 5, 14], [600, 3]:
        feed = random_rows(lengths)
        with torch.no_grad():
            expected = dict(theirs(**{name: torch.tensor(feed[name]) for name in ours.inputs}))
        actual, real = ours(feed), feed["attention_mask"] > 0
        if head == "embedder":
            means = [row[:n].mean(0) for row, n in zip(expected["last_hidden_state"], lengths)]  # noqa: B905
            assert_allclose(actual["sentence_embedding"], np.array(means), atol=1e-4, rtol=0)
        assert next(iter(actual)) == next(iter(expected))  # programs take the first output
        for name in expected:
            kept = ... if head in ("classifier", "reranker") else real
            assert_allclose(actual[name][kept], expected[name].numpy()[kept], atol=1e-4, rtol=0)


def test_it_runs_without_tensorflow_or_pytorch_and_cuts_as_the_predictor_does(models, tmp_path):
    export(models / "topics", tmp_path)
    text = " ".join(TEXTS * 4)
    command = [sys.executable, "-c", ALONE, tmp_path, text]
    scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    expected = bert.Classifier.load(models / "topics").predict(text).scores
    assert scores == pytest.approx(list(expected.values()), abs=1e-5)
    assert json.loads((tmp_path / "config.json").read_text())["id2label"]["2"] == "trip"


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_pooled_classifier(models, tmp_path, pooling):
    source = open_checkpoint(models / "reviews")
    head = dataclasses.replace(source.head, settings=source.head.settings | {"pooling": pooling})
    weights = {name: source.read(name) for name in source.shapes if "pooler" not in name}
    write_model(str(tmp_path), source.config, weights, head, load_tokenizer(source.folder).files())
    expected = [
        list(each.scores.values()) for each in bert.Classifier.load(tmp_path).predict(TEXTS)
    ]
    assert_allclose(Exported(tmp_path, tmp_path / "out").on(TEXTS)["scores"], expected, atol=1e-5)


def test_pooling_dense_modules_and_normalisation_are_those_of_sentence_transformers(
    models, tmp_path
):
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    ways = "cls", "max", "mean", "mean_sqrt_len_tokens"
    chain = [
        modules.Transformer(str(models / "encoder"), max_seq_length=8),
        modules.Pooling(32, pooling_mode=ways),
        modules.Dense(128, 12, activation_function=torch.nn.GELU()),
        modules.Dense(12, 6, bias=False),
        modules.Normalize(),
    ]
    theirs = SentenceTransformer(modules=chain, device="cpu")
    theirs.save(str(tmp_path / "model"), create_model_card=False)
    ours = Exported(tmp_path / "model", tmp_path / "out").on(TEXTS)
    assert_allclose(ours["sentence_embedding"], theirs.encode(TEXTS), atol=1e-5)


@pytest.fixture(scope="module")
def narrow(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    (folder / "own.csv").write_text("review,label\n" + "a good film,good\n" * 300)
    flags = {"precision": "int8", "input_file": folder / "own.csv"}
    return Exported(models / "reviews", folder / "out", **flags)


def test_int8_is_near_float32_whatever_else_is_in_the_batch(models, narrow):
    results = bert.Classifier.load(models / "reviews").predict(TEXTS)
    scores = narrow.on(TEXTS)["scores"]
    assert 1e-5 < abs(scores - [list(each.scores.values()) for each in results]).max() < 0.03
    assert_allclose(narrow.on(TEXTS[1:2])["scores"], scores[1:2], atol=1e-5)
    assert "On 272 samples" in narrow.log and "of 272 labels changed" in narrow.log


def test_no_int8_product_can_saturate_in_16_bits(narrow):
    import onnx

    graph = onnx.load(narrow.folder / "model.onnx").graph
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    kernels = [weights[node.input[1]] for node in graph.node if "Integer" in node.op_type]
    assert len(kernels) == 8
    for kernel in kernels:
        assert kernel.dtype == np.int8
        assert 120 < abs(kernel[::2].astype(int) + kernel[1::2]).max() <= 32767 / 255


def test_layers_that_share_weights_store_them_once_in_int8(small_model, tmp_path):
    import onnx

    sizes = {"vocab_size": len(VOCABULARY), "num_hidden_layers": 2, "num_hidden_groups": 1}
    random_model("albert", tmp_path, **sizes)
    export(tmp_path, tmp_path / "out", precision="int8", vocab_file=small_model / "vocab.txt")
    graph = onnx.load(tmp_path / "out/model.onnx").graph
    kernels = [node.input[1] for node in graph.node if "Integer" in node.op_type]
    assert (len(kernels), len(set(kernels))) == (8, 4)


def test_a_model_that_int8_would_spoil_is_not_written(models, tmp_path):
    """Its segment adds what its words take away again, so rounding the words leaves only noise."""
    source = open_checkpoint(models / "reviews")
    weights = {name: source.read(name) for name in source.shapes}
    offset = np.random.default_rng(0).normal(0, 100, 32).astype(np.float32)
    weights["embeddings/words"] = weights["embeddings/words"] + offset
    weights["embeddings/segments"] = weights["embeddings/segments"] - offset
    files = load_tokenizer(source.folder).files()
    write_model(str(tmp_path), source.config, weights, source.head, files)
    with pytest.raises(SystemExit, match=r"nothing was written: .* of 16 labels changed"):
        export(tmp_path, tmp_path / "out", precision="int8")
    assert not (tmp_path / "out").exists()
