"""The estimators, in scikit-learn's own tools."""

import joblib
import numpy as np
import pandas
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import bert
from bert.estimators import TextClassifier, TextEmbedder

TEXTS = [f"{letter} {word}" for letter in "abcdefghijklmnop" for word in ("good", "bad")]
LABELS = np.array(["Yes", "yes"] * 16)  # two classes to scikit-learn, though not in a table


@pytest.fixture
def classifier(small_model):
    flags = {"eval_share": 0, "precision": "float32"}
    return TextClassifier(small_model, num_train_epochs=15, learning_rate=3e-3, flags=flags)


@pytest.mark.slow
def test_it_is_cross_validated_in_spawned_workers(classifier):
    assert cross_val_score(classifier, TEXTS, LABELS, cv=2, n_jobs=2).tolist() == [1, 1]


def test_a_fitted_one_is_stored_by_joblib(classifier, tmp_path):
    with pytest.raises(NotFittedError):
        classifier.predict(TEXTS)
    classifier.set_params(class_weights={"Yes": 2}).fit(pandas.Series(TEXTS), LABELS)
    joblib.dump(classifier, tmp_path / "model.joblib")
    copy = joblib.load(tmp_path / "model.joblib")
    assert np.array_equal(copy.predict_proba(TEXTS), classifier.predict_proba(TEXTS))
    assert np.array_equal(copy.predict(TEXTS), LABELS) and not hasattr(clone(copy), "model_")

    task = copy.model_.task
    task.head = task.head.with_settings(thresholds=[1, 1e-9])
    assert set(copy.predict(TEXTS)) == {"yes"}


def test_pairs_and_several_labels(classifier):
    pairs = pandas.DataFrame({"first": "a", "second": TEXTS})
    flags = np.array([[1, 0, 1], [0, 0, 1]] * 16)  # one label never occurs
    assert np.array_equal(classifier.fit(pairs, flags).predict(pairs), flags)
    with pytest.raises(ValueError, match="continuous"):
        classifier.fit(TEXTS, np.linspace(0, 1, len(TEXTS)))


def test_the_embedder_feeds_a_pipeline(small_model):
    embedder = TextEmbedder(small_model, normalize=True)
    expected = bert.Embedder.load(small_model, normalize=True).embed(TEXTS)
    assert np.array_equal(embedder.transform(TEXTS), expected)
    pipeline = make_pipeline(embedder, LogisticRegression(C=100)).fit(TEXTS, LABELS)
    assert pipeline.score(TEXTS, LABELS) == 1
