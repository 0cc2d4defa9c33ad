"""Checkpoints in Google's layout: `model.ckpt-<step>` files, and the `checkpoint` state file."""

import itertools
import posixpath
import re
from collections.abc import Mapping, Sequence

import numpy as np

from bert.checkpoints.bundle import write_bundle
from bert.checkpoints.names import google_table
from bert.checkpoints.tensors import as_theirs
from bert.config import BertConfig
from bert.errors import UserError
from bert.files import storage

CONFIG = "bert_config.json"
STATE = "checkpoint"
_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


def write_checkpoint(
    prefix: str, config: BertConfig, tensors: Mapping[str, np.ndarray], step: int
) -> None:
    """Durable, and whole or absent. It asks `tensors` for one array at a time, once each."""
    stored = as_theirs(google_table(config), tensors)
    write_bundle(prefix, itertools.chain(stored, [("global_step", np.array(step, np.int64))]))


def checkpoint_state(prefixes: Sequence[str]) -> bytes:
    """`prefixes` go from oldest to newest. Their names are relative, so the folder can move."""
    names = [posixpath.basename(prefix) for prefix in prefixes]
    lines = [f'model_checkpoint_path: "{name}"\n' for name in names[-1:]]
    lines += [f'all_model_checkpoint_paths: "{name}"\n' for name in names]
    return "".join(lines).encode()


def list_checkpoints(folder: str, stem: str = "model") -> dict[int, str]:
    """Step -> prefix of each `<stem>.ckpt-<step>`, oldest first, even if only a part is left."""
    matches = (re.fullmatch(rf"{stem}\.ckpt-(\d+)", name) for name in _prefixes(folder))
    return dict(sorted((int(m[1]), posixpath.join(folder, m[0])) for m in matches if m))


def prefix_of(path: str) -> str | None:
    """The checkpoint that `path` is the prefix of, or a file of."""
    folder, name = posixpath.split(_SUFFIX.sub("", path))
    return posixpath.join(folder, name) if name in _prefixes(folder) else None


def prefix_in_state(folder: str) -> str | None:
    """The checkpoint that the state file names, if it is there."""
    state = posixpath.join(folder, STATE)
    if not storage.exists(state) or storage.is_dir(state):
        return None
    with storage.open_binary(state) as file:
        text = file.read(8192).decode(errors="replace")  # the name comes first
    # Only the last part counts: TensorFlow stores absolute paths, which go stale.
    named = re.search(r'^model_checkpoint_path: *"(?:.*[/\\])?(.*)"', text, re.MULTILINE)
    return posixpath.join(folder, named[1]) if named and named[1] in _prefixes(folder) else None


def prefix_in(folder: str) -> str | None:
    """The checkpoint that the state file names, else the newest whole one, else the only one."""
    if named := prefix_in_state(folder):
        return named
    prefixes = _prefixes(folder)
    for prefix in reversed(list_checkpoints(folder).values()):
        if storage.exists(f"{prefix}.index"):
            return prefix
    if len(prefixes) > 1:
        raise UserError(f"{folder} holds several checkpoints ({', '.join(prefixes)}). Name one.")
    return posixpath.join(folder, *prefixes) if prefixes else None


def _prefixes(folder: str) -> list[str]:
    names = storage.list_dir(folder or ".") if storage.is_dir(folder or ".") else []
    return sorted({_SUFFIX.sub("", n) for n in names if _SUFFIX.search(n) and n[0] != "."})
