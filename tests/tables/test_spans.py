"""Character spans, in the layouts of annotation tools."""

import json
import random
import re
import unicodedata

import pandas
import pytest

from bert.errors import UserError
from bert.files.frames import Frame
from bert.tables.conll import read_sentences

ROWS = [("No one", []), ('  Ann, of "New\nYork"', [(2, 5, "PER"), (11, 19, "big city")])]


def region(text, start, end, name):
    quote = text[start:end].replace("\n", "\\n")
    return {"start": start, "end": end, "text": quote, "labels": [name]}


def task(text, spans):
    result = [{"from_name": "ner", "type": "labels", "value": region(text, *s)} for s in spans]
    result += [{"type": "relation", "from_id": "a"}, {"value": {"choices": ["Good"]}}]
    skipped = {"result": [], "was_cancelled": True}
    guess = {"result": [{"value": region(text, 0, 4, "GUESS")}]}
    done = [guess, {"result": result, "was_cancelled": False}, skipped]
    return {"id": 1, "annotations": done, "predictions": [guess], "data": {"body": text}}


def prodigy(text, spans):
    spans = [{"start": a, "end": b, "token_start": 0, "label": name} for a, b, name in spans]
    spans += [{"start": 0, "end": 2, "label": "NO", "answer": "reject"}] * bool(spans)
    tokens = [{"text": text, "start": 0, "end": len(text), "id": 0}]
    row = {"text": text, "tokens": tokens, "answer": "accept"}
    return row | {"spans": spans} if spans else row


LAYOUTS = {
    "doccano": lambda text, spans: {"id": 1, "text": text, "label": spans, "Comments": []},
    "older doccano": lambda text, spans: {"id": 1, "data": text, "label": spans},
    "doccano with relations": lambda text, spans: {
        "text": text,
        "entities": [{"label": name, "start_offset": a, "end_offset": b} for a, b, name in spans],
        "relations": [{"from_id": 1, "to_id": 2, "type": "in"}],
    },
    "Prodigy": prodigy,
    "Label Studio": task,
    "JSON-MIN": lambda text, spans: (
        {"text": text, "annotator": 1}
        | ({"ner": [region(text, *s) for s in spans]} if spans else {})
    ),
    "lists": lambda text, spans: {
        "text": text,
        "spans": {key: [s[at] for s in spans] for at, key in enumerate(["start", "end", "label"])},
    },
}


def read(rows, **flags):
    source = Frame.of(rows, "data") if not isinstance(rows, str) else rows
    return [
        (s.text, [(*span, tag[2:]) for span, tag in zip(s.offsets, s.tags or (), strict=True)])
        for s in read_sentences(source, **{"labelled": True} | flags)
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_spans_from_a_file_and_a_frame(tmp_path, layout):
    rows = [LAYOUTS[layout](*row) for row in ROWS]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=2))
    for source in str(tmp_path / "a.jsonl"), str(tmp_path / "a.json"), pandas.DataFrame(rows):
        assert read(source) == ROWS
        assert read(source, labelled=False) == [(text, []) for text, _ in ROWS]


@pytest.mark.parametrize("spell", [json.dumps, repr])
@pytest.mark.parametrize(("layout", "column"), [("doccano", "label"), ("JSON-MIN", "ner")])
def test_a_table_may_spell_its_spans(tmp_path, layout, column, spell):
    frame = pandas.DataFrame([LAYOUTS[layout](*row) for row in ROWS])
    frame[column] = frame[column].map(spell, na_action="ignore")
    frame.to_csv(tmp_path / "a.csv")
    assert read(str(tmp_path / "a.csv")) == ROWS


def test_rows_that_nobody_accepted_are_left_out_and_counted(caplog):
    rows = [prodigy(*ROWS[1]) | {"answer": answer} for answer in ("reject", "accept", "ignore")]
    assert read([*rows, {"data": {"text": "new"}, "annotations": []}]) == ROWS[1:]
    assert "leaving out 3 rows" in caplog.text


def test_flags_choose_among_columns():
    row = {"title": "Oslo", "body": "Ann", "a": [[0, 3, "PER"]], "b": [[0, 1, "X"]]}
    assert read([row], word_column="body", tag_column="3") == [("Ann", [(0, 3, "PER")])]
    assert read([row], word_column="body", labelled=False) == [("Ann", [])]
    with pytest.raises(UserError, match=r"a, b all hold spans.*--tag_column"):
        read([row])


