"""How near int8 predictions are to float32's, and how much they depend on their batch.

Usage: python int8_accuracy.py DATA PEER_PYTHON [CASE...]

The cases are similarity, entities, answers, states and gradients.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from bench import BASE, MINI_LM, MODERN, Bench
from measuring import HERE, run
from measuring import bert as command
from scipy.stats import spearmanr

import bert
from bert.checkpoints.loading import open_checkpoint
from bert.tables.conll import read_sentences

PRECISIONS = "float32", "int8"


def cosines(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def spread(values):
    return f"mean {values.mean():.5f}, least {values.min():.5f}"


def similarity(bench):
    pairs = bench.glue("STS-B", "dev")
    rows = (bench.data / "glue/STS-B/dev.tsv").read_text().splitlines()[1:]
    truth = [float(row.split("\t")[-1]) for row in rows]
    lines = [text for pair in pairs for text in pair]
    vectors = {p: bert.Embedder.load(MINI_LM, precision=p).embed(lines) for p in PRECISIONS}
    files = bench.write("lines.txt", "\n".join(lines)), bench.folder / "vectors.npy"
    onnx = bench.onnx_int8(MINI_LM)
    run([*bench.peer, HERE / "peer_inference.py", "vectors", onnx, MINI_LM, *files])
    vectors["ONNX Runtime's int8"] = np.load(files[1])
    for who, own in vectors.items():
        score = spearmanr(cosines(own[::2], own[1::2]), truth).statistic
        print(f"STS-B, {who}: {score:.4f}; cosine {spread(cosines(own, vectors['float32']))}")


def entities(bench):
    sentences = read_sentences(str(bench.data / "wnut17/emerging.dev.conll"))
    lines, found = [" ".join(each.words) for each in sentences][:500], []
    for precision in PRECISIONS:
        results = bert.Tagger.load("dslim/bert-base-NER", precision=precision).predict(lines)
        found.append(
            {(n, e.start, e.end, e.type) for n, each in enumerate(results) for e in each.entities}
        )
    counts = *map(len, found), len(found[0] & found[1])
    print("Entities in float32, in int8 and in both: {}, {}, {}".format(*counts))


def answers(bench):
    squad = json.loads((bench.data / "squad/xquad.en.json").read_text())
    for article in squad["data"]:
        del article["paragraphs"][2:]
    path = bench.write("questions.json", json.dumps(squad))
    for precision in PRECISIONS:
        model = "distilbert/distilbert-base-cased-distilled-squad"
        print(precision, bert.QuestionAnswerer.load(model, precision=precision).evaluate(path))


def states(bench):
    lines = [first for first, _ in bench.glue("STS-B", "dev")[::15]]
    for model in BASE, "FacebookAI/roberta-base", MODERN:
        exact = bert.Embedder.load(model, pooling="mean").embed(lines)
        narrow = bert.Embedder.load(model, pooling="mean", precision="int8")
        together, alone = narrow.embed(lines), np.array(list(map(narrow.embed, lines)))
        print(f"{model}: cosine with float32 {spread(cosines(together, exact))}")
        print(f"{model}: cosine of alone and in a batch {spread(cosines(together, alone))}")


def gradients(bench):
    """Of the blocks' matrices on 32 rows of MRPC: Adam's first moment after one step."""
    lines = (bench.data / "glue/MRPC/train.tsv").read_text("utf-8-sig").split("\n")[:33]
    flags = {"task_name": "MRPC", "data_dir": bench.write("d/train.tsv", "\n".join(lines)).parent}
    flags |= {"init_checkpoint": BASE, "do_train": True, "num_train_epochs": 1}
    flags |= {"output_dir": bench.folder / "run", "overwrite_output_dir": True}

    def gradient(precision, size):
        run(command("run_classifier", precision=precision, micro_batch_size=size, **flags))
        saved = open_checkpoint(bench.folder / "run/model.ckpt-1")
        names = [n for n in saved.shapes if n.startswith("blocks") and n.endswith("kernel/adam_m")]
        return np.concatenate([saved.read(name).ravel() for name in names], dtype=float)[None]

    exact, narrow = gradient("float32", 32), gradient("int8", 32)
    print("int8 and float32:", cosines(narrow, exact))
    print("bfloat16 and float32:", cosines(gradient("bfloat16", 32), exact))
    print("int8, whole and in four micro-batches:", cosines(narrow, gradient("int8", 8)))


if __name__ == "__main__":
    data, peer, *names = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        for name in names or ("similarity", "entities", "answers", "states", "gradients"):
            globals()[name](Bench(Path(data), [peer], None, False, Path(folder)))
