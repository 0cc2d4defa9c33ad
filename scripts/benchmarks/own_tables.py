"""Whole jobs with default flags, on public tasks given as a user's own table."""

import csv
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import BASE, CASED, Bench, Comparison
from measuring import HERE, Timing, bert, whole
from scipy.stats import spearmanr
from sklearn.metrics import accuracy_score, matthews_corrcoef

from bert.tables.conll import read_sentences

# For each task: whether it has a header, the columns of its texts, and that of its label.
GLUE = {
    "STS-B": (True, (7, 8), 9),
    "CoLA": (False, (3,), 1),
    "MRPC": (True, (3, 4), 0),
    "SST-2": (True, (0,), 1),
}
PEER_RATES = {"STS-B": 3e-5, "CoLA": 2e-5, "MRPC": 2e-5}  # those of configs/recipes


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


def score(task: str, rows: list[dict], answers: list) -> float:
    if task == "WNUT-17":
        true, found = (
            {(n, *entity) for n, tags in enumerate(side) for entity in entities(tags)}
            for side in ([row["tags"] for row in rows], answers)
        )
        return 2 * len(true & found) / (len(true) + len(found))
    measure = {"STS-B": lambda *both: spearmanr(*both)[0], "CoLA": matthews_corrcoef}
    return measure.get(task, accuracy_score)([row["label"] for row in rows], answers)


def entities(tags: list[str]) -> list[tuple[int, int, str]]:
    """As conlleval reads them: an I- tag that continues nothing starts an entity."""
    spans = []
    for place, tag in enumerate(tags):
        if tag.startswith("I-") and spans and spans[-1][1:] == (place, tag[2:]):
            spans[-1] = spans[-1][0], place + 1, tag[2:]
        elif tag != "O":
            spans.append((place, place + 1, tag[2:]))
    return spans


def whole_job(bench: Bench, task: str, peer_frozen: tuple[int, ...] = (0,)) -> Iterator[Comparison]:
    """From the start of a process to the predictions. Neither side uses the test's labels."""
    train, test = (records(bench.data, task, training) for training in (True, False))
    paths = [
        bench.write(f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
        for name, rows in (("train", train), ("test", test))
    ]
    model, command, key = BASE, "run_classifier", "label"
    if task == "WNUT-17":
        model, command, key = CASED, "run_tagger", "tags"

    def timed(who: str, words: list, answers: Callable[[], list]) -> Timing:
        timing = whole(who, words, 3600, 1)
        return timing._replace(who=f"{who}: {score(task, test, answers()):.3f}")

    folder, output = bench.folder / "run", bench.folder / "answers.json"
    flags = {"train_file": paths[0], "predict_file": paths[1], "init_checkpoint": model}
    words = bert(command, do_train=True, output_dir=folder, **flags)
    lines = lambda: (folder / "predictions.jsonl").read_text().splitlines()  # noqa: E731
    timings = [timed("bert-toolkit", words, lambda: [json.loads(line)[key] for line in lines()])]
    for frozen in peer_frozen:
        rate = PEER_RATES.get(task, 5e-5) * (2 if frozen else 1)
        words = [*bench.peer, HERE / "peer_trainer.py", model, *paths, output, rate, frozen]
        timings.append(
            timed(f"Trainer, {frozen} frozen", words, lambda: json.loads(output.read_text()))
        )
    yield Comparison(f"BERT-Base on {task}, whole process", "runs/hour", timings)
