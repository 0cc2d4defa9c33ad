"""Times this toolkit and its peers, one after the other. Run it on an otherwise idle machine.

Usage: python scripts/benchmarks/run.py finetune GLUE/MRPC PYTHON [--model ID] [--release FOLDER]
       python scripts/benchmarks/run.py pretrain TEXT_FILE PYTHON [--model SIZE]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PEER = Path(__file__).with_name("peer_transformers.py")
BERT_BASE = "google-bert/bert-base-uncased"


class Finished(NamedTuple):
    output: str
    seconds: float
    gigabytes: float  # peak resident memory


def measure(*command: object) -> Finished:
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return Finished(output, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def ours(folder: Path, command: str, **flags: object) -> tuple[float, Finished]:
    """Examples per second after the first report, which holds the start-up."""
    words = [f"--{name}={value}" for name, value in flags.items()]
    run = measure(sys.executable, "-m", "bert", command, f"--output_dir={folder}", *words)
    first, *_, last = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    size = json.loads((folder / "run.json").read_text())["train_batch_size"]
    seconds = last["elapsed_seconds"] - first["elapsed_seconds"]
    return (last["step"] - first["step"]) * size / seconds, run


def theirs(python: str, *arguments: object) -> tuple[float, Finished]:
    run = measure(python, PEER, *arguments)
    return float(run.output.split()[-1]), run


def finetune(folder: Path, data: str, python: str, model: str = BERT_BASE, release: str = ""):
    """The MRPC command of the original's README. `release` is the model as Google published it."""
    flags = {"task_name": "MRPC", "data_dir": data, "init_checkpoint": model, "learning_rate": 2e-5}
    flags |= {"max_seq_length": 128, "train_batch_size": 32, "num_train_epochs": 3.0}
    if release:
        flags["vocab_file"] = f"{release}/vocab.txt"
        flags["bert_config_file"] = f"{release}/bert_config.json"
        flags["init_checkpoint"] = f"{release}/bert_model.ckpt"
    yield "bert-toolkit", *ours(folder, "run_classifier", do_train=True, do_eval=True, **flags)
    for mode, steps in (("tuned", 50), ("default", 8)):
        peer = theirs(python, "finetune", model, f"{data}/train.tsv", mode, steps)
        yield f"transformers, {mode}", *peer


def pretrain(folder: Path, text: str, python: str, model: str = "modern-mini"):
    """Rows of 128 tokens, 4096 tokens a step, 30% masked."""
    flags = {"corpus": text, "bert_config_file": model, "vocab_size": 8192, "num_train_steps": 100}
    flags |= {"max_seq_length": 128, "train_batch_tokens": 4096, "masked_lm_prob": 0.3}
    yield "bert-toolkit", *ours(folder, "run_pretraining", do_train=True, **flags)
    for mode in ("eager", "compiled"):
        peer = theirs(python, "pretrain", folder / "model", text, mode, 32, 4096, 128)
        yield f"transformers, {mode}", *peer


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("benchmark", choices=("finetune", "pretrain"))
    parser.add_argument("data")
    parser.add_argument("python", help="an interpreter with torch, transformers and accelerate")
    parser.add_argument("--model", default=argparse.SUPPRESS)
    parser.add_argument("--release", default=argparse.SUPPRESS)
    arguments = vars(parser.parse_args())
    benchmark = {"finetune": finetune, "pretrain": pretrain}[arguments.pop("benchmark")]
    with tempfile.TemporaryDirectory() as folder:
        rows = list(benchmark(Path(folder), arguments.pop("data"), **arguments))
    print("| | Examples/s | Ours is | Peak memory | Whole process |\n|---|---|---|---|---|")
    for name, speed, run in rows:
        cells = f"{speed:.1f}", f"{rows[0][1] / speed:.2f}x", f"{run.gigabytes:.2f} GB"
        print("|", " | ".join([name, *cells, f"{run.seconds:.0f} s"]), "|")


if __name__ == "__main__":
    main()
