"""Tables in other formats than CSV with a header, read and written."""

import dataclasses
import datetime
import json
import random
import sys
import types
import zipfile

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import xlsxwriter
from python_calamine import load_workbook

from bert.commands.output import check_output, count_rows, writer
from bert.corpus.documents import Corpus
from bert.errors import UserError
from bert.files.frames import Frame
from bert.inference.reader import Reader
from bert.tables.columns import ColumnOptions, Columns, choose_columns, read_rows
from bert.tables.table import read_table

NEWS = '"2","Up","Shares rose, and fast"\n"1","Won","The team won it"\n"2","Down",""\n'
NEWS_FLAGS = {"text_column": "2,3", "label_column": "1"}


def write(tmp_path, text, name="a.csv"):
    (tmp_path / name).write_text(text)
    return str(tmp_path / name)


def load(source, **flags):
    rows = read_rows(source, choose_columns(source, ColumnOptions(**flags)))
    return rows.first, rows.second, rows.labels


def inputs(source, text, **flags):
    """As a model that was trained on the columns `text` gets them."""
    model = types.SimpleNamespace(
        columns=(text, []),
        usual_columns=(),
        takes_pairs=False,
        takes_words=False,
        problem=lambda _: None,
    )
    return [row.input for row in Reader(source, model, ColumnOptions(**flags))]


@pytest.fixture
def book(tmp_path):
    def book(rows, change=lambda sheet, book: None, at=(0, 0)):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "d/m/yy"}) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(at[0] + number, at[1], row)
            change(sheet, book)
        return str(tmp_path / "a.xlsx")

    return book


@pytest.mark.parametrize("labels", [["NA", "007"], [0, 1, 2], [0.25, 3.0, 4.5], ["a;b", "a", "b"]])
def test_a_frame_reads_alike_in_every_format(tmp_path, labels):
    draw, words = random.Random(0), ["a,", '"b"', "é\nc", "null", "日本", "<&>", "_x0041_", "1.0"]
    texts = [" ".join(draw.choices(words, k=4)) for _ in range(30)]
    frame = pd.DataFrame({"text": [*texts, None], "label": draw.choices(labels, k=31)})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", engine="xlsxwriter")
    frame.to_json(tmp_path / "a.json", orient="records")
    expected = load(str(tmp_path / "a.csv"))
    assert expected[0] == [*texts, ""]
    for source in Frame.of(frame, "data"), *map(str, tmp_path.iterdir()):
        assert load(source) == expected
        assert inputs(source, ["text"]) == [*texts, ""]
        assert list(Corpus(source)) == texts


def test_a_sheet_as_people_lay_it_out(book):
    def change(sheet, book):
        sheet.merge_range("C5:C6", 3.0, book.add_format())
        book.add_worksheet("empty")
        (hidden := book.add_worksheet()).write(0, 0, "a list")
        hidden.hide()

    rows = [["Survey"], [], ["text", "label", "day"], [" a ", None, datetime.date(2024, 5, 6)]]
    table = read_table(book([*rows, [0.1], [], [True]], change, (1, 1)), names=["text", "label"])
    assert [(line, list(row.values())[1:]) for line, row in table.rows] == [
        (5, ["a", "3", "2024-05-06"]),
        (6, ["0.1", "3", ""]),
        (8, ["true", "", ""]),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, book: book.add_worksheet("B").write(0, 0, "x"), "several sheets: Sheet1, B"),
        (lambda sheet, _: sheet.write_formula("B2", "=1/0", None, "#DIV/0!"), "line 2: .*#DIV/0!"),
        (lambda sheet, _: sheet.write("XFD1048576", "x"), "reaches XFD1048576"),
        (lambda sheet, _: sheet.write("D3", "x"), "line 3: 4 cells.*name every column"),
    ],
)
def test_sheets_that_are_refused(book, change, message):
    with pytest.raises(UserError, match=message):
        load(book([["text", "label"], ["a", 0], ["b", 1]], change))


def test_a_workbook_that_unpacks_to_too_much_is_refused(book):
    with zipfile.ZipFile(path := book([["text"]]), "a") as archive:
        archive.writestr("big.xml", "")
        archive.getinfo("big.xml").file_size = 2_000_000_000
    with pytest.raises(UserError, match="unpacks to over"):
        read_table(path)


