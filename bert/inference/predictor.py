"""What every predictor does: load once, check its inputs, and run them a chunk at a time.

A predictor is the task that training used, behind the same forward loop. A call changes nothing
that a result depends on, so threads can share one.
"""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np

from bert.ahead import chunked
from bert.checkpoints.head import Head
from bert.checkpoints.start import Start, find_start
from bert.errors import UserError
from bert.inference.engine import prediction_engine
from bert.inference.options import PredictorOptions
from bert.nn.block import narrow_blocks
from bert.runtime.devices import find_device
from bert.runtime.forks import check_not_forked
from bert.runtime.forward import Forward
from bert.runtime.task import SomeTask, Task, build_task
from bert.text.fitting import CutCount, Texts
from bert.text.tokenizer import warn_if_many_unknown

Input = str | tuple[str, ...]  # a text, a pair of texts, or the words of a sentence
Inputs = Iterable[str | Sequence[str]]
Result = TypeVar("Result")

CHUNK_INPUTS = 2048
_TOKENS_TO_JUDGE = 20  # among fewer, one emoji is a high share
_END: Any = object()


class Predictor(Generic[Result]):
    """A subclass calls `build` in its `__init__`, and defines `run`. A result is a dataclass."""

    network: ClassVar[type[Task]]  # the task whose head it needs
    options_class: ClassVar[type[PredictorOptions]] = PredictorOptions
    takes_pairs: bool | None = False  # None takes both texts and pairs
    takes_words = False  # an input may be a list of words
    columns: tuple[Sequence[str], Sequence[str]] = (), ()  # where a table has the two, if known
    prompt = ""  # what goes before each text
    caveat = ""  # why other programs can give other answers with this model, if they can
    chunk_characters = 1 << 18

    task: Task

    def __init__(self, start: Start, options: PredictorOptions) -> None:
        self.start, self.options, self.tokenizer = start, options, start.tokenizer

    @classmethod
    def load(cls, source: str | os.PathLike[str], **settings: Any) -> Self:
        """`source` is an `output_dir`, a model folder, a Google checkpoint or a hub id.

        `settings` are flags of `bert predict`, such as `max_seq_length` and `precision`.
        """
        check_not_forked()
        options = cls.options_class(init_checkpoint=os.fspath(source), **settings)
        predictor = cls(find_start(options), options)
        predictor.run([("[MASK]", "a") if predictor.takes_pairs else "[MASK]"])  # traces the graph
        return predictor

    @overload
    def predict(self, inputs: str, second: str | None = None) -> Result: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, inputs: Inputs, second: Iterable[str] | None = None) -> list[Result]: ...
    def predict(self, inputs: Inputs, second: Iterable[str] | None = None) -> Any:
        """A result for one string, or a list of results for an iterable, in its order.

        Pairs are items of `inputs`, or are completed by `second`. A lone string on either side goes
        with each text on the other.
        """
        results = list(self.stream(inputs, second))
        return results[0] if isinstance(inputs, str) and _is_single(second) else results

    def stream(self, inputs: Inputs, second: Iterable[str] | None = None) -> Iterator[Result]:
        """As `predict`, but it yields results as it goes, so the inputs need not fit in memory."""
        for chunk in self.chunks(inputs, second):
            yield from self.run(chunk)

    def chunks(
        self, inputs: Inputs, second: Iterable[str] | None = None, any_parts: bool = False
    ) -> Iterator[list[Input]]:
        """Checked inputs, as many at a time as `run` should get."""

        def checked(index: int, given: Any) -> Input:
            item = tuple(given) if isinstance(given, list | np.ndarray) else given
            if problem := _type_problem(item) or (not any_parts and self.problem(item)):
                raise UserError(f"The input at index {index} {problem}")
            return item

        items = map(checked, itertools.count(), _paired(inputs, second))
        return chunked(items, size_of, self.chunk_characters, CHUNK_INPUTS)

    def problem(self, item: Input) -> str | None:
        """Why the model can't take this input, as the end of a sentence about it."""
        if isinstance(item, str):
            return "is one text, but this model takes pairs of texts." if self.takes_pairs else None
        if self.takes_pairs is False:
            return f"has {len(item)} parts, but this model takes single texts."
        return None if len(item) == 2 else f"has {len(item)} parts, but a pair has two."

    def run(self, chunk: list[Input]) -> list[Result]:
        """A result for each of one or more inputs that have no `problem`."""
        raise NotImplementedError

    def trained_head(self) -> Head[Any]:
        if head := self.start.named_head(self.network.kind):
            return head.typed(self.network.settings_class)
        raise UserError(
            f"There is no trained {self.network.kind} head in {self.options.init_checkpoint}, so "
            f"the answers of a {type(self).__name__} would be random. Give a model that has one."
        )

    def build(
        self, task_class: type[SomeTask], head: Head, default_length: int | None = None
    ) -> SomeTask:
        """Sets `max_length`: as asked, else as trained, else the default or the model's limit."""
        options, config = self.options, self.start.config
        trained = head.settings.max_seq_length or default_length or config.max_length
        self.max_length = length = self.start.max_length(options.max_seq_length, trained)
        self.cuts = CutCount(length)
        device = find_device(options.precision, training=False)
        task = build_task(task_class, head.with_settings(max_seq_length=length), self.start)
        self.weight_names = list(self.kept_weights(task))
        self.engine = prediction_engine(device, options.precision, length)
        narrow_blocks(task, self.engine.precision)
        self.forward = Forward(task, self.engine, options.batch_size)
        return task

    def kept_weights(self, task: Task) -> Iterable[str]:
        """The names of those that a copy of this model holds."""
        return task.exported_weights()

    def kept_parts(self) -> tuple[Head[Any] | None, dict[str, bytes]]:
        """The head that a copy of this model declares, and its files beside the tokenizer's."""
        head = self.start.head(self.network.kind)
        assert head
        settings = head.settings | {"max_seq_length": self.max_length}
        return dataclasses.replace(head, settings=settings), {}

    def texts(self, chunk: list[Input], prefix: str = "") -> Texts:
        first = [prefix + (item if isinstance(item, str) else item[0]) for item in chunk]
        second = ["" if isinstance(item, str) else item[1] for item in chunk]
        return Texts.encode(self.tokenizer, first, second if any(second) else None)

    def warn_if_many_unknown(self, chunk: list[Input], name: str) -> None:
        texts = (item if isinstance(item, str) else " ".join(item) for item in chunk)
        if len((ids := self.tokenizer.encode(texts)).values) >= _TOKENS_TO_JUDGE:
            warn_if_many_unknown(self.tokenizer, ids, name)


