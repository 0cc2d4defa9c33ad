import csv
import json
import random
from collections import Counter

import pytest

from bert.errors import UserError
from bert.tables.columns import ColumnOptions, Columns, choose_columns, read_rows
from bert.tables.holding_out import hold_out
from bert.tables.rows import Rows


def write(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return str(tmp_path / name)


def load(path, **flags):
    columns = choose_columns(path, ColumnOptions(**flags))
    stored = Columns(**json.loads(json.dumps(columns.stored())))
    return columns, read_rows(path, stored)


def with_labels(tmp_path, cells, name="label"):
    with open(tmp_path / "table.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", name), *((f"t{i}", c) for i, c in enumerate(cells))])
    return str(tmp_path / "table.csv")


def table(tmp_path, header, kinds):
    """Each kind of column is a letter: an Id, Prose, a Class or a Word."""
    cells = {"i": "{0}", "p": "this is text {0}", "c": "kind{1}", "w": "word{0}"}
    row = ",".join(cells[kind] for kind in kinds)
    return write(tmp_path, "\n".join([header, *(row.format(i, i % 2) for i in range(6))]))


@pytest.mark.parametrize(
    ("header", "kinds", "chosen"),
    [
        ("text,category", "pc", "text category"),
        ("Label,Review", "cp", "Review Label"),
        (",id,keyword,text,target", "iicpc", "text target"),
        ("textID,text,selected_text,sentiment", "wppc", "text sentiment"),
        ("PhraseId,SentenceId,Phrase,Sentiment", "icpc", "Phrase Sentiment"),
        ("user_id,Review Text,airline_sentiment", "cpc", "Review Text airline_sentiment"),
        ("v1,v2", "cp", "v2 v1"),
        ("product_id,评论,类别", "cpc", "评论 类别"),
        ("id,question1,question2,is_duplicate", "ippc", "question1 question2 is_duplicate"),
        ("text,query,label", "ppc", "query text label"),
        ("genre,hypothesis,premise,gold_label", "cppc", "premise hypothesis gold_label"),
    ],
)
def test_columns_need_no_flags(tmp_path, header, kinds, chosen):
    columns, rows = load(table(tmp_path, header, kinds))
    assert " ".join(columns.text + columns.text_pair + columns.label) == chosen
    assert rows.labels == ["kind0", "kind1"] * 3
    assert rows.first[1] == "this is text 1"


@pytest.mark.parametrize(
    ("header", "kinds", "cause"),
    [
        ("subject,body,label", "ppc", "any of subject, body.*--text_column"),
        ("text,topic,sentiment", "pcc", "any of topic, sentiment.*--label_column"),
        ("text,group_id", "pc", "label column was not found"),
        ("text,text,label", "ppc", "2 columns are named"),
        ("this is text 9,kind0", "pc", "line 1: .*add a header"),
        ("this is text 9,rare", "pc", "line 1: .*add a header"),
        ("short,1", "pc", "line 1: .*add a header"),
        ("text,label\ntext,label", "pc", "line 2: this is a second header"),
    ],
)
def test_doubt_about_columns_is_an_error(tmp_path, header, kinds, cause):
    with pytest.raises(UserError, match=cause):
        load(table(tmp_path, header, kinds))


def test_flags_join_columns_in_any_case(tmp_path):
    path = write(tmp_path, "Subject,Body,Reply,Team\nHi,there,ok,a\n,only body,no,b\n")
    _, rows = load(path, text_column="subject,body", text_pair_column="reply", label_column="TEAM")
    assert rows == Rows(path, [2, 3], ["Hi there", "only body"], ["ok", "no"], ["a", "b"])
    with pytest.raises(UserError, match=r'no column is named "bodi".*Subject, Body, Reply, Team'):
        load(path, text_column="bodi")


@pytest.mark.parametrize(
    ("cells", "problem_type", "labels"),
    [
        ([" NA", "null ", "007", "NA"], "single_label", ["NA", "null", "007", "NA"]),
        (["1", "5", "3"], "single_label", ["1", "5", "3"]),
        (["é", "e\u0301"], "single_label", ["é", "é"]),
        (["Food, Drink", "Toys"], "single_label", ["Food, Drink", "Toys"]),
        (["1", "2.5", "-1e-1"], "regression", [1.0, 2.5, -0.1]),
        (["4,5", "1,25", "3"], "regression", [4.5, 1.25, 3.0]),
        (["a|b", "b", "", "a | c"], "multi_label", [("a", "b"), ("b",), (), ("a", "c")]),
        (["['a', 'b, c']", "[]"], "multi_label", [("a", "b, c"), ()]),
    ],
)
def test_the_problem_type_comes_from_the_labels(tmp_path, cells, problem_type, labels):
    columns, rows = load(with_labels(tmp_path, cells))
    assert (columns.problem_type, rows.labels) == (problem_type, labels)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["1", "2", "1,2"], "line 4: .* a score or several labels"),
        (["Health", "Health, Beauty"], "line 3: .* one label or several"),
        ([str(7 * i) for i in range(30)], "a class or an amount"),
        (["0.5", "n/a", "1.5"], 'line 3: the score "n/a" is not a number'),
        (["900", "1,234", "2.5"], "line 3: .* may mean 1.234 or 1234"),
        (["a", "", "b"], "line 3: the label is empty"),
        (["", ""], "is empty"),
    ],
)
def test_doubt_about_labels_is_an_error(tmp_path, cells, cause):
    with pytest.raises(UserError, match=cause):
        load(with_labels(tmp_path, cells))


