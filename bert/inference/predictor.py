"""What every predictor does: load once, check its inputs, and run them a chunk at a time.

A predictor is the task that training used, behind the same forward loop. A call changes nothing
that a result depends on, so threads can share one.
"""

import dataclasses
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np

from bert.ahead import chunked
from bert.checkpoints.head import Head, Settings
from bert.checkpoints.hugging_face import model_files
from bert.checkpoints.layout import save_model
from bert.checkpoints.start import Start, find_start
from bert.errors import UserError, quoted
from bert.files import writing
from bert.inference.engine import prediction_engine
from bert.inference.inputs import (
    Input,
    is_single,
    paired,
    size_of,
    table_or_texts,
    two_sides,
    type_problem,
)
from bert.inference.options import PredictorOptions
from bert.inference.reader import Reader
from bert.keywords import SomeOptions, as_path, from_keywords, in_keywords
from bert.nn.block import narrow_blocks
from bert.runtime.devices import find_device
from bert.runtime.forks import check_not_forked
from bert.runtime.forward import Forward
from bert.runtime.task import SomeTask, Task, build_task
from bert.tables.columns import ColumnOptions
from bert.text.fitting import CutCount, Texts
from bert.text.tokenizer import warn_if_many_unknown

Result = TypeVar("Result")

CHUNK_INPUTS = 2048
_TOKENS_TO_JUDGE = 20  # among fewer, one emoji is a high share


