"""Metrics, intervals, baselines and caveats, mostly from made-up scores."""

import dataclasses
import json
import logging

import numpy as np
import pytest
from conftest import run_bert
from report_pages import Page, classified
from scipy import sparse, special, stats
from sklearn import linear_model
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

import bert
from bert.checkpoints.head import Head
from bert.errors import UserError
from bert.report.page import render
from bert.tables.rows import Rows
from bert.tasks.classification import baselines, metrics
from bert.tasks.classification.evaluation import Scored, assessed, measured, suspects
from bert.tasks.classification.network import ClassifierSettings
from bert.tasks.seen_texts import text_hashes
from bert.training.run.folder import Run

NAMES = "accuracy", "macro_f1"
SCORE = Head("classifier", ("score",), "regression")


def head_of(labels, problem="single_label", **settings):
    return Head("classifier", tuple(labels), problem, ClassifierSettings(**settings))


def rows_of(texts, labels, second=None):
    return Rows("rows.csv", list(range(2, len(texts) + 2)), list(texts), second, list(labels))


@pytest.fixture
def assess(tmp_path, caplog):
    """Gives the metrics, the log and the page."""

    def assess(head, scored, names=NAMES):
        caplog.clear()
        with caplog.at_level(logging.INFO, "bert"):
            scores = assessed(Run(str(tmp_path)), head, names, scored)
        page = Page(render("", "", {}, {"Results": scores.explain()}))
        return scores.metrics, caplog.text, page

    return assess


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(3))
def test_one_label_scores_as_in_scikit_learn(seed):
    """The last class has no row, though it is predicted."""
    random, values = np.random.default_rng(seed), np.array([1, 2, 3.5, 7, 10])
    truth, scores = random.integers(4, size=60), random.dirichlet([0.4] * 5, 60)
    given, sureness = scores.argmax(axis=1), scores.max(axis=1)
    observed, stated = calibration_curve(given == truth, sureness, n_bins=15)
    counts = np.histogram(sureness, 15, (0, 1))[0]
    expected = {
        "accuracy": reference.accuracy_score(truth, given),
        "macro_f1": reference.f1_score(truth, given, labels=range(4), average="macro"),
        "balanced_accuracy": reference.balanced_accuracy_score(truth, given),
        "matthews": reference.matthews_corrcoef(truth, given),
        "mae": reference.mean_absolute_error(values[truth], values[given]),
        "ece": np.average(abs(observed - stated), weights=counts[counts > 0]),
    }
    head = head_of(f"{value:g}" for value in values)
    names = [*metrics.METRICS["single_label"], "ece"]
    assert metrics.measure_all(names, head, truth, scores) == pytest.approx(expected)


def test_several_labels_score_as_in_scikit_learn_by_their_thresholds():
    random, thresholds = np.random.default_rng(0), [0.2, 0.5, 0.7, 0.5]
    head, scores = head_of("abcd", "multi_label", thresholds=thresholds), random.random((50, 4))
    truth, given = random.random((50, 4)) < scores * [1, 1, 1, 0], scores > thresholds
    expected = {
        "micro_f1": reference.f1_score(truth, given, average="micro"),
        "macro_f1": reference.f1_score(truth, given, labels=range(3), average="macro"),
        "accuracy": reference.accuracy_score(truth, given),
    }
    flags = metrics.label_array(head, [np.array([*"abcd"])[row] for row in truth], 50)
    names = metrics.METRICS["multi_label"]
    assert metrics.measure_all(names, head, flags, scores) == pytest.approx(expected)


