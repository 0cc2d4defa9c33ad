"""Turns a file's tensors into ours and back, by a table from `names`, one tensor at a time."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from bert.checkpoints.names import BODY, HEADS, NameMap
from bert.errors import UserError

Shape = tuple[int, ...]


class DamagedCheckpointError(UserError):
    """A checkpoint's file is truncated, altered or missing."""


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    """Around the reading of a file, whose damage then gives a `DamagedCheckpointError`."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # TensorFlow, protobuf and safetensors raise many kinds
        raise DamagedCheckpointError(
            f"{path} is damaged or missing ({str(error).rstrip('.')}). "
            "Copy or download it again, or use another checkpoint."
        ) from error


@dataclasses.dataclass(frozen=True)
class Stored:
    """Tensors under the names that their files give them."""

    shapes: dict[str, Shape]
    read: Callable[[str], np.ndarray]


def find(table: NameMap, stored: Stored, standard: Callable[[str], str]) -> NameMap:
    """The rows that the files hold. `standard` turns a name's variants into the table's form."""
    # The later of two variants counts: a masked-LM head's decoder.bias, as in transformers.
    actual = {standard(name): name for name in sorted(stored.shapes)}
    found: NameMap = {name: (name,) for name in stored.shapes if name.startswith(BODY + HEADS)}
    for ours, theirs in table.items():
        if all(name in actual for name in theirs):
            parts = tuple(actual[name] for name in theirs)
            if len({stored.shapes[part] for part in parts}) == 1 and stored.shapes[parts[0]]:
                found[ours] = parts
    return found


def our_shape(ours: str, theirs: tuple[str, ...], stored: Stored) -> Shape:
    shape = stored.shapes[theirs[0]]
    shape = shape[::-1] if _is_transposed(ours, theirs[0]) else shape
    return shape if len(theirs) == 1 else (*shape[:-1], shape[-1] * len(theirs))


def read_ours(ours: str, theirs: tuple[str, ...], stored: Stored) -> np.ndarray:
    parts = [_converted(stored.read(name), ours, name) for name in theirs]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def as_theirs(
    table: NameMap, tensors: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    for ours in sorted(tensors):
        if not ours.startswith(BODY + HEADS):
            raise ValueError(f"{ours} is not the name of a weight, so it would not load again.")
        theirs = table.get(ours, (ours,))
        parts = np.split(np.asarray(tensors[ours]), len(theirs), axis=-1)
        for name, part in zip(theirs, parts, strict=True):
            yield name, _converted(part, ours, name)


def _is_transposed(ours: str, theirs: str) -> bool:
    return "kernel" in ours and "kernel" not in theirs


def _converted(array: np.ndarray, ours: str, theirs: str) -> np.ndarray:
    """A contiguous float32 array in the other side's orientation."""
    if not _is_transposed(ours, theirs):
        return np.ascontiguousarray(array, np.float32)
    result = np.empty(array.shape[::-1], np.float32)
    for start in range(0, len(array), 16):  # strips stay in the cache: 4 times as fast as one copy
        result[..., start : start + 16] = array[start : start + 16].T
    return result
