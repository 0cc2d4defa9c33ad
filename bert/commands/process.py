"""Settings for a process that is ours alone. Commands apply them; importing `bert` never does."""

import atexit
import contextlib
import ctypes
import gc
import importlib
import os
import pkgutil
import platform
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from bert.errors import UserError
from bert.runtime.cpu import cpu_features

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
# XLA's loops would fill half of one AVX-512 register at a time. These make it four whole ones.
_WIDE_LOOPS = (
    "--xla_cpu_prefer_vector_width=512 --xla_backend_extra_options=-force-vector-interleave=4"
)
_UNUSED_BY_KERAS = ("matplotlib", "sklearn", "scipy", "pandas", "h5py", "jax", "IPython")


def with_tensorflow(name: str) -> Callable[..., None]:
    """The function `module:function`, imported only when called, so that --help needn't wait."""

    def call(*arguments: Any) -> None:
        tf = load_tensorflow()
        try:
            pkgutil.resolve_name(name)(*arguments)
        except (tf.errors.ResourceExhaustedError, MemoryError):
            raise UserError(
                "There is too little memory. Train with a smaller --micro_batch_size, and evaluate "
                "or predict with a smaller batch size."
            ) from None

    return call


def tune_process() -> None:
    """Gives this process the settings of a command, which make training on a CPU faster.

    They are two inter-op threads that share in oneDNN's work, wider XLA loops, rarer garbage
    collection, quiet TensorFlow logs, no TF32 and, with glibc, the reuse of freed memory. Call it
    before anything imports TensorFlow.
    """
    if "tensorflow" in sys.modules:
        warnings.warn("TensorFlow is loaded already, so some settings come too late.", stacklevel=2)
    load_tensorflow()


def load_tensorflow() -> Any:
    """Imports TensorFlow quietly and quickly, and tunes the process for it."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if not os.path.exists("/dev/nvidiactl"):
        # On a CPU each operation uses all the cores, and a second fills the gaps that it leaves.
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "2")
    # The thread that starts a product takes a share of it, rather than sleeping until it is done.
    os.environ.setdefault("TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD", "1")
    if "avx512f" in cpu_features():
        os.environ.setdefault("XLA_FLAGS", _WIDE_LOOPS)
    if platform.libc_ver()[0] == "glibc":
        # Reuse freed tensors' memory. Otherwise every step maps it anew, a page fault at a time.
        mallopt = ctypes.CDLL(None).mallopt
        for setting, value in ((_TRIM_THRESHOLD, -1), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
            mallopt(setting, value)
    # Imports and traced graphs make many objects and little garbage. At exit, none needs finding.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

    # Keras imports these where they are installed, which takes longer than TensorFlow itself.
    hidden = [name for name in _UNUSED_BY_KERAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        with _silenced_stderr():  # some lines come before TensorFlow reads its log level
            tf = importlib.import_module("tensorflow")
            importlib.import_module("keras")
    finally:
        for name in hidden:
            del sys.modules[name]
    tf.get_logger().setLevel("ERROR")
    tf.config.experimental.enable_tensor_float_32_execution(False)  # float32 means float32
    return tf


@contextlib.contextmanager
def _silenced_stderr() -> Iterator[None]:
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
