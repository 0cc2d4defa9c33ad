"""What the processes of one run tell each other, beside gradients.

Every worker runs the whole command, and makes the same calls here in the same order. All rests on
TensorFlow's all-reduce between the hosts. A process that works alone never reaches it.
"""

import contextlib
import hashlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import orjson
import tensorflow as tf

from bert.errors import Stopped, UserError

_WATCH_KEY, _MAIN_KEY = 2**30, 2**30 + 1  # clear of a strategy's keys, which count up from 1
_RUNNING, _DONE, _FAILED = range(3)
_SECONDS_BETWEEN_ROLL_CALLS, _SECONDS_TO_FAIL_ALIKE = 1, 3
_RESTART = "Start all workers again to resume."


class Workers:
    def __init__(self, index: int = 0, count: int = 1) -> None:
        self.index, self.count, self.is_chief = index, count, index == 0
        self.between_batches: Callable[[], object] = lambda: None  # a chance to stop evaluating
        self._calls = itertools.count(_MAIN_KEY)
        self._state, self._ended = _RUNNING, threading.Event()

    def sum(self, array: np.ndarray) -> np.ndarray:
        return self._all_reduce(array, _MAIN_KEY, next(self._calls))

    def merge(self, array: np.ndarray) -> np.ndarray:
        """Exact, for any type: each element is zero in every worker's array but one."""
        if self.count == 1 or not array.size:
            return array
        words = np.zeros(-(-array.nbytes // 4), np.int32)
        words.view(np.uint8)[: array.nbytes] = array.ravel().view(np.uint8)
        return self.sum(words).view(np.uint8)[: array.nbytes].view(array.dtype).reshape(array.shape)

    def chiefs_array(self, array: np.ndarray) -> np.ndarray:
        return self.merge(array if self.is_chief else np.zeros_like(array))

    def chiefs_json(self, value: Any) -> Any:
        text = np.frombuffer(orjson.dumps(value), np.uint8)
        (size,) = self.chiefs_array(np.array([len(text)]))
        return orjson.loads(self.chiefs_array(np.resize(text, size)).tobytes())

    def meet(self) -> None:
        self.sum(np.zeros(1, np.int32))

    def follow(self) -> None:
        """The others wait here until the chief is `prepared`, and so find what it has cached."""
        if not self.is_chief:
            self.meet()

    def prepared(self) -> None:
        if self.is_chief:
            self.meet()

    def check_same(self, values: dict[str, Any]) -> None:
        def digest(value: Any) -> str:
            return hashlib.sha256(orjson.dumps(value)).hexdigest()

        chiefs = self.chiefs_json({name: digest(value) for name, value in values.items()})
        differs = [digest(values.get(name)) != chiefs[name] for name in chiefs]
        if names := list(itertools.compress(chiefs, self.sum(np.array(differs, np.int32)))):
            raise UserError(
                f"The workers differ in: {', '.join(names)}. Each needs the same command, files "
                "and kind of devices."
            )

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Ends this process soon after another fails or dies, whatever this one is busy with."""
        watch = threading.Thread(target=self._watch, daemon=True)
        watch.start()
        state = _FAILED
        try:
            yield
            state = _DONE
        except Stopped:  # a stop that all agreed on, for which the chief may still be saving
            state = _DONE
            raise
        except (
            tf.errors.UnavailableError,
            tf.errors.DeadlineExceededError,
            tf.errors.AbortedError,
        ):
            raise UserError(f"Another worker has died or can't be reached. {_RESTART}") from None
        finally:
            self._state = state
            self._ended.set()
            watch.join()

    def _watch(self) -> None:
        """A roll call fails once TensorFlow has missed a worker's heartbeat for ten seconds."""
        try:
            while _FAILED not in (states := self._roll_call()):
                if _RUNNING not in states:
                    # Nobody leaves before all have heard that. This call may be cut short.
                    with contextlib.suppress(tf.errors.OpError):
                        self._roll_call()
                    return
                self._ended.wait(_SECONDS_BETWEEN_ROLL_CALLS)
            cause = f"Worker {states.index(_FAILED)} has failed, and its log says why."
        except tf.errors.OpError:
            cause = "Another worker has died or can't be reached."
        self._ended.wait(_SECONDS_TO_FAIL_ALIKE)  # the same fault here would make a better message
        if self._state != _FAILED:
            print(f"error: {cause} {_RESTART}", file=sys.stderr, flush=True)
            os._exit(1)  # as safe as a kill, and the main thread may be waiting for that worker

    def _roll_call(self) -> list[int]:
        own = np.where(np.arange(self.count) == self.index, self._state, 0).astype(np.int32)
        return self._all_reduce(own, _WATCH_KEY, _WATCH_KEY).tolist()

    def _all_reduce(self, array: np.ndarray, group: int, instance: int) -> np.ndarray:
        if self.count == 1:
            return array
        with tf.device(f"/job:worker/task:{self.index}/device:CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=array,
                group_size=self.count,
                group_key=group,
                instance_key=instance,
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            ).numpy()