class Predictor(Generic[Result]):
    """A subclass calls `build` in its `__init__`, and defines `run`. A result is a dataclass."""

    network: ClassVar[type[Task]]  # the task whose head it needs
    options_class: ClassVar[type[PredictorOptions]] = PredictorOptions
    takes_pairs: bool | None = False  # None takes both texts and pairs
    finds_pairs = True  # columns such as `premise` and `hypothesis` are a pair without being named
    takes_words = False  # an input may be a list of words
    columns: tuple[Sequence[str], Sequence[str]] = (), ()  # where a table has the two, if known
    usual_columns: Sequence[str] = ()  # the first of these that a frame has is its text
    prompt = ""  # what goes before each text
    added_tokens = 0  # the most that join a text, beside the prompt and the special ones
    caveat = ""  # why other programs can give other answers with this model, if they can
    chunk_characters = 1 << 18

    task: Task
    scratch: object = None  # a temporary folder with the model's files, which goes when this does

    def __init__(self, start: Start, options: PredictorOptions) -> None:
        self.start, self.options, self.tokenizer = start, options, start.tokenizer
        self.changed_settings: dict[str, Any] = {}  # by the options; a copy of the model keeps them

    @classmethod
    def load(cls, source: str | os.PathLike[str], **settings: Any) -> Self:
        """Loads a model once, to be called as often as you like, from any thread.

        Args:
            source: An `output_dir`, a model folder, a Google checkpoint or a hub id.
            **settings: Flags of `bert predict`, such as `max_seq_length` and `precision`.
        """
        check_not_forked()
        source = as_path(source, "The model")
        with in_keywords():
            options = from_keywords(cls.options_class, {**settings, "init_checkpoint": source})
            predictor = cls(find_start(options), options)
        predictor.run([("[MASK]", "a") if predictor.takes_pairs else "[MASK]"])  # traces the graph
        return predictor

    @overload
    def predict(self, inputs: str, second: str | None = None) -> Result: ...
    @overload
    def predict(self, inputs: Any, second: Any = None, **columns: Any) -> list[Result]: ...
    def predict(self, inputs: Any, second: Any = None, **columns: Any) -> Any:
        """One result for a string, and otherwise a list with a result for each input, in order.

        Args:
            inputs: A text, an iterable of texts or pairs, or a table: a data frame, an Arrow table,
                a dataset, dicts or a `Path`. A table is read by the columns of training.
            second: The second texts of pairs. A lone string on either side goes with each text on
                the other.
            **columns: `text_column` and `text_pair_column`, to read other columns of a table.
        """
        results = list(self.stream(inputs, second, **columns))
        return results[0] if isinstance(inputs, str) and is_single(second) else results

    def stream(self, inputs: Any, second: Any = None, **columns: Any) -> Iterator[Result]:
        """As `predict`, but it yields results as it goes, so texts need not fit in memory."""
        with in_keywords():
            for chunk in self.chunks(inputs, second, **columns):
                yield from map(self.for_python, self.run(chunk))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a model folder with a card, for `load`, for every command and for transformers.

        Args:
            folder: A model that `save` wrote there is replaced. No other file is touched.
        """
        with in_keywords():
            save_model(as_path(folder, "The folder"), self.model_files(), self.card())

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the whole model, so it opens on another machine too."""
        of_files = "init_checkpoint", "bert_config_file", "vocab_file", "do_lower_case"
        settings = {n: value for n, value in self.options.given().items() if n not in of_files}
        settings["max_seq_length"] = self.max_length
        return type(self).from_files, (Predictor.model_files(self), settings)

    @classmethod
    def from_files(cls, files: dict[str, bytes], settings: dict[str, Any]) -> Self:
        folder = tempfile.TemporaryDirectory(prefix="bert-")
        writing.write_folder(folder.name, files)
        predictor = cls.load(folder.name, **settings)
        predictor.scratch = folder
        return predictor

    def model_files(self) -> dict[str, bytes]:
        head, files = self.kept_parts()
        files |= self.tokenizer.files()
        return model_files(self.start.config, self.trained_weights(), head, files)

    def card(self) -> str | None:
        """The README.md of a saved copy."""
        return None

    def trained_weights(self) -> dict[str, np.ndarray]:
        """From the checkpoint, since those in memory may have been narrowed for speed."""
        checkpoint = self.start.checkpoint
        assert checkpoint
        return {n: checkpoint.read(n) for n in self._weight_names if n in checkpoint.shapes}

    def for_python(self, result: Result) -> Result:
        """A result as Python's callers get it. Commands write it as `run` gives it."""
        return result

    def chunks(
        self, inputs: Any, second: Any = None, any_parts: bool = False, **columns: Any
    ) -> Iterator[list[Input]]:
        """Checked inputs, as many at a time as `run` should get."""

        def checked(index: int, given: Any) -> Input:
            item = tuple(given) if isinstance(given, list | np.ndarray) else given
            if problem := type_problem(item) or (not any_parts and self.problem(item)):
                raise UserError(f"The input at index {index} {problem}")
            return item

        table, inputs = table_or_texts(inputs) if second is None else (None, inputs)
        if table is not None:
            options = from_keywords(ColumnOptions, columns)
            inputs = (row.input for row in Reader(table, self, options, None, self.finds_pairs))
        elif columns:
            raise UserError(f"{min(columns)} is for a table, but these inputs are texts.")
        items = map(checked, itertools.count(), paired(inputs, second))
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

    def decoding(self, group: type[SomeOptions]) -> SomeOptions:
        """Each of these settings as it was given, else as the model was saved, else its default."""
        head = self.start.head(self.network.kind)
        saved = head.typed(Settings).settings.decoding if head else {}
        given = {n: value for n, value in self.options.given().items() if n in group.fields()}
        if given or saved:
            self.changed_settings["decoding"] = saved | given
        return from_keywords(group, saved | given)

    def build(
        self, task_class: type[SomeTask], head: Head, default_length: int | None = None
    ) -> SomeTask:
        """Sets `max_length`: as asked, else as trained, else the default or the model's limit."""
        options, config = self.options, self.start.config
        trained = head.settings.max_seq_length or default_length or config.max_length
        self.max_length = length = self.start.max_length(options.max_seq_length, trained)
        self.cuts = CutCount(length)
        device = find_device(options.precision, training=False)
        head = head.with_settings(max_seq_length=length)
        task = build_task(task_class, head, self.start, trains=False)
        self._weight_names = list(self.kept_weights(task))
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
        settings = head.settings | self.changed_settings | {"max_seq_length": self.max_length}
        return dataclasses.replace(head, settings=settings), {}

    def outside_the_graph(self) -> list[str]:
        """Sentences on what it does to a text that neither its network nor its tokenizer does."""
        sentence = f"Each text gets the prompt {quoted(self.prompt)}, which you must add."
        return [sentence] * bool(self.prompt)

    def texts(self, chunk: list[Input], prefix: str = "") -> Texts:
        first, second = two_sides(chunk)
        return Texts.encode(self.tokenizer, [prefix + text for text in first], second)

    def warn_if_many_unknown(self, chunk: list[Input], name: str) -> None:
        texts = (item if isinstance(item, str) else " ".join(item) for item in chunk)
        if len((ids := self.tokenizer.encode(texts)).values) >= _TOKENS_TO_JUDGE:
            warn_if_many_unknown(self.tokenizer, ids, name)
