"""Times this toolkit and its peers, one after the other, and prints a Markdown table.

Run it on an otherwise idle machine. docs/performance.md lists what DATA holds.
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import family_cases as families
import inference_cases as inference
import search_cases as search
import training_cases as training
from bench import BASE, MODERN, Bench, Comparison
from measuring import PEER_PREFIX, script
from own_tables import whole_job
from student_cases import distilled
from tenfold import tenfold

classify = partial(training.classification, task="MRPC", model=BASE, precision="bfloat16")
CASES = {
    "mrpc": classify,
    "sst-2": partial(classify, task="SST-2"),
    "sts-b": partial(classify, task="STS-B"),
    "int8-mrpc": partial(classify, precision="int8"),
    "int8-sst-2": partial(classify, task="SST-2", precision="int8"),
    "squad": partial(training.squad, precision="bfloat16"),
    "int8-squad": partial(training.squad, precision="int8"),
    "float32": partial(classify, task="SST-2", precision="float32"),
    "modernbert": partial(classify, task="SST-2", model=MODERN),
    "tagging": partial(training.tagging, precision="bfloat16"),
    "int8-tagging": partial(training.tagging, precision="int8"),
    **{
        f"pretrain-{size}-{length}": partial(training.pretraining, size=size, length=length)
        for size in ("modern-mini", "base")
        for length in (128, 512)
    },
    **{
        f"own-{task.lower()}": partial(whole_job, task=task, peer_frozen=(0, 6))
        for task in ("STS-B", "CoLA")
    },
    **{
        f"own-{task.lower()}": partial(whole_job, task=task)
        for task in ("MRPC", "Banking77", "WNUT-17")
    },
    "tiny": training.tiny_run,
    "python": training.from_python,
    "translation": training.translation,
    "sentence": inference.one_sentence,
    "encoding": inference.encoding,
    "int8-encoding": inference.int8_encoding,
    "int8-command": inference.int8_command,
    "embedding": inference.embedding,
    "predictors": inference.predictors,
    "features": inference.features,
    "start": inference.first_result,
    "preparation": inference.preparation,
    "mpnet": partial(families.fine_tuning, model=families.MPNET),
    "mpnet-encoding": partial(families.encoding, model=families.MPNET),
    "deberta": partial(families.fine_tuning, model=families.DEBERTA),
    "deberta-encoding": partial(families.encoding, model=families.DEBERTA),
    **{
        f"embedder-{task.lower()}": partial(search.embedder, task=task)
        for task in ("SciFact", "SQuAD", "STS-B")
    },
    "reranker": search.reranker,
    "larger-corpus": search.larger_corpus,
    "student-banking77": partial(distilled, task="Banking77", is_cut=True),
    "student-sst-2": partial(distilled, task="SST-2", is_cut=True),
    "student-minilm": partial(distilled, task="SST-2", is_cut=False),
    "tenfold": tenfold,
}
HEADER = "Work", "Who", "Median (least to most)", "Ours is", "Memory", "Of the best product rate"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def show(comparison: Comparison, best_gflops: dict[str, float]) -> None:
    ours = statistics.median(comparison.timings[0].rates)
    for index, (who, rates, gigabytes) in enumerate(comparison.timings):
        median = statistics.median(rates)
        share = median * comparison.flops / 1e9 / best_gflops[comparison.precision]
        cells = [
            "" if index else f"{comparison.work}: {comparison.unit}",
            who,
            f"{number(median)} ({number(min(rates))} to {number(max(rates))})",
            f"{ours / median:.2f}×" if index else "",
            f"{gigabytes:.1f} GB",
            f"{share:.0%}" if share else "",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("peer", help="a Python with torch, transformers and the other runtimes")
    parser.add_argument("--original", help="a Python with bert-tensorflow")
    parser.add_argument("--compile", action="store_true", help="try torch.compile too; it is slow")
    parser.add_argument("--exports", type=Path, help="a folder to keep the peers' models in")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    given = parser.parse_args()
    peer = [*PEER_PREFIX, given.peer]
    best = {
        each.who: max(each.rates) for each in script([sys.executable], "own_python.py", "products")
    }
    print("Best GFLOP/s:", ", ".join(f"{rate:.0f} in {name}" for name, rate in best.items()))
    print("\n|", " | ".join(HEADER), "|\n" + "|---" * len(HEADER) + "|")
    for name in given.only:
        with tempfile.TemporaryDirectory() as folder:
            settings = given.original, given.compile, Path(folder), given.exports
            bench = Bench(given.data.absolute(), peer, *settings)
            for comparison in CASES[name](bench):
                show(comparison, best)


if __name__ == "__main__":
    main()
