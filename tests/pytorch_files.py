"""Writes what `torch.save` writes, with the standard library's pickler and no PyTorch."""

import collections
import io
import json
import pickle
import sys
import types
import zipfile
from dataclasses import dataclass
from unittest import mock

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors.numpy import load_file

TYPES = {"float32": "Float", "float16": "Half", "bfloat16": "BFloat16", "int64": "Long"}
CLASSES = {key: type(f"{name}Storage", (), {"__module__": "torch"}) for key, name in TYPES.items()}
REBUILD = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})
MODULES = {
    "torch": types.SimpleNamespace(**{each.__name__: each for each in CLASSES.values()}),
    "torch._utils": types.SimpleNamespace(_rebuild_tensor_v2=REBUILD),
}


@dataclass
class View:
    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple

    def __reduce__(self):
        hooks = collections.OrderedDict()
        return REBUILD, (self.storage, self.offset, self.shape, self.strides, False, hooks)


def whole(array):
    return View(array.ravel(), 0, array.shape, tuple(n // array.itemsize for n in array.strides))


def saved(state, zipped=True, protocol=2):
    storages, pickled, file = {}, io.BytesIO(), io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if not isinstance(value, np.ndarray):
                return None
            key = storages.setdefault(id(value), (str(len(storages)), value))[0]
            fields = "storage", CLASSES[value.dtype.name], key, "cpu", value.size
            return fields if zipped else (*fields, None)

    with mock.patch.dict(sys.modules, MODULES):
        Pickler(pickled, protocol).dump(collections.OrderedDict(state))
    if zipped:
        members = {f"data/{key}": array.tobytes() for key, array in storages.values()}
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in {"data.pkl": pickled.getvalue(), **members}.items():
                archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)
        return file.getvalue()
    for value in 0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}:
        pickle.dump(value, file, protocol)
    file.write(pickled.getvalue())
    pickle.dump([key for key, _ in storages.values()], file, protocol)
    for _, array in storages.values():
        file.write(array.size.to_bytes(8, "little") + array.tobytes())
    return file.getvalue()


def as_pytorch(folder, shards=1, zipped=True):
    """Replaces the folder's model.safetensors."""
    state = {name: whole(a) for name, a in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    files = (
        [f"pytorch_model-{n}.bin" for n in range(shards)] if shards > 1 else ["pytorch_model.bin"]
    )
    homes = {name: files[index % shards] for index, name in enumerate(state)}
    for file in files:
        (folder / file).write_bytes(saved({n: state[n] for n in state if homes[n] == file}, zipped))
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": homes}))
