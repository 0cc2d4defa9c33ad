"""What the probe and fine-tuning answered for training rows that they were not trained on.

A run keeps these, since the model that it ends with has seen every row.
"""

import dataclasses
import posixpath
from typing import Self

import numpy as np
import safetensors.numpy

from bert.checkpoints.head import Head
from bert.checkpoints.tensors import blaming
from bert.files import storage
from bert.tables.holding_out import Split, folds, hold_out
from bert.tables.rows import Rows
from bert.tasks.classification import tuning
from bert.tasks.classification.metrics import label_array
from bert.tasks.classification.options import TRIALS_FILE
from bert.tasks.classification.tuning import Judged
from bert.tasks.own_data import HeldOut
from bert.training.run.folder import Run


def held_out_parts(rows: Rows, held_out: HeldOut) -> list[np.ndarray]:
    """For each trial, the indices of the rows that it holds out."""
    numbered = Split(rows.path, list(range(len(rows))), rows.texts, rows.labels or [])
    if held_out.trials == 1:
        return [np.array(hold_out(numbered, held_out.share, held_out.seed)[1].rows)]
    return list(map(np.array, folds(numbered, held_out.trials, held_out.seed)))


@dataclasses.dataclass(frozen=True)
class Trials:
    """Each field has an entry for each row that was held out."""

    rows: np.ndarray  # its index among the training rows
    trial: np.ndarray
    is_new: np.ndarray  # the starting model has not trained on it either
    tuned: np.ndarray  # logits
    probe: np.ndarray  # logits; without a probe, the same

    @classmethod
    def read(cls, folder: str, key: str | None = None) -> Self | None:
        """With a `key`, only those that were written with it."""
        if not storage.exists(path := posixpath.join(folder, TRIALS_FILE)):
            return None
        with blaming(path):
            arrays = safetensors.numpy.load(storage.read_bytes(path))
            stored_key = arrays.pop("key").tobytes().decode()
            return cls(**arrays) if key in (stored_key, None) else None

    def write(self, run: Run, key: str) -> None:
        arrays = vars(self) | {"key": np.frombuffer(key.encode(), np.uint8)}
        run.write(TRIALS_FILE, safetensors.numpy.save(arrays))

    def verdict(self, head: Head, rows: Rows) -> tuple[bool, Judged]:
        """Whether the probe is the better, and the better one's logits. `rows` are all of them."""
        new = np.flatnonzero(self.is_new)
        some = new[tuning.enough_rows(len(new), len(head.labels))]
        truth = label_array(head, rows.take(self.rows[some].tolist()).labels, len(some))[:]
        is_probe = tuning.probe_is_better(head, self.probe[some], self.tuned[some], truth)
        return is_probe, Judged((self.probe if is_probe else self.tuned)[some], truth)

    def __add__(self, other: Self) -> Self:
        """In the order of the rows."""
        order = np.argsort(np.r_[self.rows, other.rows])
        fields = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(np.concatenate(pair)[order] for pair in fields))
