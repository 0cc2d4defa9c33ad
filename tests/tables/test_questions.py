"""A question reads the same in every layout and format."""

import csv
import json

import numpy as np
import pytest

from bert.errors import UserError
from bert.files.frames import Frame
from bert.tables.questions import read_questions

ASKED = {"context": "Rome, or old Rome", "question": "Where?"}


@pytest.fixture(params=["frame", "lines.jsonl", "lines.json", "array.json", "data.json", "a.csv"])
def read(request, tmp_path):
    def read_rows(*rows):
        if request.param == "frame":
            return read_questions(Frame("data", list(rows)))
        with open(tmp_path / request.param, "w", newline="") as file:
            if request.param == "a.csv":
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
            elif request.param.startswith("lines"):
                file.write("\n".join(map(json.dumps, rows)))
            else:
                json.dump(rows if request.param == "array.json" else {"data": rows}, file)
        return read_questions(file.name)

    return read_rows


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"answers": {"text": ["Rome"], "answer_start": [13]}}, 13),
        ({"answers": [{"text": "Rome", "answer_start": 13}]}, 13),
        ({"answers": ["Rome"]}, 0),
        ({"Answer": "Rome", "answer_start": 13, "is_impossible": False}, 13),
        ({"answer": "Rome"}, 0),
    ],
)
def test_a_row_is_a_question(read, fields, start):
    squad = read(ASKED | fields, ASKED | fields)
    wanted = "Where?", ASKED["context"], (("Rome", start),)
    assert squad.questions == [("question-1", *wanted), ("question-2", *wanted)]
    assert squad.is_labelled and not squad.is_version_2


def test_an_empty_list_is_no_answer_and_an_empty_cell_no_label(read):
    answers = [{"text": ["old"], "answer_start": [9]}, {"text": [], "answer_start": []}, None]
    squad = read(*(ASKED | {"id": n, "answers": each} for n, each in enumerate(answers)))
    found = [(question.id, question.answers) for question in squad.questions]
    assert found == [("0", (("old", 9),)), ("1", ()), ("2", None)] and squad.is_version_2


def test_a_bad_row_is_named(read):
    with pytest.raises(UserError, match=r'(line \d|data\[1\]): "question" is missing'):
        read(ASKED, ASKED | {"question": None})


def test_answers_as_pandas_prints_them(tmp_path):
    cell = {"text": np.array(["Rome"], object), "answer_start": np.array([13], np.int32)}
    (tmp_path / "a.tsv").write_text(f"context\tquestion\tanswers\nRome\tWhere?\t{cell}")
    assert read_questions(str(tmp_path / "a.tsv")).questions[0].answers == (("Rome", 13),)
