"""Pooled classifiers and Dense modules, here and in sentence-transformers."""

import shutil

import numpy as np
import pytest
from conftest import VOCABULARY
from numpy.testing import assert_allclose
from sentence_models import ACTIVATIONS, add_modules
from test_hidden_states import DEBERTA

import bert
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.families import FAMILIES
from bert.text.loading import load_tokenizer

pytestmark = pytest.mark.interop

ENCODERS = [name for name, family in FAMILIES.items() if not family.has_decoder]
SIZES = {"vocab_size": len(VOCABULARY), "hidden_size": 16, "intermediate_size": 24}
SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
TEXTS = ["good film", "who is ann ?", "the meal is good " * 9]


def write_pooled(folder, family, pooling, vocabulary):
    import torch
    import transformers

    torch.manual_seed(0)
    keys = {FAMILIES[family].key(name): value for name, value in SIZES.items()}
    keys |= {f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "cls", "sep")}
    keys = DEBERTA | keys if family == "deberta-v2" else keys
    config = transformers.AutoConfig.for_model(family, **keys)
    transformers.AutoModel.from_config(config).save_pretrained(folder / "encoder")
    source, random = open_checkpoint(folder / "encoder"), np.random.default_rng(0)
    tensors = {name: source.read(name) for name in source.shapes if "pooler" not in name}
    tensors["classifier/kernel"] = random.normal(size=(16, 2))
    tensors["classifier/bias"] = random.normal(size=2)
    settings = {"pooling": pooling, "max_seq_length": 12, "prompt": "the "}
    head = Head("classifier", ("a", "b"), "multi_label", settings)
    write_model(str(folder), source.config, tensors, head, load_tokenizer(vocabulary).files())
    return str(folder)


@pytest.mark.parametrize(("index", "family"), list(enumerate(ENCODERS)))
def test_a_pooled_classifier_gives_its_logits_or_fails(tmp_path, small_model, index, family):
    import transformers
    from sentence_transformers import CrossEncoder, SentenceTransformer

    folder = write_pooled(tmp_path, family, ["mean", "cls", "max"][index % 3], small_model)
    ours = [list(result.scores.values()) for result in bert.Classifier.load(folder).predict(TEXTS)]
    logits = SentenceTransformer(folder).encode(TEXTS)
    assert_allclose(ours, 1 / (1 + np.exp(-logits)), atol=1e-5)
    for load in (
        transformers.AutoModelForSequenceClassification.from_pretrained,
        lambda folder: transformers.pipeline("text-classification", folder),
        CrossEncoder,
    ):
        with pytest.raises((RuntimeError, ValueError), match="ignore_mismatched_sizes"):
            load(folder)


def test_a_pooled_classifier_that_they_saved_again(tmp_path, small_model):
    import transformers
    from sentence_transformers import SentenceTransformer

    folder = write_pooled(tmp_path / "ours", "bert", "mean", small_model)
    theirs = SentenceTransformer(folder)
    theirs.save(str(tmp_path / "whole"), create_model_card=False)
    assert open_checkpoint(tmp_path / "whole").head == open_checkpoint(folder).head
    transformers.AutoModel.from_pretrained(folder).save_pretrained(tmp_path / "encoder")
    assert open_checkpoint(tmp_path / "encoder").head is None
    auto = transformers.AutoModelForSequenceClassification
    auto.from_pretrained(folder, ignore_mismatched_sizes=True).save_pretrained(tmp_path / "new")
    assert open_checkpoint(tmp_path / "new").head == Head("classifier", ("a", "b"), "multi_label")


def test_a_chain_of_modules_there_and_back(models, tmp_path):
    from sentence_transformers import SentenceTransformer

    folder = shutil.copytree(models / "encoder", tmp_path / "source")
    add_modules(folder, ["Normalize", (9, "Tanh", False), *((8, n, True) for n in ACTIVATIONS)])
    theirs = SentenceTransformer(str(folder))
    theirs.save(str(tmp_path / "theirs"), create_model_card=False, safe_serialization=False)
    assert (tmp_path / "theirs/3_Dense/pytorch_model.bin").exists()
    ours, expected = bert.Embedder.load(tmp_path / "theirs"), theirs.encode(TEXTS)
    assert_allclose(ours.embed(TEXTS), expected, atol=1e-5)
    ours.save(tmp_path / "ours")
    assert_allclose(SentenceTransformer(str(tmp_path / "ours")).encode(TEXTS), expected, atol=1e-6)
