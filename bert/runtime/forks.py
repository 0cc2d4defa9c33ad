"""TensorFlow's threads don't survive a fork, and a child that needs them waits for ever."""

import os
from pathlib import Path

from bert.errors import UserError
from bert.nn.kernels import has_started

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among a Linux process's flags


def check_not_forked() -> None:
    if _is_stranded:
        raise UserError(
            "This process was forked after TensorFlow had started, so no model can run in it. "
            'Use threads or multiprocessing.get_context("spawn"), or fork before any model is '
            "loaded (in gunicorn, leave out --preload)."
        )


def _has_lost_threads() -> bool:
    """Shows a fork that came before this module's import, on Linux."""
    try:
        flags = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6])
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    except OSError:
        return False
    return bool(flags & _FORKED_WITHOUT_EXEC) and not any(n.startswith("tf_") for n in names)


def _after_fork() -> None:
    global _is_stranded
    _is_stranded = has_started()


_is_stranded = has_started() and _has_lost_threads()
if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_after_fork)
