"""GLUE and XNLI as rows of data, and one loader for them and for users' processors."""

import dataclasses
import functools
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bert.errors import UserError, quoted
from bert.files import storage
from bert.tables import names as headers
from bert.tables.header import NumberedCells
from bert.tables.labels import read_fixed_labels
from bert.tables.rows import Rows, to_number
from bert.tables.separated import QUOTED_CELL
from bert.tables.table import read_table
from bert.tasks.classification import processors

BINARY = ("0", "1")
ENTAILMENT = ("entailment", "not_entailment")
INFERENCE = ("contradiction", "entailment", "neutral")
XNLI_LANGUAGES = "ar bg de el en es fr hi ru sw th tr ur vi zh"
_SPELLINGS = {"contradictory": "contradiction"}  # in XNLI's training files

# A column's official name and position. The position serves where a copy lacks that name.
Positions = Mapping[str, int]


@dataclasses.dataclass(frozen=True)
class GlueTask:
    name: str  # also the name of its folder and of its submission file
    labels: tuple[str, ...] | None  # None for a regression
    metrics: tuple[str, ...]
    texts: Positions
    label: Positions
    test_positions: tuple[int, ...]  # of the texts in the test file
    variants: Mapping[str, str] = dataclasses.field(default_factory=lambda: {"": ""})


def _pair(first: int, stem: str = "sentence") -> Positions:
    return {f"{stem}1": first, f"{stem}2": first + 1}


ACCURACY = ("accuracy",)
MATCHES = {"_matched": "-m", "_mismatched": "-mm"}  # endings of data and of submission files
TASKS = (
    GlueTask("CoLA", BINARY, ("matthews",), {"sentence": 3}, {"label": 1}, (1,)),
    GlueTask("SST-2", BINARY, ACCURACY, {"sentence": 0}, {"label": 1}, (1,)),
    GlueTask(
        "MRPC", BINARY, ("f1", "accuracy"), {"#1 string": 3, "#2 string": 4}, {"quality": 0}, (3, 4)
    ),
    GlueTask("STS-B", None, ("pearson", "spearman"), _pair(7), {"score": -1}, (7, 8)),
    GlueTask("QQP", BINARY, ("f1", "accuracy"), _pair(3, "question"), {"is_duplicate": 5}, (1, 2)),
    GlueTask("MNLI", INFERENCE, ACCURACY, _pair(8), {"gold_label": -1}, (8, 9), MATCHES),
    GlueTask("QNLI", ENTAILMENT, ACCURACY, {"question": 1, "sentence": 2}, {"label": 3}, (1, 2)),
    GlueTask("RTE", ENTAILMENT, ACCURACY, _pair(1), {"label": 3}, (1, 2)),
    GlueTask("WNLI", BINARY, ACCURACY, _pair(1), {"label": 3}, (1, 2)),
)
XNLI = GlueTask("XNLI", INFERENCE, ACCURACY, _pair(6), {"gold_label": 1}, (6, 7))
XNLI_TRAIN = dataclasses.replace(XNLI, texts={"premise": 0, "hypo": 1}, label={"label": 2})


@dataclasses.dataclass(frozen=True)
class TaskData:
    """A split is read when it is called. The first of `dev` and of `test` is the main one."""

    name: str
    labels: tuple[str, ...] | None  # in the order of the model's outputs; None for a regression
    metrics: tuple[str, ...]  # of accuracy, f1 (of the label "1"), matthews, pearson, spearman
    train: Callable[[], Rows]
    dev: Mapping[str, Callable[[], Rows]]
    test: Mapping[str, Callable[[], Rows]]
    submission_files: Mapping[str, str] = dataclasses.field(default_factory=dict)  # by test split


def load_task(
    task_name: str, data_dir: str, language: str = "zh", encoding: str = "utf-8"
) -> TaskData:
    """A built-in task, in any case and with or without its hyphen, or `my_file.py:MyProcessor`."""
    if ":" in task_name:
        return _user_task(task_name, data_dir, encoding)
    tasks = {task.name.lower().replace("-", ""): task for task in (*TASKS, XNLI)}
    task = tasks.get(task_name.lower().replace("-", "").replace("_", ""))
    if task is None:
        names = ", ".join(each.name.lower() for each in tasks.values())
        raise UserError(
            f"--task_name={task_name}: choose one of {names}, or my_file.py:MyProcessor. For a"
            " table of your own, use --train_file instead."
        )
    if storage.is_dir(posixpath.join(data_dir, task.name)):  # the folder of all tasks
        data_dir = posixpath.join(data_dir, task.name)

    def split(name: str, task: GlueTask = task, **keywords: Any) -> Callable[[], Rows]:
        path = posixpath.join(data_dir, f"{name}.tsv")
        return functools.partial(_read, task, path, encoding, **keywords)

    if task is XNLI:
        if language not in XNLI_LANGUAGES.split():
            raise UserError(f"XNLI has no language {quoted(language)}. It has {XNLI_LANGUAGES}.")
        train = split(f"multinli/multinli.train.{language}", XNLI_TRAIN)
        dev = {"dev": split("xnli.dev", language=language)}
        test = {"test": split("xnli.test", language=language, is_test=True)}
        return TaskData(task.name, task.labels, task.metrics, train, dev, test)
    dev = {f"dev{end}": split(f"dev{end}") for end in task.variants}
    test = {f"test{end}": split(f"test{end}", is_test=True) for end in task.variants}
    files = {f"test{end}": f"{task.name}{short}.tsv" for end, short in task.variants.items()}
    return TaskData(task.name, task.labels, task.metrics, split("train"), dev, test, files)