def test_a_regression_scores_as_in_scipy():
    truth, given = np.random.default_rng(0).integers(6, size=(2, 40)).astype(float)
    expected = {
        "rmse": reference.root_mean_squared_error(truth, given),
        "mae": reference.mean_absolute_error(truth, given),
        "pearson": stats.pearsonr(truth, given)[0],
        "spearman": stats.spearmanr(truth, given)[0],
    }
    names = metrics.METRICS["regression"]
    assert metrics.measure_all(names, SCORE, truth, given[:, None]) == pytest.approx(expected)
    assert metrics.measure("pearson", SCORE, truth, np.full(40, 0.1)) == 0


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (["-1", "0", "1"], [-1, 0, 1]),
        (["1 star", "2,5 stars", "10 stars"], [1, 2.5, 10]),
        (["1/5", "2/5", "3. Fair"], [1, 2, 3]),
        (["★☆☆", "★★☆", "★★★"], [1, 2, 3]),
        (["0", "1"], None),
        (["1", "2", "other"], None),
        (["1a", "1b", "2"], None),
        (["LABEL_0", "LABEL_1", "LABEL_2"], None),
        (list(map(str, range(77))), None),
    ],
)
def test_which_labels_are_ordered(labels, values):
    np.testing.assert_equal(metrics.label_values(head_of(labels)), values)


def test_a_datasets_class_numbers_are_ordered_only_if_their_names_are():
    stars, topics = ("5 stars", "3 stars", "1 star"), ("world", "sport", "business")
    assert metrics.label_values(head_of("012", class_names=stars)).tolist() == [5, 3, 1]
    with pytest.raises(UserError, match=r"--metric=mae doesn't suit .* one of accuracy, macro_f1"):
        metrics.check_metric(head_of("012", class_names=topics), "mae")


def test_the_score_is_that_of_the_label_given():
    scores = np.array([[0.7, 0.3], [0.95, 0.05]])
    single = metrics.classifications(head_of("ab", thresholds=[0.9, 0.1]), scores)
    assert [(each.label, each.score) for each in single] == [("b", 0.3), ("a", 0.95)]
    several = metrics.classifications(head_of("ab", "multi_label", thresholds=[0.99, 0.1]), scores)
    assert [(each.label, each.score) for each in several] == [(["b"], 0.3), ([], 0.95)]


def simulated(name, rows, random):
    """A head, the truth and predictions. The classes are of unequal sizes."""
    if name in ("rmse", "pearson", "spearman"):
        truth = random.normal(size=rows)
        return SCORE, truth, truth + 0.5 * random.standard_t(8, rows)
    truth = random.choice(4, rows, p=[0.55, 0.25, 0.12, 0.08])
    is_known = random.random(rows) < np.array([0.9, 0.8, 0.7, 0.5])[truth]
    return head_of("1234"), truth, np.where(is_known, truth, random.choice(4, rows))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [16, 400])
@pytest.mark.parametrize("name", [*metrics.METRICS["single_label"], "f1", "rmse", "spearman"])
def test_intervals_cover_the_truth_and_are_not_much_too_wide(name, rows):
    random = np.random.default_rng(0)
    truth = metrics.measure(name, *simulated(name, 200_000, random))
    samples = [metrics.Comparison(*simulated(name, rows, random), 20) for _ in range(300)]
    ends = np.array([each.interval(name) for each in samples])
    assert np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) >= 0.9
    width = 2 * 1.96 * np.std([each.score(name) for each in samples])
    assert np.diff(ends).mean() < (1.3 if rows > 100 else 2) * width


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "each"), [(77, 1), (300, 2)])
def test_macro_f1s_interval_allows_for_a_row_or_two_of_each_class(classes, each):
    """All classes are alike, so that the true F1 is the accuracy."""
    random, head = np.random.default_rng(0), head_of(map(str, range(classes)))
    truth = np.repeat(np.arange(classes), each)
    misses = random.choice(4, (200, len(truth)), p=[0.7, 0.1, 0.1, 0.1])
    samples = (metrics.Comparison(head, truth, (truth + own) % classes, 40) for own in misses)
    ends = np.array([own.interval("macro_f1") for own in samples])
    assert np.mean((ends[:, 0] <= 0.7) & (ends[:, 1] >= 0.7)) >= 0.9


