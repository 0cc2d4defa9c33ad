import json
import shutil
import signal
from unittest import mock

import numpy as np
import pytest
from conftest import read_results, run_bert
from report_pages import CHINESE, MARKUP, Page, classified, page_of
from sklearn.metrics import confusion_matrix, multilabel_confusion_matrix, recall_score

from bert.checkpoints.head import Head
from bert.files.squad import Gold, Question, Squad
from bert.report.blocks import Mark
from bert.report.charts import curves, read_series, scatter
from bert.report.classes import MISTAKES
from bert.report.page import render
from bert.tables.conll import Sentence
from bert.tables.rows import Rows
from bert.tasks.answering.decoding import Prediction, ScoredSpan
from bert.tasks.answering.report import answer_findings
from bert.tasks.classification.report import classifier_findings
from bert.tasks.tagging.entities import entity_scores, find_entities
from bert.tasks.tagging.network import Tagged
from bert.tasks.tagging.report import tagger_findings
from bert.tasks.tagging.scheme import Scheme
from bert.training.run.history import History


def shown(blocks):
    return Page(render("title", "", {}, {"Results": blocks}))


def matrix_of(page):
    (_, *labels), *rows = page.sections["Confusion matrix"]
    assert [row[0] for row in rows] == labels
    return labels, [[int(cell.replace(",", "") or 0) for cell in row[1:]] for row in rows]


def marks(cell):
    return [(piece.text, piece.label) for piece in cell if isinstance(piece, Mark)]


def test_markup_in_any_place_stays_text():
    plain, page = (Page(page_of(text, [f"{text}{n}" for n in "ab"])) for text in ("x", MARKUP))
    assert (page.tags, page.attributes) == (plain.tags, plain.attributes)
    assert page.cards(MARKUP) == [{MARKUP: f"{MARKUP}{MARKUP} {MARKUP}"}]
    assert "script" not in page.tags and "src" not in page.attributes


@pytest.mark.parametrize("character", "\0\x1b\x85\u202e\u2066\u200b\u200f\ufeff\ud83d")
def test_invisible_characters_show_their_code(character):
    page = Page(page_of(f"a{character}b", ["x", f"y{character}"]))
    assert character not in page.text and f"a‹U+{ord(character):04X}›b" in page.text


@pytest.mark.parametrize("labels", [CHINESE, [f"class {n}" for n in range(77)]])
def test_a_classifiers_tables_agree_with_scikit_learn(labels):
    head, rows, scores = classified(labels, 600)
    predicted = np.array(labels)[scores.argmax(axis=1)]
    page = shown(classifier_findings(head, rows, scores))
    order, counts = matrix_of(page)
    assert sorted(order) == sorted(labels)
    assert counts == confusion_matrix(rows.labels, predicted, labels=order).tolist()

    names, _, recalls, f1, _ = zip(*page.sections["Scores by class"][1:], strict=True)
    expected = recall_score(rows.labels, predicted, labels=names, average=None)
    assert list(recalls) == [f"{recall:.1%}" for recall in expected]
    assert list(f1) == sorted(f1, key=lambda share: float(share[:-1]))

    wrong = [row for row in range(600) if predicted[row] != rows.labels[row]]
    wrong.sort(key=lambda row: -scores[row].max())
    for row, card in zip(wrong[:50], page.cards(MISTAKES), strict=True):
        assert card[f"Line {rows.lines[row]}"] == rows.first[row]
        assert card["Predicted"] == f"{predicted[row]} ({scores[row].max():.1%})"


def test_thousands_of_classes_show_the_most_confused():
    head, rows, scores = classified([f"class {n}" for n in range(3000)], 2000, "long " * 2000)
    rows.labels[:9], scores[:9, 2998] = ["class 2999"] * 9, 1
    html = render("", "", {}, {"Results": classifier_findings(head, rows, scores)})
    page = Page(html)
    labels, counts = matrix_of(page)
    assert labels[:2] == ["class 2999", "class 2998"] and counts[0][1] == 9
    assert "100 of the 3,000" in page.text and "first 300 of 3,000" in page.text
    assert len(html) < 400_000


def test_each_of_several_labels_has_its_own_counts():
    random, labels = np.random.default_rng(0), np.array(["a", "b", "c"])
    truth, scores = random.random((40, 3)) < 0.4, random.uniform(0.1, 0.9, (40, 3))
    truth[7], scores[7] = [1, 1, 0], [0.01, 0.8, 0.6]
    rows = Rows("f", [*range(40)], ["one"] * 40, ["two"] * 40, [(*labels[on],) for on in truth])
    page = shown(classifier_findings(Head("classifier", (*labels,), "multi_label"), rows, scores))
    counts = [[*map(int, row[1:])] for row in sorted(page.sections["Confusion by class"][1:])]
    expected = multilabel_confusion_matrix(truth, scores > 0.5).reshape(3, 4)[:, ::-1]
    assert counts == expected.tolist()
    verdict = {"Found": "b (80.0%)", "Missed": "a (1.0%)", "Extra": "c (60.0%)"}
    assert page.cards(MISTAKES)[0] == {"Line 7": "one", "Second text": "two", **verdict}