def test_flags_settle_the_problem_type(tmp_path):
    path = with_labels(tmp_path, ["1", "2", "1,2"])
    assert load(path, problem_type="regression")[1].labels == [1.0, 2.0, 1.2]
    assert load(path, label_separator=",")[1].labels == [("1",), ("2",), ("1", "2")]
    path = write(tmp_path, "text,rude,spam\na,1,1\nb,0,0\nc,0,TRUE\n")
    assert load(path, label_column="rude,spam")[1].labels == [("rude", "spam"), (), ("spam",)]


def test_empty_texts_are_kept_and_reported(tmp_path, caplog):
    _, rows = load(write(tmp_path, "text,label\na,pos\n,neg\nc,neg\n"))
    assert len(rows) == 3
    assert "line 3: the text is empty" in caplog.text


def test_a_flag_finds_a_header_of_unknown_names_below_a_title(tmp_path):
    path = write(tmp_path, "Umfrage\nFrage;Typ\nwie geht es;a\nwas ist das;b\n")
    with pytest.raises(UserError, match="If it is a title, remove it"):
        load(path)
    assert load(path, text_column="frage", label_column="typ")[1].labels == ["a", "b"]


def test_prediction_needs_no_labels_and_drops_no_row(tmp_path):
    columns = Columns(["review"], label=["label"])
    for name, text in [
        ("a.csv", "id,REVIEW\n1,one\n2,two\n"),
        ("a.jsonl", '{"text": "one"}\n{"text": "two"}\n'),
        ("a.txt", "one\ntwo\n"),
    ]:
        rows = read_rows(write(tmp_path, text, name), columns, labelled=False)
        assert (rows.first, rows.labels) == (["one", "two"], None)
    headerless = write(tmp_path, "one\ntwo\n")
    with pytest.raises(UserError, match=r"line 1: .*add a header"):
        read_rows(headerless, columns, labelled=False)
    with pytest.raises(UserError, match=r"line 1: .*add a header"):
        choose_columns(headerless, ColumnOptions(), labelled=False)


def rows_of(labels, texts=None):
    lines = list(range(len(labels)))
    return Rows("a.csv", lines, texts or list(map(str, lines)), None, labels)


def test_label_names_and_unknown_labels():
    assert rows_of([("10", "b"), ("9", "a")]).label_names() == ["9", "10", "a", "b"]
    with pytest.raises(UserError, match=r'a.csv, line 1: label "postive" .* \(neg, pos\)'):
        rows_of(["pos", "postive"]).check_labels(["neg", "pos"])


def test_hold_out_is_seeded_and_stratified():
    rows = rows_of(["a"] * 900 + ["b"] * 90 + ["c"] * 10 + ["alone"])
    _, held = hold_out(rows, 0.1, seed=1)
    assert Counter(held.labels) == {"a": 90, "b": 9, "c": 1}
    assert held == hold_out(rows, 0.1, seed=1)[1] != hold_out(rows, 0.1, seed=2)[1]
    _, held = hold_out(rows_of([index / 100 for index in range(1000)]), 0.1, seed=1)
    assert Counter(map(int, held.labels)) == dict.fromkeys(range(10), 10)
    _, held = hold_out(rows_of([str(index // 3) for index in range(300)]), 0.1, seed=1)
    assert len(held) == 30


@pytest.mark.parametrize("seed", range(60))
def test_hold_out_loses_no_row_or_label_and_leaks_no_text(seed):
    generator = random.Random(seed)
    draw = [
        lambda: generator.choice("aaaabbbcd"),
        lambda: tuple(generator.sample("abcdef", generator.randint(0, 3))),
        generator.random,
    ][seed % 3]
    size = generator.choice([10, 50, 300])
    texts = [f"{generator.choice('tT')} {generator.randrange(2 * size)}" for _ in range(size)]
    rows = rows_of([draw() for _ in range(size)], texts)
    train, held = hold_out(rows, 0.1, seed)
    assert 0 < len(held) < 0.35 * size
    assert sorted(train.lines + held.lines) == rows.lines
    assert held == rows.take(held.lines)
    assert train.label_names() == rows.label_names()
    assert set(map(str.lower, train.first)).isdisjoint(map(str.lower, held.first))


def test_hold_out_says_when_it_cannot():
    with pytest.raises(UserError, match="--eval_file"):
        hold_out(rows_of(["a", "b", "c"]), 0.1, seed=0)
