"""Trains BERT-Tiny for 5000 steps, and reports its memory and the time spent saving. For Linux.

Usage: python -m scripts.reliability.long_run
"""

import re
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from scripts.reliability.processes import Process

CORPUS = Path(__file__).parents[2] / "data/corpus.txt"
FLAGS = {"corpus": CORPUS, "bert_config_file": "tiny", "vocab_size": 4000, "do_train": True}
FLAGS |= {"train_batch_tokens": 1024, "num_train_steps": 5000, "output_dir": "out"}


def measure() -> None:
    from bert.training.run.history import History
    from bert.training.trainer import Trainer

    def timed(owner: type, name: str) -> None:
        def call(*arguments, original=getattr(owner, name)):  # noqa: B008
            start = time.perf_counter()
            original(*arguments)
            memory = re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]
            print(f"Measured {name} {time.perf_counter() - start} {memory}", file=sys.stderr)

        mock.patch.object(owner, name, call).start()

    for owner, name in (History, "add"), (Trainer, "_save"), (Trainer, "_loop"):
        timed(owner, name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (run := Process("run_pretraining", FLAGS, Path(folder), prepare=measure)).finish()
        rows = re.findall(r"Measured (\S+) (\S+) (\d+)", run.log)
    memory = [int(kilobytes) // 1024 for name, _, kilobytes in rows if name == "add"]
    print("Resident MiB, every 500 steps:", *memory[4::5])
    *writing, total = (float(seconds) for _, seconds, _ in rows)
    print(f"Saving and logging: {sum(writing):.2f} s of {total:.0f} s, {sum(writing) / total:.2%}")