def test_a_model_trained_without_a_header_needs_no_flags_later(tmp_path, book):
    path = write(tmp_path, NEWS)
    texts = ["Up Shares rose, and fast", "Won The team won it", "Down"]
    columns = choose_columns(path, flags := ColumnOptions(header=False, **NEWS_FLAGS))
    for rows in read_rows(path, columns), read_rows(path, columns, flags=flags):
        assert (rows.lines, rows.first, rows.labels) == ([1, 2, 3], texts, ["2", "1", "2"])
    assert inputs(path, columns.text) == texts
    assert inputs(book([[1, "a", "b"]]), columns.text) == ["a b"]
    assert inputs(write(tmp_path, "1\ta\tb\n", "a.txt"), columns.text) == ["a b"]
    assert inputs(write(tmp_path, "text,label\na,1\n"), ["column_2"]) == ["a"]
    assert inputs(write(tmp_path, "column_2,column_1\na,1\n"), ["column_2"]) == ["a"]


def test_numbers_pick_columns_but_lose_no_first_row(tmp_path):
    with pytest.raises(UserError, match="--noheader"):
        load(write(tmp_path, NEWS), **NEWS_FLAGS)
    with pytest.raises(UserError, match="--noheader"):
        trained = Columns(["text"], label=["label"])
        read_rows(write(tmp_path, NEWS), trained, flags=ColumnOptions(**NEWS_FLAGS))
    path = write(tmp_path, "v1,v2\nx,a\ny,b\n")
    assert load(path, text_column="2", label_column="1") == (["a", "b"], None, ["x", "y"])
    path = write(tmp_path, "0,1\nx,a\ny,b\n")  # pandas' names
    assert load(path, text_column="1", label_column="0") == (["a", "b"], None, ["x", "y"])
    assert inputs(write(tmp_path, "a,b\nc,d\n"), ["text"], header=False, text_column="2") == [*"bd"]


def test_spare_cells_continue_only_a_text(tmp_path):
    path = write(tmp_path, "v1,v2,,\nham,see you soon,,\nham,on my way,,\nspam,win, now, free\n")
    assert load(path)[0] == ["see you soon", "on my way", "win, now, free"]
    with pytest.raises(UserError, match="line 4"):
        load(write(tmp_path, "text,label,\nsee you soon,ham,\non my way,ham,\nwin, now,spam\n"))


def test_fasttext(tmp_path):
    path = write(tmp_path, "__label__a one, two\n\n__label__b three\n", "a.txt")
    assert load(path) == (["one, two", "three"], None, ["a", "b"])
    path = write(tmp_path, "__label__a __label__b one\n__label__b two\n", "a.train")
    assert load(path)[2] == [("a", "b"), ("b",)]


def test_a_query_that_never_varies_is_no_half_of_a_pair(tmp_path):
    path = write(tmp_path, "target,query,text\n0,NO_QUERY,sad\n4,NO_QUERY,glad\n")
    assert load(path) == (["sad", "glad"], None, ["0", "4"])


def written(tmp_path, name, *chunks):
    with writer(str(tmp_path / name), None) as write:
        for chunk in chunks:
            write(chunk)
    return tmp_path / name


def test_text_stays_text_in_a_workbook(tmp_path):
    texts = ["=1+1", "007", "http://a.b", "<r>a & b</r>", "_x000D_", "{=A1}", "a\nb", "x" * 32_767]
    records = [{"text": text, "id": 10**16 + 1, "scores": {"a": 0.5}} for text in texts]
    path = written(tmp_path, "a.xlsx", records[:3], records[3:])
    rows = load_workbook(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert rows == [["text", "id", "scores.a"], *([t, "10000000000000001", 0.5] for t in texts)]


def test_parquet_takes_its_types_from_every_row(tmp_path):
    entity = dataclasses.make_dataclass("Entity", ["start"])
    first = {"note": None, "entities": [], "embedding": np.ones(2, np.float32)}
    path = written(tmp_path, "a.parquet", [first], [first | {"note": "a", "entities": [entity(3)]}])
    assert pyarrow.parquet.read_table(path).to_pydict() == {
        "note": [None, "a"],
        "entities": [[], [{"start": 3}]],
        "embedding": [[1, 1], [1, 1]],
    }
    assert not pyarrow.parquet.read_table(written(tmp_path, "b.parquet"))


@pytest.mark.parametrize("chunks", [[], [[{"a": 1}, {"a": None}], [{"b": "\n"}]]])
def test_json_is_an_array(tmp_path, chunks):
    expected = [record for chunk in chunks for record in chunk]
    assert json.loads(written(tmp_path, "a.json", *chunks).read_text()) == expected


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("a.xlsx", ["a", "😀" * 16_384], 'row 2 has more in "text"'),
        ("a.xlsx", [None] * 1_048_576, "1,048,575 rows"),
        ("a.parquet", [1, "a"], "one type for each column"),
    ],
    ids=["cell", "rows", "types"],
)
def test_what_a_format_cannot_hold_shows_before_the_work(name, values, message):
    with pytest.raises(UserError, match=message):
        count_rows(name, ({"text": value} for value in values))


def test_parquet_without_pyarrow(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match="pip install pyarrow"):
        check_output("a.parquet", [])
