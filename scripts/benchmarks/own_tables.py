"""Public tasks as the records of a user's own table."""

import csv
from pathlib import Path

from bert.tables.conll import read_sentences

# For each task: whether it has a header, the columns of its texts, and that of its label.
GLUE = {
    "STS-B": (True, (7, 8), 9),
    "CoLA": (False, (3,), 1),
    "MRPC": (True, (3, 4), 0),
    "SST-2": (True, (0,), 1),
}


def records(data: Path, task: str, training: bool) -> list[dict]:
    """The training rows, or those to score: the dev set, or Banking77's test set."""
    if task == "WNUT-17":
        path = data / "wnut17" / ("wnut17train.conll" if training else "emerging.dev.conll")
        return [{"tokens": each.words, "tags": each.tags} for each in read_sentences(str(path))]
    if task == "Banking77":
        with open(data / "banking77" / ("train.csv" if training else "test.csv")) as file:
            return [{"text": r["text"], "label": r["category"]} for r in csv.DictReader(file)]
    has_header, texts, label = GLUE[task]
    path = data / "glue" / task / ("train.tsv" if training else "dev.tsv")
    rows = [line.split("\t") for line in path.read_text("utf-8-sig").split("\n") if line]
    as_label = float if task == "STS-B" else str
    return [
        dict(zip(("text", "text_pair"), (row[n] for n in texts), strict=False))
        | {"label": as_label(row[label])}
        for row in rows[has_header:]
    ]
