"""Labels are parsed or refused, in a training file and then in a file to evaluate on."""

import csv
import json
import logging
import random

import numpy as np
import pytest

from bert.errors import UserError
from bert.tables import labels
from bert.tables.columns import ColumnOptions, Columns, choose_columns, read_rows
from bert.tables.rows import Rows


@pytest.fixture
def table(tmp_path):
    """Texts go into a CSV file, and other values into JSON Lines."""

    def write(cells, last=(), **others):
        rows = [{"text": f"this is text {n}", "label": cell} for n, cell in enumerate(cells)]
        rows += [{"text": text, "label": cell} for text, cell in last]
        for name, column in others.items():
            rows = [row | {name: cell} for row, cell in zip(rows, column, strict=True)]
        if not all(isinstance(cell, str) for cell in cells):
            (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
            return str(tmp_path / "a.jsonl")
        with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        return str(tmp_path / "a.csv")

    return write


def load(path, **flags):
    return read_rows(path, choose_columns(path, ColumnOptions(**flags)))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([[1, 0], [0, 1]], ["0", "1"]),
        ([[1, 0], [0, 1], [1, 1], None], [("0",), ("1",), ("0", "1"), ()]),
        ([[True, False], [False, False]], [("0",), ()]),
        (["[1.0, 0.0, 1.0]", "[0. 1. 0.]"], [("0", "2"), ("1",)]),
        (["1;0;1", "0;1;0"], [("0", "2"), ("1",)]),
        (["1,0", "0,1"], ["0", "1"]),
        (["1,0", "0,0"], ["1,0", "0,0"]),
        ([[0], [1], [0, 1]], [("0",), ("1",), ("0", "1")]),
        (["[01, 2]", "[np.int64(2)]"], [("01", "2"), ("2",)]),
        (["('a',)", "('a', \"b, it's\")", "()"], [("a",), ("a", "b, it's"), ()]),
        (["{'b', 'a'}", "set()"], [("a", "b"), ()]),
        (['{"a": 1.0, "b": 0.0}', "{'a': True, 'b': True}"], [("a",), ("a", "b")]),
        ([{"a": True, "b": False}, {"a": False, "b": True}], ["a", "b"]),
        ([["red"], ["green, blue"]], ["red", "green, blue"]),
        (["(none)", "[other]", "(1)"], ["(none)", "[other]", "(1)"]),
        (["Spam", "spam", "spam", "HAM"], ["spam", "spam", "spam", "HAM"]),
        (["a;B", "b", "A;a", "b;a"], [("a", "b"), ("b",), ("a",), ("b", "a")]),
        (["2.0", "2", "007", "7"], ["2", "2", "007", "7"]),
        (["1.000e+01", "10", "2", "2E+00"], ["10", "10", "2", "2"]),
        (["0.0", "1.0"], ["0.0", "1.0"]),
        (["good", "very good", "bad", "very bad"], ["good", "very good", "bad", "very bad"]),
        (["0,250", "1,500"], [0.25, 1.5]),
        (["[0, 10)", "[10, 20]", "over 20"], ["[0, 10)", "[10, 20]", "over 20"]),
        ([True, 1, 1, False, False, 0], ["1", "1", "1", "false", "false", "false"]),
        ([["38.9", "25.1"], ["38.9"]], [("38.9", "25.1"), ("38.9",)]),
        (['["38.9"]', "['25.1']"], ["38.9", "25.1"]),
        (["pop", "rock", "pop-rock", "rock_pop"], ["pop", "rock", "pop-rock", "rock_pop"]),
    ],
)
def test_cells_are_parsed(table, cells, expected):
    assert load(table(cells)).labels == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["red", "blue", "red#blue"], "line 4: .*--label_separator='#'"),
        (["red", "blue", "red blue"], "line 4: .*--label_separator=' '"),
        (["12,500", "480,125"], "line 2: .*may mean 12.500 or 12500"),
        (["1,200.50", "3,100,000", "950"], "line 2: .*thousands separators"),
        (["[red, blue]", "[red]"], "line 2: .*not a list that can be read"),
        (["['red']", "['red', 'blue'"], "line 3: .*not a list that can be read"),
        (['c("red", "blue")', "red"], "line 2: .*not a list that can be read"),
        (["[0 1 ... 0]", "[1 0 ... 0]"], "line 2: .*not a list that can be read"),
        ([[{"name": "red"}], ["blue"]], "line 1: .*is nested"),
        ([{"red": 0.7}, {"red": 1}], 'line 1: .*"0.7" for "red"'),
        ([[0.2, 0.8], [0.6, 0.4]], "line 1: .*vector of numbers"),
        ([[1, 0, 0], [0, 1]], "line 1: .*vector of numbers"),
        ([[1, -1], [-1, 1]], "line 1: .*same labels as every other row"),
        (["[1, 2)", "[1, 2, 3]"], "line 2: .*not a list that can be read"),
        (["1;0;0", "0;1"], "line 2: .*vector of numbers"),
        (["2.5", *["1", "2"] * 15], "line 2: .*=regression, but only 1 row of 31"),
        (["a;b", *["a", "b"] * 15], "line 2: .*=multi_label, but only 1 row of 31"),
        ([[], *[["a"], ["b"]] * 15], "line 1: .*=multi_label, but only 1 row of 31"),
        (["n/a", *map(str, range(0, 300, 7))], "line 3: .*a class or an amount"),
    ],
)
def test_doubt_is_an_error(table, cells, cause):
    with pytest.raises(UserError, match=cause):
        load(table(cells))


