"""`bert predict`: its readers and writers, and its manners in a pipe."""

import csv
import functools
import gzip
import json
import os
import subprocess
import sys
import threading

import pytest
from conftest import read_json_lines, run_bert

import bert
from bert.checkpoints.start import find_start
from bert.commands import output as prediction_output
from bert.commands.choice import choose_predictor
from bert.commands.options import PredictOptions
from bert.commands.predict import open_input


@pytest.fixture(scope="module")
def read(models):
    """A file's rows, as the model of that name would get them."""

    @functools.cache
    def load(name):
        options = PredictOptions(init_checkpoint=str(models / name))
        chosen, settings = choose_predictor(start := find_start(options), options)
        return chosen(start, settings)

    def read(name, path, **flags):
        options = PredictOptions(init_checkpoint=name, input_file=str(path), **flags)
        return list(open_input(options, load(name)))

    return read


@pytest.mark.parametrize(
    ("model", "name", "text", "inputs"),
    [
        ("reviews", "a.txt", "good, bad\n\na ||| b\tc\n", ["good, bad", "", "a ||| b\tc"]),
        ("reviews", "a.txt", "review\ngood\n", ["review", "good"]),
        ("reviews", "a", "a comment\ngood\n", ["a comment", "good"]),
        ("reviews", "a.csv", '\ufeffText;Review\r\nx;"a;\r\nb"\r\n\r\ny;\r\n', ["a;\nb", ""]),
        ("reviews", "a.tsv.gz", 'id\ttext\n1\t"good\n', ['"good']),
        ("reviews", "a", 'id,review\n1,"good, bad"\n', ["good, bad"]),
        ("reviews", "a", '{"review": " a"}\n\n{"review": null}\n{"review": 7}', [" a", "", "7"]),
        ("reviews", "a.jsonl", "", []),
        ("reviews", "a.csv", "review\n", []),
        ("ranker", "a.txt", "who ||| ann\nbob\n", [("who", "ann"), "bob"]),
        ("ranker", "a.csv", "passage,query\nann,who\n", [("who", "ann")]),
        ("ranker", "a.csv", "query,text\nwho,ann\n", [("who", "ann")]),
        ("ranker", "a.jsonl", '{"document": "ann", "question": "who"}', [("who", "ann")]),
        ("reviews", "a.csv", "query,text\nwho,ann\n", ["ann"]),
        ("ranker", "a.csv", "query,text\nwho,a\nwho,b\n", [("who", "a"), ("who", "b")]),
        ("topics", "a.csv", "query,text\nNO_QUERY,a\nNO_QUERY,b\n", ["a", "b"]),
        ("reviews", "a.json", '[{"review": "a"}, {"review": null}]', ["a", ""]),
        ("reviews", "a.json", "[]", []),
        ("squad", "a.json", '[\n{"context": "ann", "question": "who"}]', [("who", "ann")]),
        ("reviews", "a.txt", "__label__good a film\n", ["a film"]),
        ("encoder", "a.csv", "query,text\nwho,ann\n", ["ann"]),
        ("squad", "a.json", '{"context": "ann", "question": "who"}', [("who", "ann")]),
        ("squad", "a.csv", "question,text\nwho,ann\n", [("who", "ann")]),
        ("squad", "a.csv", "query,text,context\nwho,x,ann\n", [("who", "ann")]),
        ("squad", "a.txt", "who ||| ann\n\n", [("who", "ann"), ("", "")]),
        ("entities", "a.jsonl", '{"tokens": ["U.N.", "met"]}', [("U.N.", "met")]),
        ("entities", "a.conll", "Ann B-PER\nmet O\n\nBob B-PER\n", [("Ann", "met"), ("Bob",)]),
    ],
)
def test_inputs_are_found(read, tmp_path, model, name, text, inputs):
    (tmp_path / name).write_bytes((gzip.compress if "gz" in name else bytes)(text.encode()))
    assert [row.input for row in read(model, tmp_path / name)] == inputs


