"""Times the steps from `gpu_export.py` under JAX's XLA, beside transformers. Needs no TensorFlow.

Usage: python scripts/benchmarks/gpu_time.py FOLDER [ours] [eager] [default] [reduce-overhead]

The last two are modes of `torch.compile`. Both sides use bfloat16, dropout, clipping and AdamW, on
random weights, and neither reads data. transformers gets its best case: the same tokens in rows of
equal length, so that it needs no mask. Workloads compile side by side and are timed one at a time.
"""

import json
import math
import multiprocessing
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workloads share the GPU's memory

ROUNDS, STEPS = 5, 20
SIDES = ("ours", "eager", "default", "reduce-overhead")
TYPES = {"f32": "float32", "i32": "int32", "i64": "int64", "ui32": "uint32"}


def milliseconds(step: Callable[[], Any]) -> str:
    """The median and range of a step's time, after a round to warm up."""
    rounds = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        for _ in range(STEPS):
            loss = step()
        assert math.isfinite(loss.item())  # which waits for the device
        rounds.append((time.perf_counter() - start) / STEPS * 1e3)
    return (
        f"{statistics.median(rounds[1:]):.2f} ms ({min(rounds[1:]):.2f} to {max(rounds[1:]):.2f})"
    )


def load(path: Path) -> Any:
    import jax.extend

    jax.config.update("jax_enable_x64", True)
    return jax.extend.backend.get_backend().compile_and_load(path.read_text(), jax.devices()[:1])


def our_step(path: Path, program: Any) -> Callable[[], Any]:
    """The program's arguments are the batch, then the variables, which it returns updated."""
    import jax

    text, batch = path.read_text(), np.load(path.with_suffix(".npz"))
    header = next(line for line in text.splitlines() if "func.func @main" in line)
    kinds = [kind.split("x") for kind in re.findall(r"%arg\d+: tensor<(\w+)>", header)]
    values = [batch[name] for name in batch if name != "lengths"]
    random, spread = np.random.default_rng(0), 0.02
    for *shape, kind in kinds[len(values) :]:
        spread *= bool(shape)  # the weights end at the first scalar, and Adam's moments start at 0
        drawn = random.standard_normal([int(size) for size in shape], np.float32) * spread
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


def their_step(path: Path, mode: str) -> Callable[[], Any]:
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    # Under its own name, SDPA gets a mask when it is compiled, which rules out the fastest kernels.
    transformers.AttentionInterface.register("unmasked", transformers.AttentionInterface()["sdpa"])
    settings = json.loads(path.with_name("config.json").read_text())
    config = transformers.BertConfig(**settings, attn_implementation="unmasked")
    lengths = np.load(path.with_suffix(".npz"))["lengths"]
    ids = torch.randint(config.vocab_size, (len(lengths), round(lengths.mean())), device=device)
    if path.stem.startswith("pretrain"):
        model = transformers.BertForMaskedLM(config)
        labels = torch.where(torch.rand(ids.shape, device=device) < 0.15, ids, -100)
    else:
        model, labels = transformers.BertForSequenceClassification(config), ids[:, 0] % 2
    model.to(device).train()
    weights = list(model.parameters())
    optimizer = torch.optim.AdamW(weights, 1e-5, fused=True)
    forward = model if mode == "eager" else torch.compile(model, mode=mode)

    def step() -> Any:
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(device, torch.bfloat16):
            loss = forward(input_ids=ids, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def measure(path: Path, side: str, everyone: Any, turn: Any) -> None:
    try:
        step = our_step(path, load(path)) if side == "ours" else their_step(path, side)
        step().item()
        everyone.wait()
        with turn:
            print(path.stem, side, milliseconds(step), flush=True)
        everyone.wait()  # leaving would disturb the next one's timing
    except Exception:
        everyone.abort()  # or the others would wait for ever
        raise


def main(folder: str, *sides: str) -> None:
    paths = sorted(Path(folder).glob("*.mlir"))
    for side in sides or SIDES:
        shared = side, multiprocessing.Barrier(len(paths)), multiprocessing.Lock()
        workers = [multiprocessing.Process(target=measure, args=(path, *shared)) for path in paths]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
