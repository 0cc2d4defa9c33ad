import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from bert.errors import UserError
from bert.files.frames import Frame, objects_of

COLUMNS = {"text": ["Good", None], "label": [1, 0], "score": [0.5, None], "tags": [["a"], []]}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pa.table(columns).to_pandas(),
        lambda _: iter(ROWS),
    ],
)
def test_every_kind_of_frame_gives_plain_values(make):
    assert repr(Frame.of(make(COLUMNS), "data").rows) == repr(ROWS)


@pytest.mark.parametrize("make", [list, pd.Series, pl.Series, pa.array, np.array])
def test_texts_are_the_column_text(make):
    assert Frame.of(make(["Good", None]), "data").rows == [{"text": "Good"}, {"text": None}]


def test_dates_and_numbered_columns_are_text():
    frame = pd.DataFrame([[np.int8(3), datetime.datetime(2024, 5, 6, 7)], [4, pd.NaT]])
    rows = [{"0": 3, "1": "2024-05-06T07:00:00"}, {"0": 4, "1": None}]
    assert Frame.of(frame, "data").rows == rows


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (3, "of the type int"),
        ([{"text": "a"}, ("b", 1)], "data, line 1: found"),
        ({"text": "a"}, "a list for each column"),
        ({"text": ["a"], "label": []}, "one length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
    ],
)
def test_anything_else_is_refused(data, message):
    with pytest.raises(UserError, match=message):
        Frame.of(data, "data")


@pytest.mark.interop
def test_a_dataset_keeps_its_class_names():
    import datasets

    tags = datasets.List(datasets.ClassLabel(names=["O", "B-X"]))
    data = datasets.Dataset.from_dict({"tags": [[0, 1]]}, datasets.Features({"tags": tags}))
    frame = Frame.of(data.with_format("numpy"), "data")
    assert (frame.rows, frame.class_names) == ([{"tags": [0, 1]}], {"tags": ["O", "B-X"]})
    with pytest.raises(UserError, match="has the splits train"):
        Frame.of(datasets.DatasetDict(train=data), "data")


def test_parquet_and_arrow_files(tmp_path):
    table = pa.table(COLUMNS)
    pa.parquet.write_table(table, tmp_path / "a.parquet")
    pa.feather.write_feather(table, tmp_path / "a.feather")
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as stream:
        stream.write(table)
    for path in tmp_path.iterdir():
        assert list(objects_of(str(path))) == list(enumerate(ROWS, 1))
        path.write_bytes(path.read_bytes()[:100])
        with pytest.raises(UserError, match=path.name):
            list(objects_of(str(path)))


def test_a_json_array_has_its_lines_and_long_numbers(tmp_path):
    path, rows = tmp_path / "a.json", [{"text": "a, [b"}, {"id": 10**30}]
    path.write_text("\ufeff\n" + json.dumps(rows, indent=1))
    assert list(objects_of(str(path))) == [(3, rows[0]), (6, rows[1])]
    path.write_text('[{"a": 1},\n"b"]')
    with pytest.raises(UserError, match="line 2: item 2"):
        list(objects_of(str(path)))
    path.write_text('{"a": 1}')
    assert objects_of(str(path)) is None