def test_flags_settle_a_doubt(table):
    assert load(table(["a", "b", "a#b"]), label_separator="#").labels[2] == ("a", "b")
    bins = ["[0, 10]", "[low, high]"]
    assert load(table(bins), problem_type="single_label").labels == bins
    assert load(table([["a"], ["b"]]), problem_type="multi_label").labels == [("a",), ("b",)]


@pytest.mark.parametrize("flags", [{}, {"problem_type": "regression"}])
@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ([("Summe", "9"), ("Mittel", "1.5")], 'sum .*line 8 "Summe", line 9 "Mittel"'),
        ([("", "1.50")], "mean .*line 8"),
        ([("All rows", "6")], 'count .*line 8 "All rows"'),
    ],
)
def test_totals_are_refused_whatever_they_are_called(table, last, cause, flags):
    with pytest.raises(UserError, match=cause):
        load(table(["1", "2"] * 3, last), **flags)


@pytest.mark.parametrize("last", [("The number of all good reviews", "22"), ("Schnitt", "3.1")])
def test_a_total_may_be_rounded_or_have_a_long_caption(table, last):
    with pytest.raises(UserError, match="look like totals"):
        load(table(["1.5", "2.5", "3", "3", "3", "4", "5"], [last]))


def test_no_word_of_a_lexicon_is_a_total():
    generator, words = random.Random(0), [f"w{n}" for n in range(60)]
    for _ in range(300):
        cells = [f"{generator.gauss(0.5, 0.15):.2f}" for _ in words]
        labels.read_labels(Rows("a", list(range(60)), words, labels=cells), "regression")
    rows = Rows("a", list(range(6)), words[:6], labels=list("001122"))
    assert labels.read_labels(rows, "single_label").labels == list("001122")


@pytest.mark.parametrize("other", ["38.9", "V10"])
def test_codes_that_look_like_one_number_stay_apart(table, other):
    codes = ["25", "25.0", "25.00", other]
    assert load(table(codes), problem_type="single_label").labels == codes


def test_a_row_without_a_text_makes_no_class(table):
    with pytest.raises(UserError, match='line 4: "stars" is the label of no text'):
        load(table(["1", "2"], [("", "stars")]))


