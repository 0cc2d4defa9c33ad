"""Each reader gives a result, or an error that names the file, for any bytes. Valid tables give
their own rows.
"""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest

from bert.checkpoints.configs import load_config
from bert.commands import cli
from bert.corpus.documents import Corpus
from bert.corpus.records import RecordArrays, Records, encode_records, frame
from bert.errors import UserError
from bert.files.squad import read_squad
from bert.tables import names as headers
from bert.tables.columns import ColumnOptions, choose_columns, read_rows
from bert.tables.conll import read_sentences
from bert.tables.table import read_table
from bert.tasks.classification.glue import load_task
from bert.text.loading import load_tokenizer

RUN = Path(__file__).parents[1] / "stored_run/run"
CSV = b'text,label\n"Good, very good",NA\nSo-so,007\nBad,NA\n'
TSV = b'sentence\tlabel\n"a\t1\nb\t0\n'
JSON_LINES = b'{"text": "a", "label": [1], "tokens": ["a"], "tags": ["O"]}\n'
QUESTION = {"id": "q", "question": "Who?", "answers": [{"text": "Ann", "answer_start": 0}]}
SQUAD = json.dumps({"data": [{"paragraphs": [{"context": "Ann", "qas": [QUESTION]}]}]}).encode()
EXAMPLE = encode_records(
    RecordArrays(*np.ones((5, 1, 2), int), np.ones((1, 2)), np.ones((1, 1), int))
)
PIECES = [*(bytes([byte]) for byte in b'\n\n\r\t,;"\0\xff 1.#[]{}=-'), b"text", b"label", b"null"]
VALUES = [None, True, -1, 0, 99, 2**40, 0.5, "", "a", "\0", [], {}, [[]], {"a": 1}]


def stored(*names):
    return [(RUN / name).read_bytes() for name in names]


def table(path):
    read_rows(path, choose_columns(path, ColumnOptions()))


def tokenizer(path):
    loaded = load_tokenizer(str(Path(path).parent))
    loaded.decode(loaded.encode_with_offsets(["A café [SEP] ☃"])[0].values.tolist())
    loaded.files()


def tokenizer_config(path):
    Path(path).with_name("vocab.txt").write_bytes(*stored("vocab.txt"))
    tokenizer(path)


def example(path):
    Path(path).write_bytes(frame(Path(path).read_bytes()))
    Records(path)


READERS = {
    "table.csv": (table, [CSV, TSV, JSON_LINES]),
    "train.tsv": (lambda path: load_task("sst-2", str(Path(path).parent)).train(), [TSV]),
    "tags": (read_sentences, [b"a O\n\nb B-X\n", b"sent_id,word,tag\n1,a,O\n", JSON_LINES]),
    "corpus": (lambda path: list(Corpus(path)), [b"A b.\n\nC.", b"<doc>\nA.\n</doc>", JSON_LINES]),
    "squad.json": (read_squad, [SQUAD]),
    "config.json": (load_config, stored("bert_config.json", "model/config.json")),
    "vocab.txt": (tokenizer, stored("vocab.txt")),
    "tokenizer.json": (tokenizer, stored("tokenizer.json")),
    "tokenizer_config.json": (tokenizer_config, stored("tokenizer_config.json")),
    "a.flags": (lambda path: cli.parse(ColumnOptions, ["--flagfile", path]), [b"--text_column=a"]),
    "records": (Records, EXAMPLE),
    "example": (example, [EXAMPLE[0][12:-4]]),
}


def with_other_bytes(data, generator):
    data = bytearray(data)
    for piece in generator.choices(PIECES, k=generator.randint(1, 5)):
        at = generator.randint(0, len(data))
        data[at : at + generator.randint(0, 2)] = piece
    return data


def with_another_value(value, generator):
    if not (value and isinstance(value, dict | list)) or generator.random() < 0.15:
        return generator.choice(VALUES)
    key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_another_value(value[key], generator)
    return value


@pytest.mark.parametrize("name", READERS)
def test_any_bytes_give_a_result_or_a_clear_error(tmp_path, name):
    (read, samples), generator = READERS[name], random.Random(0)
    for sample in samples:
        (tmp_path / name).write_bytes(sample)
        read(str(tmp_path / name))
    for data in generator.choices(samples, k=300):
        if data.startswith(b"{") and generator.random() < 0.7:
            data = json.dumps(with_another_value(json.loads(data), generator)).encode()
        else:
            data = with_other_bytes(data, generator)
        (tmp_path / name).write_bytes(data)
        try:
            read(str(tmp_path / name))
        except UserError as error:
            assert str(tmp_path) in str(error) or name == "a.flags"  # its errors name the flag


WORDS = ["good", "very good", "é", "text", "5", ", ", ", ", "; ", ",", '"', '"', "\n", "\t", " "]


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("separator", ",;\t")
def test_what_the_csv_module_writes_is_read_back(tmp_path, separator, width):
    generator, doubts = random.Random(0), 0
    path = tmp_path / ("a.tsv" if separator == "\t" else "a.csv")
    for _ in range(200):
        header = generator.choice([["text", "label", "id"], ["Frage", "Typ", "Nr"]])[:width]
        rows = [
            ["".join(generator.choices(WORDS, k=4)).strip() or "a" for _ in header]
            for _ in range(generator.randint(1, 6))
        ]
        quoting = generator.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator, quoting=quoting).writerows([header, *rows])
        try:
            found = read_table(str(path), names=headers.wanted(header[0]))
            assert [list(found.columns), *([*row.values()] for _, row in found.rows)] == [
                header,
                *rows,
            ]
        except UserError as error:  # a cell with tabs and line breaks can look like several rows
            assert separator == "\t" and width > 1 and "one row or several" in str(error)
            doubts += 1
    assert doubts < 50
