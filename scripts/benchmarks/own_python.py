"""Times this toolkit's Python interface, as a program that only imports it.

Prints [[who, rates], ...].

Usage: python own_python.py [tuned] encode MODEL PRECISION TEXT_FILE...
       python own_python.py [tuned] predict CLASS MODEL INPUTS_JSON [PRECISION]
       python own_python.py translate MODEL TEXT_FILE OUTPUT_FILE
       python own_python.py tokenize MODEL TEXT_FILE
       python own_python.py feed MODEL TEXT_FILE CACHE_FOLDER
       python own_python.py products
"""

import functools
import json
import sys
from pathlib import Path

from measuring import repeated

import bert

OURS = "bert-toolkit"


def tuned(name, *arguments):
    bert.tune_process()
    return globals()[name](*arguments)


def encode(model, precision, *files):
    embedder = bert.Embedder.load(model, precision=precision)
    texts = (Path(path).read_text().splitlines() for path in files)
    return [(OURS, repeated(functools.partial(embedder.embed, t), len(t))) for t in texts]


def predict(kind, model, path, precision="auto"):
    predictor = getattr(bert, kind).load(model, precision=precision)
    inputs = json.loads(Path(path).read_text())
    return [(OURS, repeated(lambda: predictor.predict(inputs), len(inputs)))]


def translate(model, text, output):
    translator, lines = bert.Translator.load(model), Path(text).read_text().splitlines()
    rates = repeated(lambda: translator.predict(lines), len(lines))
    Path(output).write_text("".join(f"{each.translation}\n" for each in translator.predict(lines)))
    return [(OURS, rates)]


def load_tokenizer(model):
    from bert.checkpoints.loading import open_checkpoint
    from bert.text.loading import load_tokenizer

    return load_tokenizer(open_checkpoint(model).folder)


def tokenize(model, text):
    """To ids with special tokens, cut at 128."""
    import tokenizers

    from bert.text.fitting import Texts

    ours, lines = load_tokenizer(model), Path(text).read_text().splitlines()
    theirs = tokenizers.Tokenizer.from_pretrained(model)
    theirs.enable_truncation(128)
    sides = {
        OURS: lambda: Texts.encode(ours, lines).cut(128),
        "tokenizers": lambda: [each.ids for each in theirs.encode_batch_fast(lines)],
    }
    return [(who, repeated(work, len(lines))) for who, work in sides.items()]


def feed(model, text, cache):
    """One thread makes masked batches of 256 rows of 128, laid out for a GPU."""
    from bert.batch import Shapes
    from bert.corpus.cache import open_cache
    from bert.corpus.documents import Corpus
    from bert.corpus.masking import mask_tokens
    from bert.runtime.replicas import Replicas
    from bert.tasks.masked_lm.documents import DocumentData
    from bert.training.feed import Feed

    tokenizer = load_tokenizer(model)
    mask = functools.partial(mask_tokens, tokenizer=tokenizer, probability=0.3)
    data = DocumentData(open_cache(Corpus(text), tokenizer, cache), tokenizer, 128, mask)
    feed = Feed(data, Shapes(4, 128), 0, 256, 1, Replicas())
    return [(OURS, repeated(lambda: list(map(feed.batches, range(40))), 40 * 256 * 128))]


def products():
    """GFLOP/s of large matrix products, in each precision, with and without packed weights."""
    import tensorflow as tf

    from bert.nn.kernels import onednn

    results, can_pack = {}, onednn.is_available()
    for precision in "float32", "bfloat16":
        results[precision] = []
        for rows, inner, columns in (2048, 768, 3072), (2048, 2048, 2048), (4096, 1024, 1024):
            pair = [tf.random.normal(s, dtype=precision) for s in ((rows, inner), (inner, columns))]
            packed = tf.function(lambda a, b: onednn.dense(a, b, None, "linear"), autograph=False)
            for product in [tf.matmul, packed] if can_pack else [tf.matmul]:
                work = functools.partial(product, *pair)
                results[precision] += repeated(work, 2e-9 * rows * inner * columns, 6)
    return list(results.items())


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