@pytest.mark.parametrize("name", [*metrics.METRICS["single_label"], "f1", "pearson"])
def test_a_perfect_score_on_16_rows_leaves_doubt(name):
    truth = np.arange(16) % 4
    compared = metrics.Comparison(head_of("0123"), truth, truth, 100)
    low, high = compared.interval(name)
    assert compared.score(name) == pytest.approx(low if name == "mae" else high)
    assert high - low > 0.15


@pytest.mark.parametrize(
    ("problem", "balanced"),
    [("regression", False), ("single_label", False), ("single_label", True), ("multi_label", True)],
)
def test_the_linear_model_is_scikit_learns(problem, balanced):
    random = np.random.default_rng(0)
    features = random.normal(size=(80, 6)).astype(np.float32) / 3
    signal = features @ random.normal(size=(6, 3)) + random.normal(size=(80, 3)) + [1, 0, -1]
    flags = {"C": 10, "class_weight": "balanced" if balanced else None, "tol": 1e-8}
    logistic = linear_model.LogisticRegression(fit_intercept=False, **flags)
    if problem == "regression":
        targets = signal[:, :1]
        expected = linear_model.Ridge(fit_intercept=False).fit(features, signal[:, 0]).coef_[None]
    elif problem == "single_label":
        targets = np.eye(3)[signal.argmax(axis=1)]
        expected = logistic.fit(features, signal.argmax(axis=1)).coef_
    else:
        targets = signal > 0
        expected = [logistic.fit(features, own).coef_[0] for own in targets.T]
    targets = targets.astype(np.float32)
    weights = baselines.fit_linear(problem, sparse.csr_array(features), targets, balanced)
    np.testing.assert_allclose(weights.T, expected, atol=0.01)


def unspaced(count, seed, characters=2):
    """Texts without spaces, and which of two words each holds among random characters."""
    random = np.random.default_rng(seed)
    holds = (random.random((count, 2)) < [0.5, 0.3]).tolist()

    def noise():
        return "".join(map(chr, 0x4E00 + random.integers(characters, size=3)))

    return [noise() + "退款" * a + noise() + "密码" * b for a, b in holds], holds


@pytest.mark.parametrize(
    ("problem", "label"),
    [
        ("single_label", lambda a, b: f"{a} {b}"),
        ("multi_label", lambda a, b: ("a",) * a + ("b",) * b),
        ("regression", lambda a, b: 1000.0 + a + b),
    ],
)
def test_tfidf_learns_from_text_without_spaces(problem, label):
    train, test = (
        rows_of(texts, [label(*own) for own in holds])
        for texts, holds in (unspaced(200, 0), unspaced(30, 1))
    )
    answers = baselines.tfidf(head_of("", problem), train, test)
    assert not answers.limits
    assert answers.labels == (
        pytest.approx(test.labels, abs=0.5) if problem == "regression" else test.labels
    )


def test_tfidf_sees_whether_a_pair_is_alike():
    def pairs(seed):
        first, other = unspaced(60, seed, 50)[0], unspaced(60, seed + 1, 50)[0]
        return rows_of(first, ["same"] * 30 + ["other"] * 30, first[:30] + other[30:])

    assert baselines.tfidf(head_of(""), pairs(0), pairs(2)).labels == pairs(2).labels


def test_tfidf_takes_texts_with_no_words():
    rows = rows_of(["", "!", "\ud83d"], "abc")
    assert baselines.tfidf(head_of("abc"), rows, rows).labels == ["a", "b", "c"]
    assert baselines.tfidf(head_of("abc"), rows, rows.take([0])).labels == ["a"]


@pytest.mark.slow
def test_tfidf_says_what_it_left_out(assess):
    head, train, _ = classified([f"l{n}" for n in range(400)], 1200, "long " * 500)
    _, rows, scores = classified(head.labels, 20)
    _, log, page = assess(head, Scored(rows, scores, 1.0, train))
    for part in "of the 1,200 training rows", "the 300 commonest of", "first 2,000 characters":
        assert part in log and part in page.text


