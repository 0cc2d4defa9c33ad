"""Times two workers with a core each against one worker with one core. For Linux.

Usage: python -m scripts.reliability.two_workers
"""

import functools
import json
import os
import statistics
import tempfile
from pathlib import Path

from scripts.reliability.processes import Process, tf_configs

CORPUS = Path(__file__).parents[2] / "data/corpus.txt"
FLAGS = {"corpus": CORPUS, "bert_config_file": "small", "vocab_size": 2000, "do_train": True}
FLAGS |= {"train_batch_size": 62, "num_train_steps": 12, "output_dir": "out"}
_WARM_UP_STEPS = 3


def examples_per_second(count: int, folder: Path) -> float:
    workers, cores = [], sorted(os.sched_getaffinity(0))
    for index, environment in enumerate(tf_configs(count)):
        pin = functools.partial(os.sched_setaffinity, 0, {cores[index]})
        environment |= {"TF_NUM_INTRAOP_THREADS": "1"}
        workers.append(Process("run_pretraining", FLAGS, folder, environment, pin, f"log{index}"))
    for worker in workers:
        worker.finish()
    lines = (folder / "out/metrics.jsonl").read_text().splitlines()[_WARM_UP_STEPS:]
    speeds = [json.loads(line)["examples_per_second"] for line in lines]
    speed = statistics.median(speeds)
    print(
        f"{count} working: {speed:.1f} examples/s ({min(speeds):.1f} to {max(speeds):.1f}), "
        f"{FLAGS['train_batch_size'] / speed:.2f} s a step"
    )
    return speed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        one, two = (examples_per_second(n, Path(temporary, str(n))) for n in (1, 2))
    print(f"Two are {two / one:.2f} times as fast.")