def test_a_regression_lists_its_largest_errors():
    rows = Rows("f", [2, 3, 4], ["near", "under", "over"], labels=[1.0, 5000.0, -2.0])
    head, scores = Head("classifier", ("score",), "regression"), np.array([[1.5], [10], [3]])
    page = shown(classifier_findings(head, rows, scores))
    assert [row[1::2] for row in page.sections["Largest errors"]] == [
        ["under", "5,000", "10"],
        ["over", "-2", "3"],
        ["near", "1", "1.5"],
    ]
    assert page.tags["circle"] == 3


def value_at(axis, place):
    """Reads a chart as a person does, by its ticks."""
    (a, low), *_, (b, high) = axis.ticks
    low, high = (float(text.replace("k", "e3").replace("M", "e6")) for text in (low, high))
    return low + (place - a) / (b - a) * (high - low)


@pytest.mark.parametrize("unit", [1e-7, 1e-3, 1, 7e4])
def test_a_million_steps_are_thinned_but_keep_their_spike(unit):
    losses = unit * np.random.default_rng(0).uniform(1, 2, 10_000)
    losses[7776], losses[5] = 9 * unit, np.nan
    lines = ({"step": 100 * n, "loss": loss} for n, loss in enumerate(losses.tolist(), 1))
    (chart,) = curves(read_series(lines), kept_step=250_000)
    x, y = max(chart.lines[0].points, key=lambda point: point[1])
    assert (value_at(chart.x, x), value_at(chart.y, y)) == pytest.approx((777_700, 9 * unit))
    assert value_at(chart.x, chart.guide.points[0][0]) == pytest.approx(250_000)
    assert len(chart.lines[0].points) < 400


@pytest.mark.parametrize("value", [0, -3, 1e-30, 1e30])
def test_one_constant_point_lies_inside_its_chart(value):
    charts = curves(read_series([{"step": 1, "loss": value, "grad_norm": None}]), 1)
    for chart in [*charts, scatter(np.array([value, 1]), np.array([value, np.nan]))]:
        ((x, y),) = chart.lines[0].points
        assert 0 <= x <= 1 and 0 <= y <= 1 and len(chart.y.ticks) > 1


def test_a_taggers_mistakes_are_marked_in_their_sentences():
    words = [["ann", "saw", "new", "york"], ["oslo", *["x"] * 5000, "bob"]]
    truth = [["B-PER", "O", "B-LOC", "I-LOC"], ["B-LOC", *["O"] * 5000, "B-PER"]]
    given = [["B-PER", "O", "O", "B-LOC"], ["B-LOC", *["O"] * 5000, "B-LOC"]]
    sentences = [Sentence([*range(len(w))], w, t) for w, t in zip(words, truth, strict=True)]
    results = [
        Tagged(tags, np.full(len(tags), score), [(at, at + 1) for at in range(len(tags))])
        for tags, score in zip(given, (0.6, 0.9), strict=True)
    ]
    by_type = entity_scores(map(find_entities, truth), map(find_entities, given))[1]
    *tables, cards = tagger_findings("f", sentences, results, by_type, Scheme(truth[0]))
    assert matrix_of(shown(tables)) == (["LOC", "PER", "(none)"], [[1, 0, 1], [1, 1, 0], [1, 0, 0]])
    first, second = cards.rows
    assert (marks(first["True"]), marks(first["Predicted"])) == ([("bob", "PER")], [("bob", "LOC")])
    assert "Line 5001" in first and len(first["True"][0]) < 200
    assert marks(second["True"] + second["Predicted"]) == [("new york", "LOC"), ("york", "LOC")]


def test_wrong_answers_are_sorted_and_marked_in_their_contexts():
    context = "Ann lives in old Rome. " + "Words. " * 500 + "Bob lives in Oslo."
    gold = (Gold("old Rome", 0),)  # with a wrong offset
    cases = [
        (gold, "old Rome", 0.99),
        (gold, "Rome", 0.9),
        (gold, "Oslo", 0.7),
        (gold, "", 0.2),
        ((), "Bob", 0.8),
        ((), "", 0.5),
        (None, "Ann", 1),
    ]
    questions, predictions = [], []
    for number, (golds, text, probability) in enumerate(cases):
        questions.append(Question(str(number), "Where?", context, golds))
        start = context.index(text)
        answer = ScoredSpan(text, probability, 0, 0, start, start + len(text))
        predictions.append(Prediction(answer, [answer], 0))
    outcomes, cards = answer_findings(Squad("f", questions, True, True), predictions)
    assert [row["Questions"] for row in outcomes.rows] == [1] * 6
    by_id = {card["Id"]: marks(card["Context"]) for card in cards.rows}
    assert list(by_id) == ["4", "2", "3", "1"]
    assert by_id["2"] == [("old Rome", "true"), ("Oslo", "predicted")]


