import csv
import gzip
import os
import threading

import pytest

from bert.errors import UserError
from bert.tables.table import read_table

ROWS = [["Good, very good", "NA"], ["Café", "007"], ["So-so", "null"]]
CSV = 'text,label\n"Good, very good",NA\nCafé,007\nSo-so,null\n'


def read(tmp_path, text, name="table.csv"):
    data = text.encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    table = read_table(str(tmp_path / name), names=("id", "text", "label"))
    lines, cells = table.cells(table.rows)
    return table.columns, list(map(list, zip(*cells.values(), strict=True))), lines


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.csv.gz"])
@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", ",\n") + ",,\n",
        CSV.replace("\n", "\n\n  \n"),
        "Reviews\n" + CSV,
        "Reviews,\n,\n" + CSV,
        "Survey results, May 2024\n" + CSV,
        "Exported:,2024-05-01,\n" + CSV,
        "Text\n" + CSV,
        "text;label\nGood, very good;NA\nCafé;007\nSo-so;null",
        "Reviews, March\ntext;label\nGood, very good;NA\nCafé;007\nSo-so;null",
        "sep=;\ntext;label\nGood, very good;NA\nCafé;007\nSo-so;null",
        "text\tlabel\nGood, very good\tNA\nCafé\t007\nSo-so\tnull",
        'text , label\n "Good, very good", NA \nCafé, 007\nSo-so, null',
    ],
)
def test_ways_to_save_one_table(tmp_path, text, name):
    assert read(tmp_path, text, name)[:2] == (("text", "label"), ROWS)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_keep_the_line_they_start_on(tmp_path, end):
    text = end.join(["Export", "", "text,label", '"two\nlines",a', "", "next,b", ""])
    assert read(tmp_path, text)[1:] == ([["two\nlines", "a"], ["next", "b"]], [4, 7])


@pytest.mark.parametrize(
    "texts",
    [['"opens', 'closes"', '"Yes" he said'], ['"Yes" he said', '"fine"'], ['" never closed', "b"]],
)
def test_stray_quotes_in_tsv_merge_no_rows(tmp_path, texts):
    text = "text\tlabel\n" + "".join(f"{each}\t1\n" for each in texts)
    assert read(tmp_path, text, "a.tsv")[1] == [[each, "1"] for each in texts]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("text,label\na,1\nb, c,0\nd,1\n", "line 3: 3 cells, but line 1 has 2"),
        ("text,label\na, b,1\nb, c,0\n", "line 2: 3 cells"),
        ("text,label,note\na,1,\nb, c,0,\nd,1,\n", "line 3: 4 cells"),
        ("a,1\ntext,label\nb,1\n", "line 1: this looks like data, but line 2"),
        ("text,Typ\nreview,id\nlabel,text\nb,c\n", "line 1: this looks like data"),
        ("text,label\na,1\nb\n", "line 3: 1 cells"),
        ('text,label\na,1\n"b,0\nc,1\n', "line 3: a quoted cell"),
        ('text\tlabel\n"a" b\t1\nc\t0\nd\te\t1\n', "line 4: 3 cells"),
        ('text\tlabel\n"opens\t1\nb\t0\ncloses"\t1\n', "line 2: .* line 4, .* one row or several"),
        ('label\ttext\n1\t"opens\n0\tcloses"\n', "line 2: .* one row or several"),
        ('{"text": "a"}\n["b"]\n', "line 2: expected one JSON object"),
        ('{"text": ' + "[" * 900 + "]" * 900 + "}", "line 1: .* nested"),
        (" \n", "is empty"),
    ],
)
def test_errors_name_the_line(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('"text"\t"label"\n"a\t1\nb"\t0\n', [["a\t1\nb", "0"]]),
        ('text\tlabel\n"""a"\t1\n"b"""\t0\n', [['"a', "1"], ['b"', "0"]]),
    ],
)
def test_both_remedies_settle_a_doubtful_quote(tmp_path, text, rows):
    assert read(tmp_path, text, "a.tsv")[1] == rows


def test_quotes_late_in_a_stream_join_no_rows(tmp_path):
    lines = ["text\tlabel", *["a\t1"] * 1500, '"opens\t1', 'closes"\t0']
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["\n".join(lines)], daemon=True).start()
    with pytest.raises(UserError, match="line 1502: a quote opens"):
        list(read_table(str(pipe)).rows)


def test_an_early_stray_quote_does_not_change_the_separator(tmp_path):
    texts = ['"Well, no', *["yes, yes"] * 5]
    text = "text\tlabel\n" + "".join(f"{each}\t1\n" for each in texts)
    assert read(tmp_path, text, "a.tsv")[1] == [[each, "1"] for each in texts]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_one_column_has_no_separator(tmp_path, name):
    texts = ["plain one", "Good, very good", "Bad, very bad", "Fine, I guess", "a; b"]
    text = "\n".join(["text", *texts, '"two\nlines"'])
    assert read(tmp_path, text, name)[:2] == (("text",), [[t] for t in [*texts, "two\nlines"]])


@pytest.mark.parametrize("row", ["hi,text", "ok\tfine, text, later"])
def test_a_name_among_the_data_is_no_header(tmp_path, row):
    separator = "\t" if "\t" in row else ","
    columns, rows, _ = read(tmp_path, f"Frage{separator}Typ\n{row}\nb{separator}c\n")
    assert (columns, rows) == (("Frage", "Typ"), [row.split(separator), ["b", "c"]])


def test_the_log_quotes_a_title(tmp_path, caplog):
    read(tmp_path, "Survey, May\n" + CSV)
    assert 'line 1: skipping "Survey May" above the header on line 2' in caplog.text


def test_json_keys_in_another_case(tmp_path):
    text = '{"text": "a"}\n{"Text": "b"}\n' * 600 + '{"TEXT ": "c"}'
    assert read(tmp_path, text)[:2] == (("text",), [["a"], ["b"]] * 600 + [["c"]])
    assert read(tmp_path, '{"a": 1, "A": 2}\n{"A": 3}')[:2] == (("a", "A"), [["1", "2"], ["", "3"]])


def test_json_lines(tmp_path):
    text = '{"text": " a ", "label": 7}\n\n{"label": true, "text": null, "tags": ["x", 2]}\n'
    assert read(tmp_path, text, "a.jsonl") == (
        ("text", "label", "tags"),
        [["a", "7", ""], ["", "true", ("x", "2")]],
        [1, 3],
    )


def test_plain_text_has_no_header_and_no_quoting(tmp_path):
    assert read(tmp_path, 'a, b\n\n"c\n', "a.txt") == (
        ("text",),
        [["a, b"], [""], ['"c']],
        [1, 2, 3],
    )


def test_an_empty_text_in_one_column_is_a_row(tmp_path):
    assert read(tmp_path, 'text\na\n""\n\nb\n')[1] == [["a"], [""], ["b"]]


def test_a_ten_megabyte_cell_leaves_the_csv_module_as_it_was(tmp_path):
    limit = csv.field_size_limit()
    assert read(tmp_path, f"text,label\n{'x' * 10**7},a\n")[1] == [["x" * 10**7, "a"]]
    assert csv.field_size_limit() == limit < 10**7
