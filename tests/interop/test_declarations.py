"""A model's settings mean the same here as in transformers' pipelines and in `CrossEncoder`."""

import dataclasses
import json

import numpy as np
import pytest
from conftest import VOCABULARY, run_bert

import bert
from bert.checkpoints.configs import load_config
from bert.checkpoints.hugging_face import write_model
from bert.checkpoints.loading import open_checkpoint
from bert.errors import UserError
from bert.text.loading import load_tokenizer

pytestmark = pytest.mark.interop

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LONG = " ".join(np.random.default_rng(0).choice(VOCABULARY[5:30], 300))
PAIRS = [("the <e1> film </e1> is good", "ann lives in paris"), ("who", LONG), ("x" * 120, "a")]


def save(folder, markers=(), **settings):
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = transformers.BertTokenizer({piece: i for i, piece in enumerate(VOCABULARY)})
    tokenizer.add_special_tokens({"additional_special_tokens": list(markers)})
    tokenizer.save_pretrained(folder)
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_max_length": 64} | settings))
    sizes = SIZES | {"vocab_size": len(tokenizer), "max_position_embeddings": 64}
    config = transformers.BertConfig(**sizes, num_labels=1, initializer_range=0.5)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return folder


def ours(folder):
    scores = [result.score for result in bert.Classifier.load(folder).predict(PAIRS)]
    return pytest.approx(scores, abs=2e-5)


def piped(folder, pairs=PAIRS, **settings):
    import transformers

    pipeline = transformers.pipeline("text-classification", str(folder))
    inputs = [{"text": first, "text_pair": second} for first, second in pairs]
    return [row["score"] for row in pipeline(inputs, truncation=True, **settings)]


def crossed(folder, pairs=PAIRS):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(str(folder)).predict(pairs).tolist()


def exported(folder):
    out = folder.parent / "export"
    run_bert("export_model", init_checkpoint=folder, output_dir=out, format="hugging_face")
    return out


@pytest.mark.parametrize(
    "settings",
    [
        {"markers": ["<e1>", "</e1>"]},
        {"markers": ["<e1>", "</e1>"], "split_special_tokens": True},
        {"truncation_side": "left"},
        {"model_max_length": 20},
        {"model_input_names": ["input_ids", "attention_mask"]},
        {"tokenizer_class": "PreTrainedTokenizerFast"},
        {"tokenizer_class": "DistilBertTokenizer"},
        {"tokenizer_class": "ElectraTokenizer"},
    ],
    ids=str,
)
def test_a_tokenizers_settings_are_read_and_written(tmp_path, settings):
    folder = save(tmp_path / "model", **settings)
    expected = ours(folder)
    assert piped(folder, function_to_apply="none") == expected
    assert piped(out := exported(folder)) == expected
    assert crossed(out) == expected


def test_segments_by_default_for_each_class_of_tokenizer(tmp_path):
    import transformers

    folder = save(tmp_path / "model")
    names = "Bert DistilBert Electra MobileBert MPNet Roberta XLMRoberta Camembert Albert"
    for name in (f"{name}Tokenizer" for name in names.split()):
        (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name}))
        expected = "token_type_ids" in getattr(transformers, name).model_input_names
        assert load_tokenizer(folder).second_segment == expected, name


def test_added_special_tokens_in_a_byte_level_vocabulary(tmp_path):
    import transformers

    letters = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"Ġabe1<>/s"]
    theirs = transformers.RobertaTokenizer({piece: i for i, piece in enumerate(letters)}, [])
    theirs.add_special_tokens({"additional_special_tokens": ["<e1>"]})
    theirs.save_pretrained(tmp_path)
    marked, typed = load_tokenizer(tmp_path).encode(["a <e1> b<e1>", "</s>"])
    assert marked.tolist() == theirs.encode("a <e1> b<e1>", add_special_tokens=False)
    assert len(typed) == 4


