"""Which texts a model trained on, as hashes, so that no evaluation counts them unawares.

They stay in the run's folder and out of `model/`, since they let anyone confirm a guess at a text.
"""

import hashlib
import posixpath
from collections.abc import Iterable

import numpy as np

from bert.checkpoints.head import Head
from bert.checkpoints.loading import Checkpoint
from bert.checkpoints.progress import run_folder_of
from bert.files import storage
from bert.tables.holding_out import folded
from bert.tasks.job import Job
from bert.tasks.options import SEEN_FILE

_HASH = np.dtype("<u8")


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    """Equal for texts that differ only in case and spacing."""
    encoded = (folded(text).encode(errors="surrogatepass") for text in texts)
    return np.frombuffer(b"".join(hashlib.sha256(own).digest()[:8] for own in encoded), _HASH)


def seen_before(job: Job, head: Head | None) -> np.ndarray:
    """Those that the starting model trained on, unless `job` trains a new `head` on it.

    A student has also seen those of its teacher, through its outputs or its layers.
    """
    parts = None if head and job.has_new(head) else read_seen(job), job.seen_by_teacher
    return np.concatenate([text_hashes([]), *(own for own in parts if own is not None)])


def write_seen(job: Job, head: Head | None, texts: Iterable[str]) -> None:
    job.run.write(SEEN_FILE, np.union1d(seen_before(job, head), text_hashes(texts)).tobytes())


def read_seen(job: Job) -> np.ndarray | None:
    """Those of the model that `job` evaluates."""
    return seen_by(job.start.checkpoint) if job.start.checkpoint else None


def seen_by(checkpoint: Checkpoint) -> np.ndarray | None:
    """Those of the run that made the model. None if it has left its run."""
    path = posixpath.join(run_folder_of(checkpoint.folder), SEEN_FILE)
    data = storage.read_bytes(path) if storage.exists(path) else b""
    return np.frombuffer(data, _HASH, len(data) // _HASH.itemsize) if data else None