@pytest.fixture
def copied():
    """Four rows of which the model gets half right, and four that it has learned by heart."""
    train = rows_of(["good one", "good two", "good three", "bad one", "bad two"], "aaabb")
    texts = ["good x", "GOOD  one", "good y", "good z", "good two", "bad x", "Bad one", "bad two"]
    scores = np.array([[0.9, 0.1], [0.2, 0.8]], np.float32)[[0, 0, 1, 1, 0, 1, 1, 1]]
    return Scored(rows_of(texts, "aaaaabbb"), scores, 0.4, train)


def test_the_score_without_training_rows_leads(assess, copied):
    results, log, page = assess(head_of("ab"), copied)
    expected = {"accuracy": 0.5, "accuracy_all_rows": 0.75, "new_rows": 4, "seen_rows": 4}
    expected |= {"accuracy_majority": 0.75, "accuracy_tfidf": 1, "loss": 0.4}
    assert expected.items() <= results.items()
    wilson = tuple(stats.binomtest(2, 4).proportion_ci(method="wilson"))
    assert (results["accuracy_low"], results["accuracy_high"]) == pytest.approx(wilson)
    assert measured(head_of("ab"), NAMES, copied).items() <= results.items()
    assert "This model: accuracy 0.500 (95% interval 0.150 to 0.850)" in log
    assert "4 of the 8 rows, the first on line 3" in log and "same rows" not in log
    assert page.sections["Scores on 4 evaluation rows"][1][1] == "0.5 0.150 to 0.850"
    assert page.sections["Answering only when sure"][1:] == [
        ["0", "4", "100.0%", "50.0%"],
        ["0.9", "1", "25.0%", "100.0%"],
    ]


def test_a_later_command_goes_by_hashes_or_says_that_it_could_not(assess, copied):
    later = dataclasses.replace(copied, train=None)
    results, log, _ = assess(head_of("ab"), later)
    assert results["accuracy"] == 0.75 and "not checked against the training rows" in log
    later = dataclasses.replace(later, seen=text_hashes(copied.train.texts))
    results, log, _ = assess(head_of("ab"), later)
    assert results["accuracy"] == 0.5 and "not checked" not in log and "TF-IDF" not in log


def test_a_copy_of_the_training_file_gets_a_warning_and_no_interval(assess, copied):
    results, log, page = assess(head_of("ab"), dataclasses.replace(copied, train=copied.rows))
    assert log.startswith("WARNING") and "Every row of rows.csv also occurs" in log.splitlines()[0]
    assert "Scores on 8 training rows" in page.sections
    assert results["new_rows"] == 0 and not {"accuracy_low", "accuracy_tfidf"} & results.keys()


def test_the_log_and_the_page_say_what_else_the_rows_did(assess, copied):
    scored = dataclasses.replace(copied, chose_model=True, tuned=True, before_refit=True)
    _, log, page = assess(head_of("ab"), scored)
    for words in "same rows chose the model and tuned", "before the model was trained again":
        assert words in log and words in page.text


def test_a_class_with_no_row_has_no_score(assess, tmp_path):
    scored = Scored(rows_of("xyz", "112"), np.eye(3)[[0, 2, 1]], 1.0)
    results, log, page = assess(head_of("125"), scored)
    assert (results["macro_f1"], results["mae"]) == pytest.approx(((2 / 3 + 1) / 2, 4 / 3))
    nothing = {"precision": None, "recall": None, "f1": None, "support": 0}
    assert json.loads((tmp_path / "class_scores.json").read_text())["5"] == nothing
    assert page.sections["Scores by class"][-1] == ["5", "–", "–", "–", "0"]
    assert "--problem_type=regression" in log


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("problem", metrics.METRICS)
def test_the_fewest_rows_give_finite_scores(assess, problem, size):
    labels = {"single_label": "123", "multi_label": [(), ("1",), ()], "regression": [1.0, 1.0, 2.0]}
    head = SCORE if problem == "regression" else head_of("123", problem)
    train, rows = (rows_of(texts, labels[problem]) for texts in ("abc", "xyz"))
    scores = np.eye(3, dtype=np.float32)[:size, : len(head.labels)]
    scored = Scored(rows.take(range(size)), scores, 1.0, train)
    results, _, _ = assess(head, scored, metrics.METRICS[problem])
    assert np.isfinite(list(results.values())).all()