@pytest.fixture(scope="module")
def trained(small_model, tmp_path_factory):
    """A classifier's run, which is interrupted and then resumed. It holds rows out."""
    folder = tmp_path_factory.mktemp("report")
    rows = [f"{word} film {n},{word}" for n in range(9) for word in ("good", "bad")]
    rows += ["good " * 10 + ",good", "bad ☃ ☃,bad"]
    (folder / "train.csv").write_text("\n".join(["text,label", *rows]), "utf-8")
    flags = {"train_file": folder / "train.csv", "init_checkpoint": small_model, "do_train": True}
    flags |= {"output_dir": folder / "out", "max_seq_length": 8, "num_train_epochs": 3}
    flags["eval_share"] = 0.1
    add = History.add

    def add_and_stop(history, step, values, evaluation=False):
        add(history, step, values, evaluation)
        if step == 1:
            signal.raise_signal(signal.SIGINT)

    with mock.patch.object(History, "add", add_and_stop), pytest.raises(SystemExit, match="130"):
        run_bert("run_classifier", **flags)
    shutil.copy(folder / "out/report.html", folder / "interrupted.html")
    run_bert("run_classifier", **flags)
    return folder


def test_an_interrupted_run_has_its_curves_so_far(trained):
    page = Page(trained / "interrupted.html")
    assert "interrupted" in page.text and "Loss" in page.sections


def test_a_resumed_run_reports_all_of_it(trained):
    page = Page(trained / "out/report.html")
    assert "interrupted" not in page.text
    assert {"Loss", "Evaluation accuracy", "Examples per second"} <= page.sections.keys()
    assert np.sum(matrix_of(page)[1]) == 2
    assert ["--max_seq_length", "8"] in page.sections["Flags of training"]
    assert ["numpy", np.__version__] in page.sections["Versions in training"]
    inputs = page.cards("Cut and unknown")
    assert {each["Cut"].split(" (")[0] for each in inputs} == {"4 tokens", "nothing"}
    assert {each["Unknown"].split(" (")[0] for each in inputs} == {"2 tokens", "nothing"}


def test_evaluating_keeps_the_training_and_predicting_keeps_the_report(trained, tmp_path):
    table, before = trained / "train.csv", Page(trained / "out/report.html")
    flags = {"init_checkpoint": trained / "out/model", "output_dir": tmp_path}
    run_bert("run_classifier", "--do_eval", eval_file=table, **flags)
    html, page = (tmp_path / "report.html").read_bytes(), Page(tmp_path / "report.html")
    matrix = matrix_of(page)[1]
    assert np.sum(matrix) == 2  # the other rows occur in training
    assert np.trace(matrix) / 2 == pytest.approx(read_results(tmp_path)["eval_accuracy"])
    assert page.sections["Flags of training"] == before.sections["Flags of training"]
    assert page.cards("Cut and unknown")[0] == before.cards("Cut and unknown")[0]
    assert "Loss" in page.sections

    run_bert("run_classifier", "--do_predict", predict_file=table, **flags)
    assert (tmp_path / "report.html").read_bytes() == html


QUESTIONS = [
    {"id": str(n), "question": "who ☃", "answers": [{"text": "ann", "answer_start": 0}]}
    for n in range(4)
]
SQUAD = json.dumps({"data": [{"paragraphs": [{"context": "ann lives in rome", "qas": QUESTIONS}]}]})


@pytest.mark.parametrize(
    ("command", "text", "files", "section"),
    [
        ("run_tagger", "ann N\nlives V\n☃ N\n\n" * 4, ["train_file", "eval_file"], "Scores by tag"),
        ("run_squad", SQUAD, ["train_file", "predict_file"], "Outcomes"),
        ("run_pretraining", "ann lives in ☃ .\n\n" * 400, ["corpus"], "Gradient norm"),
    ],
    ids=["tagger", "squad", "pretraining"],
)
def test_the_other_commands_report_too(small_model, tmp_path, command, text, files, section):
    (tmp_path / "data.txt").write_text(text, "utf-8")
    flags = dict.fromkeys(files, tmp_path / "data.txt") | {"output_dir": tmp_path / "out"}
    flags |= {"init_checkpoint": small_model, "num_train_epochs": 1}
    run_bert(command, "--do_train", "--do_eval", **flags)
    page = Page(tmp_path / "out/report.html")
    assert {section, "Loss", "Recipe", "Model"} <= page.sections.keys()
    assert page.cards("Cut and unknown")[0]["Unknown"].startswith(("4 tokens", "400 tokens"))
