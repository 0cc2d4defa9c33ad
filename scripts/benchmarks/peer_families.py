"""Times transformers with its defaults and tuned, for `run.py`. Prints [[who, rates], ...].

Usage: python peer_families.py train MODEL ROWS_JSON
       python peer_families.py encode MODEL TEXT_FILE...

The defaults are float32, and batches of 32 as they come, each padded to its longest row. Tuned is
bfloat16, with batches cut from sorted rows. Both get rows that are already tokenized.
"""

import functools
import json
import random
import sys
from pathlib import Path

import torch
import transformers
from measuring import repeated
from peer_training import GROUPS, classify, rates

DEFAULTS, TUNED, SIZE = "transformers, defaults", "transformers, tuned", 32
SORTED_TOKENS = 512  # in a batch


def in_batches(tokenizer, rows, size):
    parts = (rows[start : start + size] for start in range(0, len(rows), size))
    return [dict(tokenizer(part, padding=True, return_tensors="pt")) for part in parts]


def train(model, path):
    network, loss, by_length = classify(model, path, SIZE, steps=2 * GROUPS)
    rows = json.loads(Path(path).read_text())
    random.Random(0).shuffle(rows)
    drawn = in_batches(transformers.AutoTokenizer.from_pretrained(model), rows, SIZE)[:-1]
    drawn.sort(key=lambda batch: batch["input_ids"].numel())
    typical = drawn[len(drawn) // 2] | {"labels": torch.zeros(SIZE, dtype=torch.long)}
    return [
        (DEFAULTS, rates(network, loss, [typical] * GROUPS, "float32", False, False)),
        (TUNED, rates(network, loss, by_length, "bfloat16", False, False)),
    ]


def encode(model, *files):
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network, results = transformers.AutoModel.from_pretrained(model), []

    def run(batches):
        return [network(**batch) for batch in batches]

    for who, precision in (DEFAULTS, torch.float32), (TUNED, torch.bfloat16):
        network.to(precision)
        for lines in (Path(path).read_text().splitlines() for path in files):
            size = SIZE
            if who == TUNED:
                lengths = {line: len(tokenizer(line).input_ids) for line in lines}
                lines.sort(key=lengths.get)
                size = max(SORTED_TOKENS * len(lengths) // sum(lengths.values()), 1)
            work = functools.partial(run, in_batches(tokenizer, lines, size))
            results.append((who, repeated(work, len(lines), 1 if who == DEFAULTS else 2)))
    return results


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
