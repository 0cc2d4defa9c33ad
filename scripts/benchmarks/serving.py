"""Times `bert serve`, or another server of OpenAI's embeddings, beside the predictor.

Usage: python scripts/benchmarks/serving.py SENTENCES [--precision=int8] [--peer='COMMAND {port}']

SENTENCES has one on each line. The two sides take turns, so that a change in the machine's speed
falls on both.
"""

import argparse
import base64
import os
import shlex
import sys
import time
from pathlib import Path

import numpy as np
import orjson
import uvloop
from http_client import in_turns, post, started
from measuring import PEER_PREFIX

import bert

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CLIENTS, ALONE = 32, 100


def seconds_of(work, *arguments) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def one_round(model, port: int, texts: list[str]) -> dict[str, float]:
    asked = {"model": MODEL, "encoding_format": "base64"}  # as the openai package asks
    requests = [post("/v1/embeddings", orjson.dumps(asked | {"input": t})) for t in texts]

    start = time.perf_counter()
    expected = model.embed(texts)
    own_rate = len(texts) / (time.perf_counter() - start)

    start, used = time.perf_counter(), time.process_time()
    waits, answers = uvloop.run(in_turns(port, requests, CLIENTS))
    seconds, used = time.perf_counter() - start, time.process_time() - used
    share = used / seconds / len(os.sched_getaffinity(0))
    encoded = (orjson.loads(answer)["data"][0]["embedding"] for answer in answers)
    vectors = np.array([np.frombuffer(base64.b64decode(each), "<f4") for each in encoded])

    own_waits = [seconds_of(model.embed, text) for text in texts[:ALONE]]
    lone_waits, _ = uvloop.run(in_turns(port, requests[:ALONE], 1))
    return {
        "In process, sentences/s": own_rate,
        f"{CLIENTS} clients, sentences/s": len(texts) / seconds,
        "The clients' share of the cores, %": 100 * share,
        "Of the in-process rate after that, %": 100 * len(texts) / seconds / own_rate / (1 - share),
        "99th percentile of their waits, ms": 1000 * np.quantile(waits, 0.99),
        "The predictor on one sentence, ms": 1000 * np.median(own_waits),
        "One client, ms": 1000 * np.median(lone_waits),
        "One client above the predictor, ms": 1000 * np.median(np.subtract(lone_waits, own_waits)),
        "Least cosine with the predictor": (vectors * expected).sum(1).min(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--peer", help="The command of another server, with {port} in it.")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    command = [sys.executable, "-m", "bert", "serve", f"--init_checkpoint={MODEL}", "--port={port}"]
    command.append(f"--precision={flags.precision}")
    texts, start = flags.sentences.read_text().splitlines(), time.perf_counter()
    with started([*PEER_PREFIX, *shlex.split(flags.peer)] if flags.peer else command) as server:
        print(f"Ready after {time.perf_counter() - start:.1f} s")
        bert.tune_process()
        model = bert.Embedder.load(MODEL, precision=flags.precision)
        first, *rounds = (one_round(model, server.port, texts) for _ in range(flags.rounds + 1))
    for name, cold in first.items():
        low, middle, high = np.quantile([each[name] for each in rounds], [0, 0.5, 1])
        print(f"{name:38}{middle:8.4g} ({low:.4g} to {high:.4g}; in the warm-up, {cold:.4g})")


if __name__ == "__main__":
    main()