@pytest.mark.parametrize(
    ("model", "name", "text", "message"),
    [
        ("reviews", "a.csv", "a good film,1\na bad meal,0\n", "--text_column"),
        ("reviews", "a.csv", "id,review\n1,good\n2,bad,meal\n", "line 3: 3 cells"),
        ("reviews", "a.csv", "sentence1,sentence2\na,b\n", "choose one of the texts"),
        ("reviews", "a.jsonl", '{"review": "a"}\n{"text": "b"}\n', 'line 2: .* under "review"'),
        ("reviews", "a", "review\ngood\n", '"review", may be a header or a text.*--input_format'),
        ("reviews", "a", "Thanks, text\nGood, fine\n", "may be a header or a text"),
        ("reviews", "a.xls", "PK", "Save the table as CSV"),
        ("reviews", "a.xlsx", "PK", "can't be read as a workbook"),
        ("topics", "a.csv", "query,text\nwho,ann\nwhat,bob\n", "may take a text or a pair"),
        ("squad", "a.txt", "who\n", "line 1: this model takes pairs"),
        ("squad", "a.csv", "question,title\nwho,ann\n", 'no column is named "context"'),
        ("pretrained", "a.txt", "a [MASK]\na film\n", r"line 2: the input has no \[MASK\]"),
        ("encoder", "a.csv", "sentence1,sentence2\na,b\n", "choose one of the texts"),
    ],
)
def test_rows_that_cannot_be_read(read, tmp_path, model, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(bert.UserError, match=message):
        read(model, tmp_path / name)


def test_flags_name_the_columns_and_the_format(read, tmp_path):
    (tmp_path / "a").write_text("q,title,body\nwho,Ann,lives\n")
    (row,) = read("squad", tmp_path / "a", text_column="q", text_pair_column="title,body")
    assert row.input == ("who", "Ann lives")
    assert len(read("reviews", tmp_path / "a", input_format="text")) == 2
    with pytest.raises(bert.UserError, match="--text_column is for tables"):
        read("reviews", tmp_path / "a", input_format="text", text_column="q")
    (tmp_path / "a").write_text("review\ngood\n")
    assert [row.input for row in read("reviews", tmp_path / "a", input_format="table")] == ["good"]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_long_ids_come_out_as_typed(read, tmp_path, name):
    ids = [2**64 - 1, 2**64, 2**64 + 1, -(2**63) - 1, 10**40 + 7]
    lines = (json.dumps({"id": each, "review": "good", "more": [each]}) for each in ids)
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    with prediction_output.writer(str(tmp_path / name), None) as write:
        write(row.fields for row in read("reviews", tmp_path / "a.jsonl"))
    for line, each in zip((tmp_path / name).read_text().splitlines()[-5:], ids, strict=True):
        assert line in (f"{each},good,[{each}]", f'{{"id":{each},"review":"good","more":[{each}]}}')


def test_a_spreadsheet_takes_no_text_for_a_formula(tmp_path, caplog):
    formulas, others = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =A1", "\tx"], ["-1", "a=b", "-"]
    with prediction_output.writer(str(tmp_path / "a.csv"), None) as write:
        write({"=name": text, "score": -0.5} for text in formulas + others)
    with open(tmp_path / "a.csv", newline="") as file:
        names, *rows = csv.reader(file)
    assert names == ["'=name", "score"]
    assert "7 cells gained an apostrophe" in caplog.text and ".jsonl" in caplog.text
    assert rows == [[f"'{text}", "-0.5"] for text in formulas] + [[o, "-0.5"] for o in others]


def test_results_on_a_terminal_hold_no_control_characters():
    record = {"text": "\x1b[2J\x7f\x9b\u202e北京"}
    screen, device = os.openpty()
    with prediction_output.writer(os.ttyname(device), None) as write:
        write([record])
    shown = os.read(screen, 1000).decode().strip()
    os.close(screen), os.close(device)
    assert shown.isprintable() and json.loads(shown) == record


def test_a_table_in_a_pipe_is_read_once_and_whole(read, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    text = "id,review\n" + "".join(f'{number},"good,\n{number}"\n' for number in range(1500))
    threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
    assert [row.input for row in read("reviews", pipe)] == [f"good,\n{n}" for n in range(1500)]


def test_the_other_columns_are_kept(models, tmp_path):
    flags = {"init_checkpoint": models / "reviews", "input_file": tmp_path / "in.jsonl"}
    rows = [{"id": 7, "review": 'a "good",\n北京', "label": "gold", "more": {"a": [None]}}]
    rows += [{"id": "007", "review": "bad " * 30, "label": None, "more": 1.5}]
    flags["input_file"].write_text("".join(json.dumps(row) + "\n" for row in rows))
    log = run_bert("predict", output_file=tmp_path / "out.jsonl", **flags)
    assert "1 row (50.0%) is longer than 24 tokens" in log
    run_bert("predict", output_file=tmp_path / "out.csv", **flags)
    with open(tmp_path / "out.csv", newline="") as file:
        table = list(csv.DictReader(file))
    for row, record, cells in zip(
        rows, read_json_lines(tmp_path / "out.jsonl"), table, strict=True
    ):
        label, scores = record.pop("label"), record.pop("scores")
        row["input_label"] = row.pop("label")
        assert record == row
        assert (cells["review"], cells["label"]) == (row["review"], label)
        assert (cells["id"], json.loads(cells["more"])) == (str(row["id"]), row["more"])
        assert {name: float(cells[f"scores.{name}"]) for name in scores} == scores


@pytest.mark.parametrize(
    ("model", "flags", "key"),
    [
        ("entities", {}, "entities"),
        ("pretrained", {"top_k": 1}, "masks"),
        ("pretrained", {"pooling": "cls"}, "embedding"),
    ],
)
def test_the_model_decides_the_task(models, tmp_path, capsys, monkeypatch, model, flags, key):
    monkeypatch.setattr(prediction_output, "LOG_SECONDS", 0)
    (path := tmp_path / "in.txt").write_text("Ann [MASK]\n\n")
    log = run_bert("predict", init_checkpoint=models / model, input_file=path, **flags)
    assert log.count("line 2: the text is empty") == log.count("2 of 2 rows") == 1
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [(row["text"], key in row) for row in rows] == [("Ann [MASK]", True), ("", True)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"output_file": "in.txt"}, "both an input and an output"),
        ({"output_file": "out.npy"}, "holds vectors"),
        ({"input_file": "none.txt"}, "none.txt: No such file"),
        ({"top_k": 2}, "--top_k has no effect on a bert.Classifier"),
        ({"encoding": "ascii"}, "line 2: this is not ascii"),
    ],
)
def test_a_mistake_leaves_no_output(models, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("good\ncafé\n")
    files = {"input_file": "in.txt", "output_file": "out.jsonl"}
    with pytest.raises(SystemExit, match=message):
        run_bert("predict", init_checkpoint=models / "reviews", **files | flags)
    assert os.listdir() == ["in.txt"]


def start(*words):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "bert", *words], bufsize=0, **pipes)


def test_a_pipe_gets_each_answer_before_the_next_line_and_may_close_early(models):
    with start("predict", f"--init_checkpoint={models / 'reviews'}") as process:
        (watchdog := threading.Timer(120, process.kill)).start()
        for text in "good", "", "bad":
            process.stdin.write(f"{text}\n".encode())
            assert json.loads(process.stdout.readline())["text"] == text
        process.stdout.close()
        process.stdin.write(b"fine\n")
        log = process.stderr.read().decode()
        watchdog.cancel()
    assert process.returncode == 141
    assert log.splitlines()[-1].startswith("/dev/stdin, line 2: the text is empty")


@pytest.mark.parametrize("words", [["--help"], ["predict", "--help"]])
def test_help_ends_quietly_when_nobody_reads_it(words):
    with start(*words) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
