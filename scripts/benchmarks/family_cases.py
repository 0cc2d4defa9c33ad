"""MPNet and DeBERTa beside transformers, with its defaults and tuned."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import Bench, Comparison
from measuring import script, training

MPNET, DEBERTA = "sentence-transformers/all-mpnet-base-v2", "cross-encoder/nli-deberta-v3-xsmall"


def fine_tuning(bench: Bench, model: str) -> Iterator[Comparison]:
    flags = {"task_name": "STS-B", "data_dir": bench.data / "glue/STS-B", "init_checkpoint": model}
    ours = training("run_classifier", bench.folder / "run", 4, num_train_epochs=1, **flags)
    rows = bench.write("rows.json", json.dumps(bench.glue("STS-B")))
    theirs = script(bench.peer, "peer_families.py", "train", model, rows)
    yield Comparison(f"Fine-tuning {Path(model).name} on STS-B", "examples/s", [ours, *theirs])


def encoding(bench: Bench, model: str) -> Iterator[Comparison]:
    """Defaults against defaults, which are float32, and then bfloat16 against bfloat16."""
    files = {"128 sentences": bench.sentences(128), "12 paragraphs": bench.paragraphs(12)}
    theirs = iter(script(bench.peer, "peer_families.py", "encode", model, *files.values()))
    for precision in "float32", "bfloat16":
        arguments = "encode", model, precision, *files.values()
        ours = [*script([sys.executable], "own_python.py", *arguments)][-len(files) :]
        for name, own in zip(files, ours, strict=True):
            work = f"Encoding {name} with {Path(model).name}, {precision}"
            yield Comparison(work, "lines/s", [own, next(theirs)])
