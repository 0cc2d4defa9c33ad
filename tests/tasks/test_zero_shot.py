"""Classifying with candidate labels: scores are checked against the plain predictors."""

import json
import pickle
import shutil

import numpy as np
import pytest
from conftest import read_json_lines, run_bert
from scipy.special import softmax

import bert
from bert.checkpoints.declarations import Declared, declaring_files

TEXTS = ["a good film", "", "the meal was very bad " * 9]
LABELS = ["film", "meal, trip", 'a "very good" book in the rome of ann and bob']


@pytest.fixture(scope="module")
def nli(models):
    return models / "nli"


@pytest.fixture(scope="module")
def embedder(models, tmp_path_factory):
    folder = shutil.copytree(models / "encoder", tmp_path_factory.mktemp("embedder") / "model")
    declared = Declared(prompts={"query": "what ", "passage": "the "})
    for name, data in declaring_files(declared, 32, None).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def table(results):
    return np.array([list(result.scores.values()) for result in results])


def test_an_nli_model_judges_each_label_and_only_the_text_is_cut(nli):
    model = bert.Classifier.load(
        nli, candidate_labels=LABELS, hypothesis_template="is {}", multi_label=True
    )
    pairs = []
    for text in TEXTS:  # of the model's 32 tokens, 3 are special; each of these words is a token
        for label, tokens in zip(LABELS, (2, 4, 14), strict=True):
            pairs.append((" ".join(text.split()[: 29 - tokens]), f"is {label}"))
    _, yes, no = table(bert.Classifier.load(nli).predict(pairs)).T
    expected = (yes / (yes + no)).reshape(3, 3)
    results = model.predict(TEXTS)
    np.testing.assert_allclose(table(results), expected, atol=1e-5)
    assert [r.label for r in results] == [list(np.array(LABELS)[row > 0.5]) for row in expected]


def test_an_embedder_reads_names_as_words_and_uses_its_prompts(embedder, tmp_path):
    (tmp_path / "in.csv").write_text("id,text,label\n1,a good film,x\n2,a bad meal,y\n")
    run_bert(
        "predict",
        init_checkpoint=embedder,
        candidate_labels='good_film, badMeal\r\n"rome, oslo",',
        input_file=tmp_path / "in.csv",
        output_file=tmp_path / "out.jsonl",
    )
    texts = "what a good film", "what a bad meal", "the good film", "the bad meal", "the rome, oslo"
    vectors = bert.Embedder.load(embedder, normalize=True).embed(texts)
    expected, names = (
        softmax(20 * vectors[:2] @ vectors[2:].T, 1),
        ["good_film", "badMeal", "rome, oslo"],
    )
    for record, row in zip(read_json_lines(tmp_path / "out.jsonl"), expected, strict=True):
        assert list(record) == ["id", "text", "input_label", "label", "scores"]
        assert record["scores"] == pytest.approx(dict(zip(names, row, strict=True)), abs=1e-5)
        assert record["label"] == names[row.argmax()]


@pytest.mark.parametrize(
    "name, settings, message",
    [
        ("encoder", {}, "needs an NLI model.* is neither"),
        ("entities", {}, "needs an NLI model.* is neither"),
        ("reviews", {}, r'has no label "entailment" \(bad, fine, good\)'),
        ("embedder", {"multi_label": True}, "can only rank labels"),
        ("embedder", {"candidate_labels": ["a"]}, "two or more"),
        ("nli", {"candidate_labels": []}, "names no label"),
        ("nli", {"candidate_labels": "a, b,a"}, '"a" twice'),
        ("nli", {"hypothesis_template": "It is"}, "has no {} for the label"),
        ("nli", {"normalize": True}, "is for embedders"),
        ("nli", {"max_seq_length": 8}, "leaves no room"),
    ],
)
def test_what_cannot_work_is_explained(models, nli, embedder, name, settings, message):
    folder = {"nli": nli, "embedder": embedder}.get(name, models / name)
    with pytest.raises(bert.UserError, match=message):
        bert.Classifier.load(folder, **{"candidate_labels": ["a", "b"]} | settings)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nli", "embedder"])
def test_a_pickle_keeps_the_labels_and_many_rows_keep_their_order(request, kind, tmp_path):
    labels = [f"a, {number}" for number in range(700)]  # so an NLI pass holds two texts
    model = bert.Classifier.load(request.getfixturevalue(kind), candidate_labels=labels)
    together = pickle.loads(pickle.dumps(model)).predict(TEXTS)
    assert list(together[0].scores) == labels
    np.testing.assert_allclose(table(together), table(map(model.predict, TEXTS)), rtol=1e-3)
    with pytest.raises(bert.UserError, match="can't hold candidate labels"):
        model.save(tmp_path / "copy")


@pytest.mark.interop
@pytest.mark.parametrize(
    "labels, multi_label", [(LABELS, False), (LABELS, True), (["film"], False)]
)
def test_scores_equal_the_pipeline_of_transformers(nli, tmp_path, labels, multi_label):
    from transformers import pipeline

    # The pipeline takes the first class for a contradiction, whatever its name.
    folder = shutil.copytree(nli, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text().replace("contradiction", "other"))
    (folder / "config.json").write_text(json.dumps(config))
    settings = {
        "candidate_labels": labels,
        "multi_label": multi_label,
        "hypothesis_template": "is {}",
    }
    theirs = pipeline("zero-shot-classification", str(folder))(TEXTS[::2], **settings)
    ours = bert.Classifier.load(folder, **settings).predict(TEXTS[::2])
    for result, other in zip(ours, theirs, strict=True):
        expected = dict(zip(other["labels"], other["scores"], strict=True))
        assert result.scores == pytest.approx(expected, abs=1e-5)
