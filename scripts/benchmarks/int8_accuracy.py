"""How near int8 predictions are to float32's, and how much they depend on their batch.

Usage: python int8_accuracy.py DATA [CASE...]

The cases are similarity, entities, answers, roberta, modernbert, states and gradients. It needs
torch, transformers and ONNX Runtime.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import tensorflow as tf
from bench import BASE, MINI_LM, MODERN, Bench
from measuring import bert as command
from measuring import run
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bert
from bert.checkpoints.loading import open_checkpoint
from bert.nn.grid import select
from bert.runtime.forward import Forward

PEER = "ONNX Runtime's int8"
CONLL_TYPES = {"person": "PER", "location": "LOC", "corporation": "ORG", "group": "ORG"}


class Recording(Forward):
    """Keeps the model's last outputs, such as its logits."""

    def __call__(self, *arguments, **keywords):
        results = super().__call__(*arguments, **keywords)
        arrays = (rows.values for rows in tf.nest.flatten(results))
        self.last = np.concatenate([each.ravel() for each in arrays if each.dtype.kind == "f"])
        return results


def use_onnx_encoder(predictor, path):
    """Our tokenizer, head and scores, around ONNX Runtime's states of one sequence at a time."""
    session, model = onnxruntime.InferenceSession(path), predictor.task.model

    def states(ids, sequence):
        result = np.zeros((len(ids), model.config.hidden_size), np.float32)
        for number in range(sequence.max() + 1):
            own = ids[None, sequence == number].astype(np.int64)
            inputs = {"input_ids": own, "attention_mask": np.ones_like(own)}
            result[sequence == number] = session.run(None, inputs)[0][0]
        return result

    def encode(tokens, precision, noise=None, slots=None):
        last = tf.numpy_function(states, [tokens.ids, tokens.sequence], tf.float32)
        return [None, select(tf.ensure_shape(last, [None, model.config.hidden_size]), slots)]

    model.encode = encode


def compare(bench, kind, model, score):
    """Prints each side's score, and the length of its outputs' error as a share of theirs."""
    for who in "float32", "int8", PEER:
        predictor = kind.load(model, precision="float32" if who == PEER else who)
        if who == PEER:
            use_onnx_encoder(predictor, bench.onnx_int8(model))
        forward = predictor.forward = Recording(predictor.task, predictor.engine)
        result = score(predictor)
        if who == "float32":
            exact = forward.last
        error = np.linalg.norm(forward.last - exact) / np.linalg.norm(exact)
        print(f"{model}, {who}: {result}; error {error:.1%}", flush=True)


def labels(bench, task, split):
    rows = (bench.data / f"glue/{task}/{split}.tsv").read_text().splitlines()[1:]
    return np.array([float(row.split("\t")[-1]) for row in rows])


def cosines(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def spread(values):
    return f"mean {values.mean():.5f}, least {values.min():.5f}"


def similarity(bench):
    lines = [text for pair in bench.glue("STS-B", "dev") for text in pair]

    def score(embedder):
        vectors = embedder.embed(lines)
        return spearmanr(cosines(vectors[::2], vectors[1::2]), labels(bench, "STS-B", "dev"))[0]

    compare(bench, bert.Embedder, MINI_LM, score)


def entities(bench):
    """WNUT-17, with its types renamed as CoNLL's."""
    text = (bench.data / "wnut17/emerging.dev.conll").read_text()
    text = re.sub(r"(?<=\t[BI]-)\S+", lambda name: CONLL_TYPES.get(name[0], "MISC"), text)
    path = bench.write("dev.conll", text)
    compare(bench, bert.Tagger, "dslim/bert-base-NER", lambda tagger: tagger.evaluate(path)["f1"])


def answers(bench):
    squad = json.loads((bench.data / "squad/xquad.en.json").read_text())
    for article in squad["data"]:
        del article["paragraphs"][2:]
    path = bench.write("questions.json", json.dumps(squad))
    model = "distilbert/distilbert-base-cased-distilled-squad"
    compare(bench, bert.QuestionAnswerer, model, lambda answerer: answerer.evaluate(path))


def roberta(bench):
    pairs, truth = bench.glue("STS-B", "dev")[::3], labels(bench, "STS-B", "dev")[::3]

    def score(classifier):
        return spearmanr([each.score for each in classifier.predict(pairs)], truth)[0]

    compare(bench, bert.Classifier, "cross-encoder/stsb-roberta-base", score)


def modernbert(bench):
    """A linear classifier of SST-2, fitted to float32's mean vectors."""
    train, dev = ([text for (text,) in bench.glue("SST-2", split)] for split in ("train", "dev"))
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01))
    probe.fit(
        bert.Embedder.load(MODERN).embed(train[:1000]), labels(bench, "SST-2", "train")[:1000]
    )
    truth = labels(bench, "SST-2", "dev")
    compare(bench, bert.Embedder, MODERN, lambda embedder: probe.score(embedder.embed(dev), truth))


def states(bench):
    lines = [first for first, _ in bench.glue("STS-B", "dev")[::15]]
    for model in BASE, "FacebookAI/roberta-base", MODERN, "albert/albert-base-v2":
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
    data, *names = sys.argv[1:]
    cases = similarity, entities, answers, roberta, modernbert, states, gradients
    with tempfile.TemporaryDirectory() as folder:
        for case in map(globals().get, names) if names else cases:
            case(Bench(Path(data), [sys.executable], None, False, Path(folder)))
