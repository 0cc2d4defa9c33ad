"""Which texts a model trained on, as hashes, so that no evaluation counts them unawares.

They stay in the run's folder and out of `model/`, since they let anyone confirm a guess at a text.
"""

import hashlib
import posixpath
from collections.abc import Iterable

import numpy as np

from bert.checkpoints.progress import run_folder_of
from bert.files import storage
from bert.files.output_folder import OutputFolder
from bert.tables.holding_out import folded
from bert.tasks.job import Job

SEEN_FILE = "train_hashes.bin"
_HASH = np.dtype("<u8")


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    """Equal for texts that differ only in case and spacing."""
    encoded = (folded(text).encode(errors="surrogatepass") for text in texts)
    return np.frombuffer(b"".join(hashlib.sha256(own).digest()[:8] for own in encoded), _HASH)


def write_seen(run: OutputFolder, texts: Iterable[str]) -> None:
    run.write(SEEN_FILE, np.unique(text_hashes(texts)).tobytes())


def read_seen(job: Job) -> np.ndarray | None:
    """Those of the run that made the model that `job` evaluates. None if it has left its run."""
    if not (checkpoint := job.start.checkpoint):
        return None
    path = posixpath.join(run_folder_of(checkpoint.folder), SEEN_FILE)
    data = storage.read_bytes(path) if storage.exists(path) else b""
    return np.frombuffer(data, _HASH, len(data) // _HASH.itemsize) if data else None
