"""The weights files of a Hugging Face folder: safetensors or PyTorch's own, whole or in shards."""

import posixpath
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable

from bert.checkpoints.pytorch_file import open_pytorch
from bert.checkpoints.safetensors_file import open_safetensors
from bert.checkpoints.tensors import DamagedCheckpointError, Stored, blaming
from bert.errors import UserError
from bert.files import storage
from bert.files.json_files import read_settings

WEIGHTS = "model.safetensors"
_INDEX = ".index.json"
SAFETENSORS = (WEIGHTS, WEIGHTS + _INDEX)
PYTORCH = ("pytorch_model.bin", "pytorch_model.bin" + _INDEX)
ENTRIES = (*SAFETENSORS, *PYTORCH)  # the first one counts
INDEXES = tuple(name for name in ENTRIES if name.endswith(_INDEX))


def entries_in(folder: str, among: Iterable[str] = ENTRIES) -> list[str]:
    return [name for name in among if storage.exists(posixpath.join(folder, name))]


def weight_files(folder: str, entries: Collection[str] = ()) -> list[str]:
    """The names of the files that should hold the weights. The hub may know of more `entries`."""
    entry = min(entries or entries_in(folder), key=ENTRIES.index, default=WEIGHTS)
    if entry not in INDEXES:
        return [entry]
    index = read_settings(path := posixpath.join(folder, entry))
    if not isinstance(index.get("weight_map"), dict):
        raise DamagedCheckpointError(f'{path} is damaged: it has no "weight_map".')
    names, kind = sorted(set(map(str, index["weight_map"].values()))), entry.split(".")[1]
    for name in names:
        if not re.fullmatch(rf"[\w.-]+\.{kind}", name):
            raise UserError(f"{path}: the shard {name!r} is not a {kind} file in its folder.")
    return names


def open_weights(folder: str) -> Stored:
    return joined(_open(posixpath.join(folder, name)) for name in weight_files(folder))


def joined(parts: Iterable[Stored]) -> Stored:
    homes = {name: part for part in parts for name in part.shapes}
    shapes = {name: part.shapes[name] for name, part in homes.items()}
    return Stored(shapes, lambda name: homes[name].read(name))


def _open(path: str) -> Stored:
    """Both readers keep their file open, so it may be deleted afterwards."""
    open_file = open_pytorch if path.endswith(".bin") else open_safetensors
    if not storage.is_remote(path):
        return open_file(path, path)
    with tempfile.NamedTemporaryFile() as copy:
        with blaming(path), storage.open_binary(path) as file:
            shutil.copyfileobj(file, copy, 1 << 24)
            copy.flush()
        return open_file(path, copy.name)