def test_texts_to_predict_on_are_not_taken_for_a_word_in_each_row():
    texts = ["Ann lives in Oslo", "マリアさんはパリにいます"]
    for key, flags in ("text", {}), ("body", {"word_column": "body"}):
        rows = [{"sentence_id": 1, key: text} for text in texts]
        assert read(rows, labelled=False, **flags) == [(text, []) for text in texts]


@pytest.mark.parametrize("more", [{}, {"id": [1, 2]}, {"label": ["[]", "[]"]}])
def test_a_table_of_texts_needs_no_spans_to_be_predicted_on(tmp_path, more):
    texts = ['Ann, of "Oslo", left', "マリアさんはパリにいます"]
    frame = pandas.DataFrame(more | {"text": texts})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "a.tsv", index=False, sep="\t")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    for path in tmp_path.iterdir():
        assert read(str(path), labelled=False) == [(text, []) for text in texts]


def test_spans_lose_their_outer_spaces_and_their_repeats():
    spans = [[3, 8, "X"], ["4", 7.0, "X"], [0, 3, "X"]]
    assert read([{"text": "Ann Bob ", "label": spans}])[0][1] == [(0, 3, "X"), (4, 7, "X")]


@pytest.mark.parametrize(
    "length",
    [
        len,
        lambda text: len(text.encode("utf-16-le")) // 2,
        lambda text: len(text.replace("\r\n", "\n")),
        lambda text: len(text.replace("\r\n", "\n").encode("utf-16-le")) // 2,
        lambda text: len(unicodedata.normalize("NFC", text)),
        lambda text: len(re.sub("\r?\n", "\r\n", text)),
    ],
)
def test_offsets_may_count_as_a_browser_does(length):
    rng, wanted, rows = random.Random(0), [], []
    for _ in range(30):
        text = " ".join(rng.choices(["Zoe\u0308", "met", "😀", "👍🏽", "\r\n", "\n", "Ann"], k=8))
        spans = [(*match.span(), "PER") for match in re.finditer("Ann|Zoe\u0308", text)]
        wanted.append((text, spans))
        counted = [[length(text[:a]), length(text[:b]), name] for a, b, name in spans]
        rows.append({"text": text, "label": counted})
    assert read(rows) == wanted


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_offsets_are_judged_by_words_in_a_script_without_spaces(line_end):
    rng, wanted, rows = random.Random(0), [], []
    forms = [
        "昨日、私は{}に行きました。",
        "そして{}の話を聞いた。",
        "はい、{}は大きい。",
        "あの{}です。",
    ]
    names = ["マリア", "トム", "パリ", "ローマ", "東京", "大阪", "田中"]
    for _ in range(30):
        lines = [form.format(rng.choice(names)) for form in rng.choices(forms, k=5)]
        text = "\n".join(["お知らせ", *lines])
        spans = [match.span() for match in re.finditer("|".join(names), text)]
        wanted.append((text, [(*span, "X") for span in spans]))
        counted = [[len(text[:at].replace("\n", line_end)) for at in span] for span in spans]
        rows.append({"text": text, "label": [[*span, "X"] for span in counted]})
    assert read(rows) == wanted


def test_a_span_moves_to_its_quoted_text(caplog):
    span = {"start": 9, "end": 12, "text": "Ann", "labels": ["PER"]}
    assert read([{"text": "Ann met Ann now", "label": [span]}])[0][1] == [(8, 11, "PER")]
    assert "moving 1 span" in caplog.text


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"label": [[0, 9, "X"]]}, "line 1: the span from 0 to 9 is blank, or outside"),
        ({"label": [[2, 2, "X"]]}, "is blank"),
        ({"label": [[-1, 2, "X"]]}, "line 1: .* is not a span"),
        ({"label": [[0, 2]]}, "is not a span"),
        ({"label": [[0, 2, None]]}, "is not a span"),
        ({"label": "PER"}, "is not a span"),
        ({"label": [{"start": 0, "end": 3, "label": "X", "text": "Bob"}]}, '"Bob", which the text'),
        ({"text": ["Ann"]}, 'line 1: there is no "text"'),
        ({"data": {"text": "a"}, "annotations": [3]}, "line 1: this is not Label Studio's"),
    ],
)
def test_a_bad_span_gets_its_line_and_cause(row, cause):
    good = {"text": "Ann", "label": [[0, 3, "PER"]]}
    with pytest.raises(UserError, match=cause):
        read([good, good | row])
