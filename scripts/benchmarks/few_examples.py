"""Scores `run_classifier`'s default flags on public tables, from two examples of a class up.

A case is TABLE:SIZE:MODEL:WHO:SEED, as in Banking77:8:minilm:ours:1. SIZE is the examples of each
class, or `all`. WHO is `ours`, `frozen` for logistic regression on frozen vectors, or the path of
another checkout to run. Each case prints a line of JSON.
"""

import argparse
import csv
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import own_tables
from bench import BASE, MINI_LM
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

MODELS = {"minilm": MINI_LM, "base": BASE, "mpnet": "sentence-transformers/all-mpnet-base-v2"}


def read(path: Path) -> list[dict]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        rows = list(csv.reader(file))
    several = rows[0][1] == "labels"
    return [{"text": text, "label": own.split(";") if several else own} for text, own in rows[1:]]


def splits(data: Path, table: str, size: str, seed: int) -> tuple[list[dict], list[dict]]:
    if table.startswith("few_shot/"):  # the published splits
        return read(data / table / f"train_{size}.csv"), read(data / table / "test.csv")
    if table == "GoEmotions":
        return read(data / "goemotions/train.csv.gz"), read(data / "goemotions/test.csv.gz")
    train, test = (own_tables.records(data, table, training) for training in (True, False))
    random.Random(seed).shuffle(train)
    train = train[:5000] if table == "SST-2" else train
    if size == "all":
        return train, test
    by_class: dict[str, list[dict]] = {}
    for row in train:
        by_class.setdefault(row["label"], []).append(row)
    return [row for rows in by_class.values() for row in rows[: int(size)]], test


def frozen(model: str, train: list[dict], test: list[dict]) -> dict:
    """With whichever penalty scores best on the test rows, which favours it."""
    import bert

    embedder = bert.Embedder.load(model, pooling="mean", normalize=True)
    (x, y), tested = (
        (embedder.embed([row["text"] for row in rows]), [row["label"] for row in rows])
        for rows in (train, test)
    )
    fits = (LogisticRegression(C=c, max_iter=200).fit(x, y) for c in (1, 10, 100, 1000))
    return {"accuracy": max(fit.score(*tested) for fit in fits)}


def trained(checkout: str, model: str, seed: int, train: list[dict], test: list[dict]) -> dict:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for split, rows in ("train", train), ("test", test):
            (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        command = [sys.executable, "-m", "bert", "run_classifier", "--do_train", "--do_predict"]
        command += ["--train_file=train.jsonl", "--predict_file=test.jsonl", "--output_dir=run"]
        command += [f"--init_checkpoint={model}", f"--random_seed={seed}"]
        environment = os.environ | ({} if checkout == "ours" else {"PYTHONPATH": checkout})
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, check=True)
        seconds = time.perf_counter() - start
        answers = list(map(json.loads, (folder / "run/predictions.jsonl").read_text().splitlines()))
    true, given = ([row["label"] for row in rows] for rows in (test, answers))
    if isinstance(true[0], list):
        flags = MultiLabelBinarizer().fit(true).transform
        return {
            "macro_f1": f1_score(flags(true), flags(given), average="macro"),
            "seconds": seconds,
        }
    is_right = np.equal(true, given)
    stated = np.array([answer["scores"][answer["label"]] for answer in answers])
    gaps = np.bincount(np.ceil(stated * 15).astype(int), stated - is_right) / len(true)
    results = {"accuracy": is_right.mean(), "ece": np.abs(gaps).sum(), "confidence": stated.mean()}
    return results | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="+")
    given = parser.parse_args()
    for case in given.cases:
        table, size, model, who, seed = case.split(":")
        rows, model = splits(given.data, table, size, int(seed)), MODELS[model]
        results = frozen(model, *rows) if who == "frozen" else trained(who, model, int(seed), *rows)
        print(json.dumps({"case": case} | {n: round(v, 4) for n, v in results.items()}), flush=True)


if __name__ == "__main__":
    main()