def test_out_of_fold_baselines_never_see_their_own_rows(assess):
    """The labels are random, so only a leak could score well. Two rows span two folds."""
    head, rows, scores = classified(["a", "b"], 100)
    rows.first[1] = rows.first[0].upper()
    results, _, page = assess(head, Scored(rows, scores, 1.0, rows, folds=np.arange(100) % 2))
    assert results["accuracy_tfidf"] < 0.7 and results["seen_rows"] == 2
    assert page.cards("Labels that are probably wrong")


def test_wrong_labels_are_listed_first():
    random = np.random.default_rng(0)
    truth = random.integers(5, size=400)
    scores = special.softmax(6 * np.eye(5)[truth] + random.normal(size=(400, 5)), axis=1)
    labels = [*"abcde"] * 2
    rows = rows_of(
        [f"text {n}" for n in range(400)], [labels[c + (n < 20)] for n, c in enumerate(truth)]
    )
    listed = suspects(head_of("abcde", thresholds=[1e-3, 1, 1, 1, 1]), Scored(rows, scores, 1.0))
    assert {each["line"] for each in listed[:20]} == set(range(2, 22))
    row = listed[0]["line"] - 2
    assert listed[0] == {
        "line": row + 2,
        "text": f"text {row}",
        "label": rows.labels[row],
        "suggested_label": labels[truth[row]],
        "probability": pytest.approx(scores[row].max()),
        "label_probability": pytest.approx(scores[row, (truth[row] + 1) % 5]),
    }


def test_wrong_sets_of_labels_and_wrong_scores_are_listed_too():
    scores = np.array([[0.9, 0.1], [0.7, 0.2], [0.9, 0.95]])
    listed = suspects(
        head_of("ab", "multi_label"), Scored(rows_of("xyz", [("a",), (), ("a",)]), scores, 1)
    )
    assert [(each["text"], each["suggested_label"]) for each in listed] == [
        ("z", ["a", "b"]),
        ("y", ["a"]),
    ]
    listed = suspects(SCORE, Scored(rows_of("xyz", [1.0, 70.0, 0.8]), scores[:, :1], 1))
    assert listed == [{"line": 3, "text": "y", "label": 70, "suggested_label": 0.7}]


@pytest.mark.slow
def test_a_run_remembers_its_rows_but_a_saved_model_does_not(small_model, tmp_path):
    def table(letters):
        return [{"text": f"{a} {word}", "label": word} for a in letters for word in ("good", "bad")]

    out, flags = tmp_path / "out", {"num_train_epochs": 1, "precision": "float32"}
    model = bert.Classifier.train(table("abcdef"), small_model, table("Fxyz"), out, **flags)
    results, page = model.eval_results, Page(out / "report.html")
    assert (results["new_rows"], results["seen_rows"], results["accuracy_tfidf"]) == (6, 2, 1)
    interval = "{accuracy_low:#.3g} to {accuracy_high:#.3g}".format_map(results)
    assert f"{interval} accuracy" in page.text and "1 accuracy of TF-IDF" in page.text

    later = model.evaluate(table("Fxyz"))
    assert later["seen_rows"] == 2 and later["accuracy"] == results["accuracy"]
    model.save(tmp_path / "saved")
    assert "seen_rows" not in bert.Classifier.load(tmp_path / "saved").evaluate(table("Fxyz"))

    (tmp_path / "copy.json").write_text(json.dumps(table("abcdef")))
    run_bert("run_classifier", eval_file=tmp_path / "copy.json", output_dir=out)
    assert "accuracy on training rows" in Page(out / "report.html").text