def submission_text(predictions: Sequence[str] | Sequence[float]) -> str:
    """The GLUE leaderboard's file, from label names or from STS-B scores, which must be 0 to 5."""
    cells = (p if isinstance(p, str) else f"{min(max(p, 0), 5):.3f}" for p in predictions)
    return "index\tprediction\n" + "".join(f"{index}\t{cell}\n" for index, cell in enumerate(cells))


def _user_task(name: str, data_dir: str, encoding: str) -> TaskData:
    processor = processors.load_processor(name, encoding)
    given = list(processor.get_labels())
    labels = None if given == [None] else tuple(str(label).strip() for label in given)
    if labels is not None and not 1 < len(set(labels)) == len(labels):
        raise UserError(f"{name}: get_labels must return two or more labels, each once.")
    train, dev, test = (
        functools.partial(processors.read_examples, processor, split, data_dir, labels)
        for split in ("train", "dev", "test")
    )
    metrics = ACCURACY if labels else ("pearson", "spearman")
    return TaskData(type(processor).__name__, labels, metrics, train, {"dev": dev}, {"test": test})


def _read(
    task: GlueTask, path: str, encoding: str, is_test: bool = False, language: str = ""
) -> Rows:
    """Quotes are text, as in the original. Only QQP, which it doesn't read, comes quoted."""
    wanted = {**task.texts, **task.label}
    if is_test:
        wanted = dict(zip(task.texts, task.test_positions, strict=True))
    known = headers.wanted(*wanted)
    table = read_table(path, encoding, known, bare_tabs=task.name != "QQP")
    top, names = table.header_line or 1, [name.lower() for name in table.columns]
    by_name = set(wanted) <= set(names)
    positions = [names.index(name) if by_name else place for name, place in wanted.items()]
    if max(positions) >= len(names) or table.header_line is None:
        raise UserError(
            f"{path}, line {top}: {len(names)} cells don't fit {task.name}, which has the columns"
            f" {', '.join(wanted)}. Check --task_name and --data_dir, and complete or remove this"
            " line."
        )
    body = [(line, list(fields.values())) for line, fields in table.rows]
    if not by_name:
        # The header is optional. It is known by the name above the labels, or above a test's index.
        is_numbered = names == list(map(str, range(len(names))))  # as pandas names columns
        if not (is_numbered or names[0 if is_test else positions[-1]] in known):
            body.insert(0, (top, list(table.columns)))
            if not _is_row(task, table.columns, None if is_test else positions[-1]):
                raise UserError(
                    f"{path}, line {top}: this is neither a row of {task.name} nor a header that"
                    f" names {', '.join(wanted)}. Correct the row, or give the columns these names."
                )
        _refuse_row_numbers(path, body, positions[0])
    body = [(line, cells) for line, cells in body if not language or cells[0] == language]
    if not body:
        raise UserError(f"{path} has no rows{f' in the language {language}' if language else ''}.")
    lines = [line for line, _ in body]
    columns = [[cells[position] for _, cells in body] for position in positions]
    texts = _unquoted(columns[: len(task.texts)])
    rows = Rows(path, lines, texts[0], texts[1] if len(texts) > 1 else None)
    rows.check_texts()
    if is_test:
        return rows
    rows = dataclasses.replace(rows, labels=[_SPELLINGS.get(cell, cell) for cell in columns[-1]])
    return read_fixed_labels(rows, task.labels, f"the labels of {task.name}")


def _is_row(task: GlueTask, cells: Sequence[str], label: int | None) -> bool:
    if label is None:
        return cells[0].isdigit() or (task is XNLI and cells[0] in XNLI_LANGUAGES.split())
    return (
        cells[label] in (*(task.labels or ()), *_SPELLINGS) or to_number(cells[label]) is not None
    )


def _refuse_row_numbers(path: str, body: list[NumberedCells], text: int) -> None:
    """pandas saves its index as a first column, which moves a number to the text's position."""
    rows = [cells for _, cells in body[1:]]  # the first may be pandas' header, `,0,1,2`
    has_two_indexes = all(cells[0].isdigit() and cells[:1] == cells[1:2] for cells in rows)
    if len(rows) > 1 and (has_two_indexes or all(cells[text].isdigit() for cells in rows)):
        raise UserError(
            f"{path}, line {body[0][0]}: an added column of row numbers seems to have moved the"
            " texts. Remove it (in pandas, save with index=False)."
        )


def _unquoted(columns: list[list[str]]) -> list[list[str]]:
    """Removes the quoting that pandas adds, as in `"a ""b"" c"`, if all the quotes are such."""
    texts = [text for column in columns for text in column if text]
    marked = [text for text in texts if '"' in text]
    is_written = len(marked) == len(texts) > 1 or any('""' in text[1:-1] for text in marked)
    if not (is_written and all(re.fullmatch(QUOTED_CELL, text) for text in marked)):
        return columns
    return [
        [text[1:-1].replace('""', '"').strip() if '"' in text else text for text in column]
        for column in columns
    ]
