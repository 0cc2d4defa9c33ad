"""A classifier's scores outside memory: 200,000 rows of 5,000 labels take 4 GB."""

import tempfile
import weakref

import numpy as np

_BYTES_IN_MEMORY = 1 << 26


class ScoreFile:
    """Float32 [rows, width], in a temporary file once it is large. Slices read as an array's do."""

    def __init__(self, width: int) -> None:
        self.shape = 0, width
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, scores: np.ndarray) -> None:
        """All rows are appended before any is read."""
        self._file.write(scores.tobytes())
        self.shape = self.shape[0] + len(scores), self.shape[1]

    def __getitem__(self, rows: slice) -> np.ndarray:
        (start, stop, _), width = rows.indices(self.shape[0]), self.shape[1]
        self._file.seek(4 * width * start)
        data = self._file.read(4 * width * (stop - start))
        return np.frombuffer(data, np.float32).reshape(-1, width)


ScoreTable = np.ndarray | ScoreFile
