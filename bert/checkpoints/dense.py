"""sentence-transformers' Dense module: a linear layer and an activation, in a folder of its own."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import orjson

from bert.checkpoints.names import NameMap
from bert.checkpoints.safetensors_file import serialized
from bert.checkpoints.tensors import Shape, Stored, as_theirs, read_ours
from bert.checkpoints.weights import WEIGHTS, open_weights
from bert.errors import UserError

ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU", "ELU", "LeakyReLU")


@dataclass(frozen=True)
class DenseModule:
    name: str  # what its weights' names start with here
    inputs: int
    outputs: int
    bias: bool = True
    activation: str = "Identity"  # the class in torch.nn
    normalizes_input: bool = False  # a Normalize module comes just before it
    folder: str = ""  # within the model's, if it was read from one

    @property
    def shapes(self) -> dict[str, Shape]:
        bias = {f"{self.name}/bias": (self.outputs,)} if self.bias else {}
        return {f"{self.name}/kernel": (self.inputs, self.outputs), **bias}

    @property
    def table(self) -> NameMap:
        return dict(zip(self.shapes, [("linear.weight",), ("linear.bias",)], strict=False))

    def open(self, model_folder: str) -> Stored:
        """Its weights, under our names."""
        stored = open_weights(folder := posixpath.join(model_folder, self.folder))
        expected = {self.table[name][0]: shape[::-1] for name, shape in self.shapes.items()}
        if stored.shapes != expected:
            raise UserError(
                f"{folder}: config.json calls for {expected}, but the weights are "
                f"{stored.shapes!s:.200}. Save the model again."
            )
        return Stored(self.shapes, lambda name: read_ours(name, self.table[name], stored))

    def files(self, folder: str, read: Callable[[str], np.ndarray]) -> dict[str, bytes]:
        config = {
            "in_features": self.inputs,
            "out_features": self.outputs,
            "bias": self.bias,
            "activation_function": f"torch.nn.{self.activation}",
        }
        weights = as_theirs(self.table, {name: read(name) for name in self.shapes})
        return {
            f"{folder}/{WEIGHTS}": serialized(weights),
            f"{folder}/config.json": orjson.dumps(config, option=orjson.OPT_INDENT_2),
        }