def test_a_sentence_is_no_total(table):
    assert load(table(["1", "2"] * 3 + ["1.5"])).labels[-1] == 1.5
    assert len(load(table(list("0123"), [("short", "4")]))) == 5


@pytest.mark.parametrize(
    ("others", "is_class"),
    [([0, 1, 2] * 7, False), ([0, 1, 2] * 6, True), ([0, 1] * 20, True), ([-2, 0, 1, 2] * 9, True)],
)
def test_a_rare_minus_one_beside_numbered_classes_is_no_label(table, caplog, others, is_class):
    caplog.set_level(logging.INFO, "bert")
    assert load(table([-1, *others])).labels == ["-1"] * is_class + list(map(str, others))
    assert ("leaving out 1 row" in caplog.text) != is_class


def test_rejected_rows_are_neither_learnt_nor_asked_for_the_problem_type(table, caplog):
    caplog.set_level(logging.INFO, "bert")
    path = table(["a", "a;b", "b", ""], answer=["accept", "reject", "accept", "ignore"])
    rows = load(path)
    assert (rows.lines, rows.labels) == ([2, 4], ["a", "b"]) and "leaving out 2 rows" in caplog.text
    assert len(load(path, label_column="answer")) == 4
    assert len(read_rows(path, Columns(["text"]), labelled=False)) == 4
    assert len(load(table(["a", "b"], answer=["reject", "Paris"]))) == 2


@pytest.mark.parametrize(
    ("known", "cells", "expected"),
    [
        (["neg", "pos"], ["POS", "POS", "Neg"], ["pos", "pos", "neg"]),
        (["Pos", "neg", "pos"], ["pos", "Pos", "NEG"], ["pos", "Pos", "neg"]),
        (["0.0", "1.0"], ["1", "0.0"], ["1.0", "0.0"]),
        (["1", "1.0"], ["1.0", "1"], ["1.0", "1"]),
        (["('a',)", "('b',)"], ["('b',)"], ["('b',)"]),
        (["0", "1", "2"], ["-1", "2"], ["2"]),
        (["-1", "0", "1", "2"], ["-1", *"012" * 9], ["-1", *"012" * 9]),
    ],
)
def test_a_models_own_labels_decide(table, known, cells, expected):
    assert read_rows(table(cells), Columns(["text"], [], ["label"]), known=known).labels == expected


def test_lists_are_flags_only_if_they_were_in_training(table):
    def evaluated(training, cells):
        columns = choose_columns(table(training), ColumnOptions())
        return read_rows(table(cells), Columns(**columns.stored()), known=["0", "1"]).labels

    assert evaluated([[0], [0, 1]], [[0, 1]]) == [("0", "1")]
    assert evaluated([[1, 1], [0, 1]], [[0, 1]]) == [("1",)]
    with pytest.raises(UserError, match=r"line 1: .*should be 2 flags"):
        evaluated([[1, 1], [0, 1]], [[0, 1, 0]])


@pytest.mark.parametrize("seed", range(10))
def test_any_collection_gives_its_labels_as_a_value_and_as_printed(seed):
    generator = random.Random(seed)
    names = ["a", "b, c", "it's", 'a "b"', "é😀", "x\\y", "1 2", "007", "(z)", "a;b"]
    sets = [generator.sample(names, generator.randint(0, 4)) for _ in range(30)]
    kinds = [list, tuple, set, np.array, lambda each: {name: name in each for name in names}]
    forms = [json.dumps, lambda each: str(list(np.array(each))), *kinds]
    forms += [lambda each, kind=kind: str(kind(each)) for kind in kinds]
    cells = [generator.choice(forms)(each) for each in sets]
    rows = Rows("a", list(range(30)), [""] * 30, labels=cells)
    assert labels.guess_problem_type(rows, labels.usual_separator(cells), False) == "multi_label"
    assert list(map(set, labels.read_labels(rows, "multi_label").labels)) == list(map(set, sets))
