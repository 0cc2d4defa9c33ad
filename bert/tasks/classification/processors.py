"""The original's way to add a task: a `DataProcessor` subclass, here in the user's own file."""

import csv
import dataclasses
import importlib.util
import os
import sys
from collections.abc import Sequence
from typing import Any

from bert.errors import UserError
from bert.files.lines import read_lines
from bert.tables.labels import read_fixed_labels
from bert.tables.rows import Rows
from bert.tables.separated import with_long_cells


@dataclasses.dataclass
class InputExample:
    guid: Any
    text_a: str
    text_b: str | None = None
    label: Any = None


class DataProcessor:
    """Override `get_labels`, and the method of each split that the run uses."""

    encoding = "utf-8"

    def get_train_examples(self, data_dir: str) -> Sequence[InputExample]:
        raise self._missing("get_train_examples")

    def get_dev_examples(self, data_dir: str) -> Sequence[InputExample]:
        raise self._missing("get_dev_examples")

    def get_test_examples(self, data_dir: str) -> Sequence[InputExample]:
        raise self._missing("get_test_examples")

    def get_labels(self) -> Sequence[Any]:
        """The classes, in the order of the model's outputs; `[None]` for a regression."""
        raise self._missing("get_labels")

    @classmethod
    def _read_tsv(cls, input_file: str, quotechar: str | None = None) -> list[list[str]]:
        """The cells of every line that isn't blank, the header too."""
        lines = (line.replace("\r", "") + "\n" for line in read_lines(input_file, cls.encoding))
        rows = with_long_cells(csv.reader(lines, delimiter="\t", quotechar=quotechar))
        return [cells for cells in rows if any(map(str.strip, cells))]

    def _missing(self, method: str) -> UserError:
        return UserError(f"{type(self).__name__} must define {method} for this run.")


def load_processor(name: str, encoding: str) -> DataProcessor:
    """Runs the file in `my_file.py:MyProcessor`. Errors in its code keep their traceback."""
    path, _, class_name = name.rpartition(":")
    path = os.path.expanduser(path)
    spec = importlib.util.spec_from_file_location("bert_user_processor", path)
    if not os.path.isfile(path) or spec is None or spec.loader is None:
        raise UserError(f"--task_name={name}: {path} is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(os.path.dirname(os.path.abspath(path)))  # it may import its neighbours
    spec.loader.exec_module(module)
    found = getattr(module, class_name, None)
    if not (isinstance(found, type) and issubclass(found, DataProcessor)):
        raise UserError(
            f"--task_name={name}: {path} has no subclass of bert.run_classifier.DataProcessor"
            f" named {class_name}."
        )
    if encoding != DataProcessor.encoding:
        found.encoding = encoding
    return found()


def read_examples(
    processor: DataProcessor, split: str, data_dir: str, labels: Sequence[str] | None
) -> Rows:
    """One split as `Rows`, whose lines count the examples from 1. Test labels are ignored."""
    method = f"get_{split}_examples"
    source = f"{type(processor).__name__}.{method}"
    examples = list(getattr(processor, method)(data_dir) or ())
    if not examples:
        raise UserError(f"{source} returned no examples from {data_dir}.")
    lines = list(range(1, len(examples) + 1))
    for line, example in zip(lines, examples, strict=True):
        if not (isinstance(example.text_a, str) and isinstance(example.text_b, str | None)):
            raise UserError(f"{source}, line {line}: text_a and text_b must be strings.")
    second = [example.text_b or "" for example in examples]
    rows = Rows(source, lines, [each.text_a for each in examples], second if any(second) else None)
    if split == "test":
        return rows
    rows = dataclasses.replace(rows, labels=[example.label for example in examples])
    return read_fixed_labels(rows, labels, "those of get_labels")
