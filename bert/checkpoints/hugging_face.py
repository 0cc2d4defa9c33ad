"""Model folders in Hugging Face's layout. Weights are safetensors only, so none can run code."""

import json
import posixpath
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, cast

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
import orjson
import safetensors

from bert.checkpoints.declarations import prompt_files
from bert.checkpoints.head import Head
from bert.checkpoints.hugging_face_config import config_json
from bert.checkpoints.names import hugging_face_table
from bert.checkpoints.tensors import DamagedCheckpointError, Stored, as_theirs, blaming
from bert.config import BertConfig
from bert.errors import UserError
from bert.files import storage, writing
from bert.files.json_files import read_settings
from bert.text.settings import for_model

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
PICKLE_REMEDY = (
    "A pytorch_model.bin can run code, so it is never opened. Many hub models have safetensors "
    "in a pull request, which ID@refs/pr/NUMBER reaches. Or, if you trust the model, load it in "
    "transformers and call save_pretrained()."
)
# Kept in the weights' own header: another program that saves the model again drops them.
_CHECKSUMS = "bert_toolkit_crc32"


def write_model(
    folder: str,
    config: BertConfig,
    tensors: Mapping[str, np.ndarray],
    head: Head | None,
    tokenizer_files: Mapping[str, bytes],
) -> None:
    writing.write_folder(folder, model_files(config, tensors, head, tokenizer_files))


def model_files(
    config: BertConfig,
    tensors: Mapping[str, np.ndarray],
    head: Head | None,
    tokenizer_files: Mapping[str, bytes],
) -> dict[str, bytes]:
    """By name. The config comes last, since readers refuse a folder without it."""
    kind = head.kind if head else None
    outputs = tensors[f"{kind}/bias"].shape[0] if kind in ("classifier", "tagger") else 0
    settings = head.settings if head else {}
    # A tagger reads every word, in windows. Other programs cut, so they get the model's limit.
    length = config.max_length if kind == "tagger" else settings.get("max_seq_length")
    return {
        **for_model(tokenizer_files, config, length),
        **prompt_files(settings.get("prompt")),
        WEIGHTS: _serialized(as_theirs(hugging_face_table(config, kind), tensors)),
        CONFIG: config_json(config, head, outputs, "next_sentence/bias" in tensors),
    }


def _serialized(arrays: Iterable[tuple[str, np.ndarray]]) -> bytes:
    """A safetensors file: the header's length, a JSON header, and the raw tensors.

    The library's writer needs every array at once besides its output, and orders the metadata at
    random, so that equal models would give different files.
    """
    data, checksums = bytearray(), {}
    header: dict[str, Any] = {}
    for name, array in arrays:
        offsets = len(data), len(data) + array.nbytes
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        checksums[name] = zlib.crc32(array.data)
        data += array.data
    header["__metadata__"] = {"format": "pt", _CHECKSUMS: json.dumps(checksums)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    data[:0] = len(text).to_bytes(8, "little") + text
    return cast(bytes, data)


def has_weights(folder: str) -> bool:
    return any(storage.exists(posixpath.join(folder, name)) for name in (WEIGHTS, SHARD_INDEX))


def weight_files(folder: str) -> list[str]:
    """The names of the files that should hold the weights."""
    path = posixpath.join(folder, SHARD_INDEX)
    if storage.exists(posixpath.join(folder, WEIGHTS)) or not storage.exists(path):
        return [WEIGHTS]
    index = read_settings(path)
    if not isinstance(index.get("weight_map"), dict):
        raise DamagedCheckpointError(f'{path} is damaged: it has no "weight_map".')
    names = sorted(set(map(str, index["weight_map"].values())))
    for name in names:
        if not re.fullmatch(r"[\w.-]+\.safetensors", name):
            raise UserError(f"{path}: the shard {name!r} is not a safetensors file in its folder.")
    return names


def open_weights(folder: str) -> Stored:
    shapes, homes = {}, {}
    for path in (posixpath.join(folder, name) for name in weight_files(folder)):
        with blaming(path):
            file = _open(path)
            checksums = orjson.loads((file.metadata() or {}).get(_CHECKSUMS, "null"))
            for name in file.keys():  # noqa: SIM118  (not a dict)
                shapes[name] = tuple(file.get_slice(name).get_shape())
                homes[name] = path, file, checksums and checksums[name]

    def read(name: str) -> np.ndarray:
        path, file, checksum = homes[name]
        if (dtype := file.get_slice(name).get_dtype()) not in ("F64", "F32", "F16", "BF16"):
            raise UserError(f"{path}: {name} has type {dtype}. Use a model that isn't quantized.")
        with blaming(path):
            array = file.get_tensor(name)
            if checksum is not None and zlib.crc32(array.data) != checksum:
                raise ValueError(f"{name} does not match its checksum")
        return array

    return Stored(shapes, read)


def _open(path: str) -> Any:
    """With `pread`: a memory map would keep the whole file in the process's resident memory."""
    if not storage.is_remote(path):
        return safetensors.safe_open(path, "numpy", backend="pread")
    with tempfile.NamedTemporaryFile() as copy, storage.open_binary(path) as file:
        shutil.copyfileobj(file, copy, 1 << 24)
        copy.flush()
        return _open(copy.name)
