"""Embedders and rerankers beside sentence-transformers. Both sides' models are scored here."""

import gzip
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import own_tables
from bench import MINI_LM, TINY, Bench, Comparison
from measuring import Timing, bert, run, script, training, whole

from bert.files.squad import read_squad
from bert.tasks.search.beir import BeirFolder

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PEERS_SETTINGS = {
    "num_train_epochs": 2,
    "learning_rate": 2e-5,
    "hard_negatives": 0,
    "eval_share": 0,
}


def as_file(bench: Bench, name: str, rows: list[dict]) -> Path:
    return bench.write(f"{name}.jsonl", "\n".join(map(json.dumps, rows)))


def scifact_pairs(bench: Bench) -> list[dict]:
    data = BeirFolder(str(bench.data / "scifact"), "utf-8").read("train")
    pairs = zip(*data.grades.tocoo().coords, strict=True)
    return [{"query": data.texts[q], "positive": data.corpus.texts[d]} for q, d in pairs]


def scored(bench: Bench, timing: Timing, model: Path, **data: object) -> Timing:
    """With the main score after its name."""
    run(bert("run_embedder", init_checkpoint=model, output_dir=bench.folder / "scores", **data))
    lines = (bench.folder / "scores/eval_results.txt").read_text().splitlines()
    results = dict(line.split(" = ") for line in lines)
    score = float(results.get("eval_ndcg_at_10") or results["eval_spearman"])
    return timing._replace(who=f"{timing.who}: {score:.4f}")


def embedder(bench: Bench, task: str) -> Iterator[Comparison]:
    """The time of training alone. On SciFact we take the peer's settings, and elsewhere none."""
    flags, test = {}, {"eval_file": bench.data / "squad/xquad.en.json"}
    if task == "SciFact":
        rows, flags = scifact_pairs(bench), PEERS_SETTINGS
        test = {"data_dir": bench.data / "scifact", "eval_split": "test"}
    elif task == "SQuAD":
        questions = read_squad(str(bench.data / "squad/train-v1.1.part.json")).questions
        rows = [{"query": each.text, "positive": each.context} for each in questions]
    else:
        rows, others = (own_tables.records(bench.data, task, own) for own in (True, False))
        rows = [{"text": r["text"], "text_pair": r["text_pair"], "score": r["label"]} for r in rows]
        test = {"eval_file": as_file(bench, "test", others)}
    path, ours, theirs = as_file(bench, "train", rows), bench.folder / "run", bench.folder / "peer"
    flags |= {"train_file": path, "init_checkpoint": MINI_LM, "output_dir": ours}
    _, gigabytes = run(bert("run_embedder", do_train=True, **flags))
    last = json.loads((ours / "metrics.jsonl").read_text().splitlines()[-1])
    own = Timing("bert-toolkit", [3600 / last["elapsed_seconds"]], gigabytes)
    (peer,) = script(bench.peer, "peer_search.py", MINI_LM, path, theirs, 2)
    timings = [scored(bench, own, ours, **test), scored(bench, peer, theirs, **test)]
    yield Comparison(f"Training all-MiniLM-L6-v2 on {task}", "runs/hour", timings)


def reranker(bench: Bench) -> Iterator[Comparison]:
    """Steps of 32 pairs. Each query has its match and three other queries'."""
    pairs = scifact_pairs(bench)
    rows = [
        pair | {"negative": [pairs[n - back]["positive"] for back in (100, 200, 300)]}
        for n, pair in enumerate(pairs)
    ]
    flags = {"train_file": as_file(bench, "train", rows[::2]), "init_checkpoint": RERANKER}
    flags |= {"num_train_epochs": 1, "eval_share": 0}
    ours = training("run_reranker", bench.folder / "run", 7, **flags)
    labelled = [
        {"query": row["query"], "passage": passage, "label": float(passage == row["positive"])}
        for row in rows[::14][:64]
        for passage in (row["positive"], *row["negative"])
    ]
    path = as_file(bench, "peer", labelled)
    theirs = script(bench.peer, "peer_search.py", RERANKER, path, bench.folder / "peer", 1)
    timings = [ours._replace(rates=[4 * rate for rate in ours.rates]), *theirs]
    yield Comparison("Training ms-marco-MiniLM-L6-v2 on SciFact", "pairs/s", timings)


def larger_corpus(bench: Bench) -> Iterator[Comparison]:
    source, timings = bench.data / "scifact", []
    with gzip.open(source / "corpus.jsonl.gz", "rt") as file:
        rows = list(map(json.loads, file))
    for times in 1, 10:
        folder = shutil.copytree(source, bench.folder / str(times))
        copies = [r | {"_id": r["_id"] + "+" * n} for n in range(times) for r in rows]
        as_file(bench, f"{times}/corpus", copies)
        flags = {"init_checkpoint": TINY, "max_seq_length": 128, "output_dir": folder / "scores"}
        words = bert("run_embedder", data_dir=folder, eval_split="test", **flags)
        timings.append(whole(f"{len(copies):,} documents", words, 60, 1))
    yield Comparison("Scoring BERT-Tiny on SciFact, whole process", "runs/minute", timings)
