"""The probe, calibration, thresholds and folds, against scikit-learn and known answers."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, roc_auc_score

from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.tables.holding_out import folds
from bert.tables.rows import Rows
from bert.tasks.classification import metrics, probe, tuning
from bert.tasks.classification.network import ClassifierSettings


def head_of(labels, problem_type="single_label", **settings):
    labels = tuple(map(str, range(labels))) if isinstance(labels, int) else labels
    return Head("classifier", labels, problem_type, ClassifierSettings(**settings))


def rows_of(labels, texts=None):
    texts = texts or [f"text {number}" for number in range(len(labels))]
    return Rows("rows.csv", list(range(1, len(labels) + 1)), texts, labels=labels)


def drawn(random, logits):
    return (logits + random.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("seed", range(3))
def test_the_probe_is_discriminant_analysis_for_classes_equally_far_apart(seed):
    random = np.random.default_rng(seed)
    truth, mixing = random.integers(4, size=2000), random.normal(size=(12, 12))
    vectors = 5 + (2 * np.eye(4, 12)[truth] + random.normal(size=(2000, 12))) @ mixing
    kernel, bias = probe.fit_probe(head_of(4), vectors[:400], truth[:400], np.full(4, 0.25))
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1).fit(
        vectors[:400], truth[:400]
    )
    ours = np.mean((vectors[400:] @ kernel + bias).argmax(1) == truth[400:])
    assert ours == pytest.approx(theirs.score(vectors[400:], truth[400:]), abs=0.04)


@pytest.mark.parametrize("problem_type", ["single_label", "multi_label"])
def test_a_probe_takes_one_example_of_a_label_and_none_of_another(problem_type):
    vectors, truth = np.eye(3, 8), np.arange(3)
    given = np.eye(3, 4) if problem_type == "multi_label" else truth
    kernel, bias = probe.fit_probe(head_of(4, problem_type), vectors, given, np.full(4, 0.25))
    assert np.isfinite(kernel).all() and (vectors @ kernel + bias).argmax(1).tolist() == [0, 1, 2]


def test_a_probe_of_scores_is_ridge_regression():
    random = np.random.default_rng(0)
    vectors = random.normal(3, 1, (300, 6))
    scores = vectors @ random.normal(size=6) + random.normal(size=300)
    kernel, bias = probe.fit_probe(head_of(1, "regression"), vectors, scores, np.ones(1))
    theirs = Ridge(alpha=300 * 0.1 * vectors.var(0).mean()).fit(vectors, scores)
    np.testing.assert_allclose(vectors @ kernel[:, 0] + bias, theirs.predict(vectors), atol=1e-3)


def test_a_probe_ranks_a_rare_label_and_leaves_an_absent_one_at_its_prior():
    random = np.random.default_rng(0)
    truth = (random.random((900, 3)) < [0.5, 0.03, 0]).astype(np.float32)
    vectors = random.normal(size=(900, 10)) + 3 * truth @ np.eye(3, 10)
    shares = np.array([0.5, 0.03, 0.001])
    kernel, bias = probe.fit_probe(head_of(3, "multi_label"), vectors, truth, shares)
    scores = expit(vectors @ kernel + bias)
    assert roc_auc_score(truth[:, :2], scores[:, :2], average=None).min() > 0.95
    np.testing.assert_allclose(scores[:, 2], 0.001, rtol=1e-4)


@pytest.mark.parametrize(
    ("labels", "class_names", "added"),
    [
        (("card_arrival", "TopUp", "好评"), (), ["card arrival", "Top Up", "好评"]),
        (("0", "1"), ("bad", "good"), ["bad", "good"]),
        (("0", "1"), (), []),
        (("A", "B"), (), []),
        (("class_0", "class_1"), (), []),
    ],
)
def test_names_are_examples_only_if_they_are_words(labels, class_names, added):
    rows = probe.with_label_names(head_of(labels, class_names=class_names), rows_of(list(labels)))
    assert rows.first[len(labels) :] == added
    assert rows.labels[len(labels) :] == list(labels[: len(added)])


def test_the_probes_sample_has_even_the_rarest_label():
    labels = ["0"] * 20_000 + ["1"] * 3
    sample = probe.sample_rows(head_of(2), rows_of(labels), len(labels))
    assert len(sample) < 2100 and sample[-3:].tolist() == [20_000, 20_001, 20_002]


@pytest.mark.parametrize("temperature", [0.2, 1, 6])
def test_calibration_finds_the_temperature_and_the_shift(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 5))
    found = tuning.calibrate(head_of(5), logits * temperature, drawn(random, logits))
    assert found == pytest.approx((1 / temperature, 0), rel=0.06)
    flags = random.random(logits.shape) < expit(logits)
    found = tuning.calibrate(head_of(5, "multi_label"), (logits - 2) * temperature, flags)
    assert found == pytest.approx((1 / temperature, 2), rel=0.06)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = np.tile([1.0, 0.0], (8, 1))
    calibrated = tuning.calibrate(head_of(2), logits, np.zeros(8, int))(logits)
    assert 0.8 < softmax(calibrated, 1)[0, 0] < 0.97


@pytest.mark.parametrize("seed", range(3))
def test_thresholds_come_near_the_best_for_rare_labels(seed):
    random = np.random.default_rng(seed)
    logits = random.normal([0, -4, -5], 1.5, (23_000, 3))
    flags, scores = random.random(logits.shape) < expit(logits), expit(logits)
    head = head_of(3, "multi_label", metric="macro_f1")
    found = tuning.best_thresholds(head, scores[:3000], flags[:3000], flags.mean(0))
    grid = [metrics.measure_all(["macro_f1"], head, flags * 1.0, scores)["macro_f1"]]
    best = np.max([f1_score(flags, scores > t, average=None) for t in (0.05, 0.1, 0.2, 0.35)], 0)
    assert f1_score(flags, scores > found, average="macro") > max(best.mean() - 0.03, grid[0] + 0.1)

    truth, scores = drawn(random, logits * [0, 1, 1]), softmax(logits * [0, 1, 1], 1)
    head = head_of(3, metric="macro_f1")
    found = tuning.best_thresholds(head, scores[:3000], truth[:3000], scores.mean(0))
    tuned, plain = (f1_score(truth, (scores / t).argmax(1), average="macro") for t in (found, 1))
    assert tuned > plain + 0.05


def test_the_probe_is_kept_only_if_the_metric_and_the_loss_agree():
    random, head = np.random.default_rng(0), head_of(4, metric="accuracy")
    good = random.normal(0, 3, (300, 4))
    truth, noisy = drawn(random, good), good + random.normal(0, 3, good.shape)
    assert tuning.probe_is_better(head, good / 20, noisy, truth)  # whatever its temperature
    assert not tuning.probe_is_better(head, noisy, good, truth)
    assert not tuning.probe_is_better(head, good, np.eye(4)[good.argmax(1)], truth)


@pytest.mark.parametrize("seed", range(5))
def test_folds_share_out_every_class_and_keep_twins_together(seed):
    random = np.random.default_rng(seed)
    labels, count = list(random.choice(list("aaabbc"), 60)), random.integers(2, 7)
    texts = [f"text {number}" for number in range(58)] + ["TEXT 0", "text  1"]
    parts = folds(rows_of(labels, texts), count, seed)
    assert sorted(row for part in parts for row in part) == list(range(60))
    assert all((0 in part, 1 in part) == (58 in part, 59 in part) for part in parts)
    for label in "abc":
        assert np.ptp([sum(labels[r] == label for r in part if r < 58) for part in parts]) <= 1
    with pytest.raises(UserError, match="58 different texts, too few for 59 folds"):
        folds(rows_of(labels, texts), 59, seed)
