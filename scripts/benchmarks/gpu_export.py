"""Lowers BERT-Base's training step, as built for a GPU, for `gpu_time.py`. Needs no GPU.

Usage: python scripts/benchmarks/gpu_export.py FOLDER [SIZE]
"""

import re
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from bert.batch import Examples, Labels, make_batch
from bert.checkpoints.configs import load_config
from bert.checkpoints.head import Head
from bert.modeling import BertModel
from bert.nn.fusion import compiled
from bert.optimization import create_optimizer
from bert.ragged import Ragged
from bert.runtime.engine import choose_engine
from bert.runtime.replicas import Replicas
from bert.tasks.classification.network import ClassifierNetwork
from bert.tasks.masked_lm.network import MaskedLM
from bert.training.step import Step

# Examples in a batch, --max_seq_length, and the mean length. Fine-tuning's lengths vary.
WORKLOADS = {
    "finetune_128": (32, 128, 53),
    "finetune_384": (32, 384, 172),
    "pretrain_128": (256, 128, 128),
    "pretrain_512": (64, 512, 512),
}


def export(folder: Path, size: str, name: str) -> None:
    count, limit, mean = WORKLOADS[name]
    random = np.random.default_rng(0)
    encoder = BertModel(load_config(size), blank=True)
    if name.startswith("pretrain"):
        task, target, lengths = (
            MaskedLM(encoder, Head("pretraining"), None),
            "masked_lm",
            [limit] * count,
        )
        places = [np.sort(random.permutation(limit)[: round(0.15 * limit)]) for _ in lengths]
    else:
        task = ClassifierNetwork(encoder, Head("classifier", ("0", "1"), "single_label"), None)
        lengths = random.normal(mean, mean / 4, count).clip(8, limit).astype(int)
        target, places = "label", [[0]] * count
    ids = Ragged.from_rows([random.integers(encoder.config.vocab_size, size=n) for n in lengths])
    labels = Labels.at(Ragged.from_rows(places))
    examples = Examples(ids, ids.with_values(0 * ids.values), {target: labels})

    engine = choose_engine("GPU", "bfloat16", limit, training=True)
    batch = make_batch(examples, engine.shapes, random.integers(2**32, size=count, dtype=np.uint32))
    step = Step(task, create_optimizer(1e-5, 1000, 0), engine, Replicas(), False)
    inputs = batch, step.total_weights([batch])
    arrays = [array for array in tf.nest.flatten(inputs) if array is not None]
    program = compiled(step.learn).experimental_get_compiler_ir(*inputs)(stage="stablehlo")
    # TensorFlow leaves an identity that is not StableHLO on each result, and JAX refuses it.
    program = re.sub(r"mhlo\.copy (\S+) : (\S+)", r"stablehlo.reshape \1 : (\2) -> \2", program)
    (folder / f"{name}.mlir").write_text(program)
    (folder / "config.json").write_text(encoder.config.to_json_string())
    np.savez(folder / f"{name}.npz", *arrays, lengths=lengths)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for workload in WORKLOADS:
        export(Path(sys.argv[1]), (sys.argv[2:] or ["base"])[0], workload)
