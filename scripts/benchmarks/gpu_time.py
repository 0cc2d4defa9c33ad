"""Times the steps from `gpu_export.py` under JAX's XLA, beside transformers. Needs no TensorFlow.

Usage: python scripts/benchmarks/gpu_time.py FOLDER [ours] [eager] [compiled]

Both sides use bfloat16, dropout, clipping and AdamW, on random weights, and neither reads data.
transformers gets its best case: the same tokens in rows of equal length, so that it needs no mask.
"""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # torch needs the same memory afterwards

import jax
import jax.extend
import numpy as np

ROUNDS, STEPS = 5, 10
TYPES = {"f32": "float32", "i32": "int32", "i64": "int64", "ui32": "uint32"}


def milliseconds(step: Callable[[], Any], wait: Callable[[Any], Any]) -> str:
    """The median and range of a step's time, after a round to warm up."""
    rounds = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        for _ in range(STEPS):
            result = step()
        wait(result)
        rounds.append((time.perf_counter() - start) / STEPS * 1e3)
    return (
        f"{statistics.median(rounds[1:]):.2f} ms ({min(rounds[1:]):.2f} to {max(rounds[1:]):.2f})"
    )


def load(path: Path) -> Any:
    return jax.extend.backend.get_backend().compile_and_load(path.read_text(), jax.devices()[:1])


def our_step(path: Path, program: Any) -> Callable[[], Any]:
    """The program's arguments are the batch, then the variables, which it returns updated."""
    text, batch = path.read_text(), np.load(path.with_suffix(".npz"))
    header = next(line for line in text.splitlines() if "func.func @main" in line)
    kinds = [kind.split("x") for kind in re.findall(r"%arg\d+: tensor<(\w+)>", header)]
    values = [batch[name] for name in batch if name != "lengths"]
    random = np.random.default_rng(0)
    for *shape, kind in kinds[len(values) :]:
        drawn = random.random([int(size) for size in shape], np.float32) * 0.02
        values.append(np.asarray(drawn if shape else 1, TYPES[kind]))
    arguments = list(map(jax.device_put, values))
    aliases = re.findall(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>", text)
    updated = [(int(argument), int(output)) for argument, output in aliases]

    def step() -> Any:
        outputs = program.execute(arguments)
        for argument, output in updated:
            arguments[argument] = outputs[output]
        return outputs[0]

    return step


def their_step(path: Path, compile: bool) -> Callable[[], Any]:
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = transformers.BertConfig(**json.loads(path.with_name("config.json").read_text()))
    lengths = np.load(path.with_suffix(".npz"))["lengths"]
    ids = torch.randint(config.vocab_size, (len(lengths), round(lengths.mean())), device=device)
    if path.stem.startswith("pretrain"):
        model = transformers.BertForMaskedLM(config)
        labels = torch.where(torch.rand(ids.shape, device=device) < 0.15, ids, -100)
    else:
        model, labels = transformers.BertForSequenceClassification(config), ids[:, 0] % 2
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    torch.compiler.reset()
    forward = torch.compile(model, mode="reduce-overhead") if compile else model

    def step() -> Any:
        with torch.autocast(device, torch.bfloat16):
            loss = forward(input_ids=ids, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def main(folder: str, *sides: str) -> None:
    jax.config.update("jax_enable_x64", True)
    paths = sorted(Path(folder).glob("*.mlir"))
    print(jax.devices()[0].device_kind, flush=True)
    for side in sides or ("ours", "eager", "compiled"):
        programs = list(ThreadPoolExecutor().map(load, paths)) if side == "ours" else paths
        for path, program in zip(paths, programs, strict=True):
            step = our_step(path, program) if side == "ours" else their_step(path, side != "eager")
            print(path.stem, side, milliseconds(step, lambda loss: loss.item()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