@pytest.mark.parametrize("activation", ["Sigmoid", "Identity"])
def test_a_cross_encoders_activation_and_prompt(tmp_path, activation):
    import torch
    from sentence_transformers import CrossEncoder

    settings = {"prompts": {"ask": "what is "}, "default_prompt_name": "ask", "max_length": 30}
    function = getattr(torch.nn, activation)()
    model = CrossEncoder(str(save(tmp_path / "base")), activation_fn=function, **settings)
    model.save_pretrained(str(folder := tmp_path / "model"), create_model_card=False)
    assert crossed(folder) == ours(folder)
    assert crossed(out := exported(folder)) == ours(folder)
    assert piped(out, [("what is " + first, second) for first, second in PAIRS]) == ours(out)


def test_a_regression_trained_from_googles_layout(tmp_path, small_model):
    rows = "".join(f"{word},a film,{n * 10.5}\n" for n, word in enumerate(VOCABULARY[5:30]))
    (table := tmp_path / "rows.csv").write_text("sentence1,sentence2,score\n" + rows)
    flags = {"init_checkpoint": small_model, "train_file": table, "num_train_epochs": 1}
    run_bert(
        "run_classifier", "--do_train", "--max_seq_length=40", output_dir=tmp_path / "o", **flags
    )
    folder, pairs = tmp_path / "o/model", PAIRS[:2]
    expected = [result.score for result in bert.Classifier.load(folder).predict(pairs)]
    assert piped(folder, pairs) == pytest.approx(expected, rel=1e-5)
    assert crossed(folder, pairs) == pytest.approx(expected, rel=1e-5)


def test_several_labels_in_a_cross_encoder(models):
    results = bert.Classifier.load(models / "topics").predict(PAIRS[:2])
    expected = [list(result.scores.values()) for result in results]
    np.testing.assert_allclose(crossed(models / "topics", PAIRS[:2]), expected, atol=2e-5)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "modernbert"])
@pytest.mark.parametrize("given", [False, True])
def test_each_heads_dropout(tmp_path, family, given):
    import torch
    import transformers

    rates = {"classifier_dropout": 0.3, "seq_classif_dropout": 0.4, "qa_dropout": 0.5}
    config = transformers.AutoConfig.for_model(family, **SIZES, **(rates if given else {}))
    config.save_pretrained(tmp_path)
    own = load_config(str(tmp_path / "config.json"))
    heads = {"classifier": "SequenceClassification", "tagger": "TokenClassification"}
    for kind, name in (heads | {"span": "QuestionAnswering"}).items():
        model = getattr(transformers, f"AutoModelFor{name}").from_config(config)
        found = set(model.modules()) - set(model.base_model.modules())
        theirs = [module.p for module in found if isinstance(module, torch.nn.Dropout)]
        assert [own.head_dropout(kind)] == (theirs or [0]), kind


def test_transformers_refuses_a_model_that_it_would_compute_wrongly(models, tmp_path):
    import transformers

    source = open_checkpoint(models / "reviews")
    config = dataclasses.replace(source.config, classifier_pooling="mean")
    tensors = {name: source.read(name) for name in source.shapes}
    write_model(str(tmp_path / "model"), config, tensors, source.head, {})
    assert open_checkpoint(tmp_path / "model").config == config
    with pytest.raises(ValueError, match="bert_toolkit_bert"):
        transformers.AutoModel.from_pretrained(tmp_path / "model")


def test_a_cache_that_transformers_filled(tmp_path, monkeypatch):
    import transformers
    from huggingface_hub import constants

    embedder, ranker = (
        "sentence-transformers/all-MiniLM-L6-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    )
    for name in embedder, ranker:
        transformers.AutoTokenizer.from_pretrained(name, cache_dir=tmp_path)
        transformers.AutoModel.from_pretrained(name, cache_dir=tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"may lack modules\.json"):
        bert.Embedder.load(embedder)
    near, far = bert.Classifier.load(ranker).predict("how tall", ["It is 3 m tall.", "Cats nap."])
    assert near.score > far.score
