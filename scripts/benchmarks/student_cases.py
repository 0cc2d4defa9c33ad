"""A student in int8, beside its teacher in the int8 peers, and beside itself trained alone."""

import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import BASE, MINI_LM, Bench, Comparison
from inference_cases import encoded, peers
from measuring import bert, run, script


def distilled(bench: Bench, task: str, is_cut: bool) -> Iterator[Comparison]:
    """On SST-2, a quarter of the rows keep their labels, and the rest are unlabelled text."""
    student = (
        {"init_checkpoint": BASE, "keep_layers": 4} if is_cut else {"init_checkpoint": MINI_LM}
    )
    lessons = {"keep_layers": 4} if is_cut else dict(student)
    if task == "Banking77":
        train, test = (bench.data / f"banking77/{name}.csv" for name in ("train", "test"))
    else:
        header, *rows = (bench.data / "glue/SST-2/train.tsv").read_text().splitlines()
        train = bench.write("train.tsv", "\n".join([header, *rows[::4]]))
        others = (row.split("\t")[0] for number, row in enumerate(rows) if number % 4)
        lessons["unlabeled_file"] = bench.write("rest.txt", "\n".join(others))
        test = bench.data / "glue/SST-2/dev.tsv"
    runs = {"teacher": {"init_checkpoint": BASE}, "alone": student}
    runs["student"] = lessons | {"teacher": bench.folder / "teacher"}
    for name, flags in runs.items():
        flags = flags | {"train_file": train, "output_dir": bench.folder / name}
        run(bert("run_classifier", do_train=True, **flags))
        precision = "float32" if name == "teacher" else "int8"
        score = accuracy(bench, bench.folder / name, test, precision)
        print(f"{task}, {name}, {precision}: accuracy {score:.4f}")
    yield speeds(bench, task, bench.folder / "student", test)


def accuracy(bench: Bench, model: Path, test: Path, precision: str) -> float:
    flags = {"init_checkpoint": model, "eval_file": test, "precision": precision}
    run(bert("run_classifier", output_dir=bench.folder / "scores", **flags))
    lines = (bench.folder / "scores/eval_results.txt").read_text().splitlines()
    return float(dict(line.split(" = ") for line in lines)["eval_accuracy"])


def speeds(bench: Bench, task: str, student: Path, test: Path) -> Comparison:
    """We go from texts to labels. The peers get sorted batches of ids, and run only the encoder."""
    with test.open(newline="") as file:
        rows = list(csv.reader(file, delimiter="\t" if test.suffix == ".tsv" else ","))[1:]
    texts = [" ".join(row[0].split()) for row in rows[:: len(rows) // 800][:800]]
    words = "tuned", "predict", "Classifier", student, bench.write("in.json", json.dumps(texts))
    (ours,) = script([sys.executable], "own_python.py", *words, "int8")
    (theirs,) = encoded(bench, peers(bench, "int8"), bench.write("in.txt", "\n".join(texts)))
    return Comparison(f"The student of {task}, and its teacher", "texts/s", [ours, *theirs])
