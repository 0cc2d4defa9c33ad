"""Writes sentence-transformers' modules, and computes them in numpy."""

import json
import math

import numpy as np
from safetensors.numpy import save_file

ACTIVATIONS = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "SiLU": lambda x: x / (1 + np.exp(-x)),
    "ELU": lambda x: np.where(x > 0, x, np.expm1(x)),
    "LeakyReLU": lambda x: np.where(x > 0, x, x / 100),
}


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def add_modules(folder, chain, width=32):
    """Mean pooling, then each "Normalize" or (outputs, activation, bias). Gives their function."""
    random, kinds, steps = np.random.default_rng(0), {"": "Transformer"}, []
    for index, step in enumerate(["Pooling", *chain], 1):
        kind = step if isinstance(step, str) else "Dense"
        kinds[path := f"{index}_{kind}"] = kind
        (folder / path).mkdir()
        config = {"word_embedding_dimension": width} if kind == "Pooling" else {}
        if kind == "Dense":
            outputs, activation, bias = step
            function = f"torch.nn.modules.{activation}"
            config = {"in_features": width, "out_features": outputs, "bias": bias}
            config["activation_function"] = function
            w, b = (random.normal(0, 0.4, s).astype("f4") for s in [(outputs, width), outputs])
            tensors = {"linear.weight": w} | ({"linear.bias": b} if bias else {})
            save_file(tensors, folder / path / "model.safetensors")
            steps += [lambda x, w=w, b=b * bias: x @ w.T + b, ACTIVATIONS[activation]]
            width = outputs
        steps += [unit] * (kind == "Normalize")
        (folder / path / "config.json").write_text(json.dumps(config))
    modules = [
        {"name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(kinds.items())
    ]
    (folder / "modules.json").write_text(json.dumps(modules))

    def compute(vectors):
        for step in steps:
            vectors = step(vectors)
        return vectors

    return compute