def size_of(item: Input) -> int:
    return len(item) if isinstance(item, str) else sum(map(len, item))


def _is_single(texts: object) -> bool:
    return texts is None or isinstance(texts, str)


def _paired(first: Any, second: Any) -> Iterator[Any]:
    for texts in (first,) if second is None else (first, second):
        is_table = hasattr(texts, "columns")  # which would yield its columns' names
        if is_table or isinstance(texts, Mapping | bytes) or not isinstance(texts, Iterable):
            raise UserError(f"Give a string or an iterable of them, not {type(texts).__name__}.")
    if isinstance(first, str) and _is_single(second):
        yield first if second is None else (first, second)
    elif second is None:
        yield from first
    elif isinstance(first, str) or isinstance(second, str):
        sides = (itertools.repeat(s) if isinstance(s, str) else s for s in (first, second))
        yield from zip(*sides, strict=False)
    else:
        for pair in itertools.zip_longest(first, second, fillvalue=_END):
            if pair[0] is _END or pair[1] is _END:
                raise UserError("The first and the second texts differ in number.")
            yield pair


def _type_problem(item: object) -> str | None:
    for part in item if isinstance(item, tuple) else (item,):
        if not isinstance(part, str):
            return f"holds {part!r:.60}, which is not a string."
    return None
