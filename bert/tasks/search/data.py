"""From the flags to a run's splits. Each is a `Collection`, or `Rows` of scored pairs."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert.errors import UserError, counted
from bert.files.frames import Frame, Source
from bert.files.squad import is_nested_squad, read_squad
from bert.tables.holding_out import folded, hold_out
from bert.tables.labels import literal, read_labels
from bert.tables.matches import BOOLEANS, MatchOptions, read_matches
from bert.tables.names import among
from bert.tables.rows import Rows, to_number
from bert.tables.table import TextCell, as_text
from bert.tasks.search.beir import BeirFolder
from bert.tasks.search.collection import Collection, SearchCorpus, as_grades
from bert.tasks.search.options import SearchOptions
from bert.tasks.seen_texts import text_hashes

logger = logging.getLogger(__name__)

SearchData = Collection | Rows
HELD_OUT, DEV = "held out", "dev"


class UnorderedRows(Rows):
    """Scored pairs whose texts are of one kind, and not a query and a document."""

    @property
    def texts(self) -> list[str]:
        pairs = zip(self.first, self.second or (), strict=True)
        return [" \0 ".join(sorted(pair, key=folded)) for pair in pairs]


class Judgment(NamedTuple):
    line: int
    query: str
    document: str
    grade: float


def read_splits(options: SearchOptions, has_grades: bool = False) -> dict[str, SearchData]:
    """Those of train, `HELD_OUT` and `DEV` that the run needs.

    With `has_grades`, a pair's score says how relevant the second text is to the first.
    """
    splits: dict[str, SearchData] = {}
    folder = BeirFolder(options.data_dir, options.encoding) if options.data_dir else None
    if options.do_train and options.has_matches:
        if options.train_file:
            train = _read_table(options.train_file, options, has_grades)
        elif folder:
            train = folder.read(options.train_split)
        splits["train"] = train
        if options.may_evaluate and options.eval_share != 0:
            usual = min(0.2, max(0.1, 50 / len(train)), 1000 / len(train))
            splits["train"], held = _held_out(
                train, options.eval_share or usual, options.random_seed
            )
            splits[HELD_OUT] = held
    if options.do_eval and options.eval_file:
        splits[DEV] = _read_table(options.eval_file, options, has_grades)
    elif options.do_eval and folder:
        splits[DEV] = folder.read(
            options.eval_split or ("dev" if "dev" in folder.splits else "test")
        )
    return splits


def fingerprint(data: SearchData) -> str:
    """Without mined negatives: another CPU might mine others, so a run records its own."""
    arrays = [text_hashes(data.texts)]
    if isinstance(data, Rows):
        arrays.append(np.array(data.labels))
    else:
        judged = data.grades.tocoo()
        arrays += data.corpus.hashes, data.corpus.groups, np.c_[*judged.coords, judged.data]
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:16]


def is_symmetric(data: SearchData) -> bool:
    return (
        isinstance(data, UnorderedRows)
        if isinstance(data, Rows)
        else data.corpus.classes is not None
    )


def sized(data: SearchData) -> str:
    if isinstance(data, Rows):
        return counted(len(data), "pair")
    return f"{len(data):,} {'query' if len(data) == 1 else 'queries'}"


def _held_out(data: SearchData, share: float, seed: int) -> tuple[SearchData, SearchData]:
    try:
        train, held = hold_out(data, share, seed)
    except UserError:
        raise UserError(
            f"{data.path} has too few different texts to hold any out. Add rows, or give "
            "--eval_share=0."
        ) from None
    logger.info(f"Holding out {sized(held)} of {held.path}, to decide which model is kept.")
    return train, held


def _read_table(source: Source, options: SearchOptions, has_grades: bool) -> SearchData:
    path = str(source)
    if isinstance(source, str) and is_nested_squad(path, options.encoding):
        asked = (q for q in read_squad(path, options.encoding).questions if q.answers != ())
        source = Frame(path, [{"question": q.text, "context": q.context} for q in asked])
    lines, cells, columns = read_matches(source, MatchOptions.taken_from(options))

    def joined(names: list[str]) -> list[list[str]]:
        """Each row's texts: those of a list, or else its cells as one."""
        rows = zip(*(cells[name] for name in names), strict=True)
        texts = [[" ".join(_texts(row))] if names[1:] else list(_texts(row)) for row in rows]
        for line, own in zip(lines, texts, strict=True):
            if not any(own):
                raise UserError(
                    f"{path}, line {line}: the text is empty in the column {names[0]}. Fill it in, "
                    "or remove the row."
                )
        return texts

    first = list(map(" ".join, joined(columns.text)))
    if not columns.text_pair:
        rows = Rows(path, lines, first, labels=cells[columns.label[0]])
        return _by_class(rows, has_grades)
    second = joined(columns.text_pair)
    if columns.label:
        scores = [BOOLEANS.get(str(cell).casefold(), cell) for cell in cells[columns.label[0]]]
        has_queries = vars(options).get("query_prompt") or among(columns.text, "query|question")
        pairs = (Rows if has_queries else UnorderedRows)(
            path, lines, first, list(map(" ".join, second)), scores
        )
        return _scored(read_labels(pairs, "regression"), has_grades)
    judgments = []
    for row, (line, query) in enumerate(zip(lines, first, strict=True)):
        negatives = _texts(tuple(cells[name][row] for name in columns.negative))
        judgments += [Judgment(line, query, text, 1) for text in second[row]]
        judgments += [Judgment(line, query, text, 0) for text in negatives]
    return _collection(path, judgments)


def _texts(cells: Sequence[TextCell]) -> Iterator[str]:
    """A cell may list texts, or objects with a `text`. In a CSV file, pandas spells such lists."""
    for cell in cells:
        is_spelt = isinstance(cell, str) and cell.startswith(("['", '["', "[{", "[]", '{"'))
        value = literal(str(cell)) if is_spelt else cell
        if isinstance(value, dict) and "text" in value:
            yield " ".join(as_text(value.get(key)) for key in ("title", "text")).strip()
        elif isinstance(value, list | tuple):
            yield from _texts(list(map(as_text, value)))
        elif cell:
            yield str(cell)


def _scored(rows: Rows, has_grades: bool) -> SearchData:
    assert rows.labels and rows.second
    if not has_grades and len(set(rows.labels)) > 1:
        return rows
    if any(score % 1 for score in rows.labels) and has_grades:
        raise UserError(
            f"{rows.path}: a reranker takes whole grades, of which 0 is not relevant. To learn "
            "these scores, use `bert run_classifier`."
        )
    if 0 < min(rows.labels) < max(rows.labels):
        raise UserError(
            f"{rows.path}: every grade is above 0, so even the lowest would count as relevant. "
            "Give those that are not a 0. An empty --label_column= reads every row as a match."
        )
    if max(rows.labels) <= 0:
        raise UserError(f"{rows.path} calls no document relevant. That takes a score above 0.")
    return _collection(
        rows.path, list(map(Judgment, rows.lines, rows.first, rows.second, rows.labels))
    )


class _Distinct:
    """Numbers texts. Those that differ only in case and spacing are one, as it is first spelt."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.lines: list[int] = []
        self._places: dict[str, int] = {}

    def add(self, text: str, line: int) -> int:
        if (place := self._places.setdefault(folded(text), len(self.texts))) == len(self.texts):
            self.texts.append(text)
            self.lines.append(line)
        return place


def _collection(path: str, judgments: list[Judgment]) -> Collection:
    queries, documents = _Distinct(), _Distinct()
    judged: dict[tuple[int, int], float] = {}
    for line, query, document, grade in judgments:
        pair = queries.add(query, line), documents.add(document, line)
        judged[pair] = max(grade, judged.get(pair, grade))
    grades = as_grades(judged, len(queries.texts), len(documents.texts))
    return Collection(
        path, SearchCorpus(path, documents.texts), queries.texts, queries.lines, grades
    )


def _by_class(rows: Rows, has_grades: bool) -> Collection:
    """Each text is a query, to which the others of its class are relevant."""
    if has_grades or any((to_number(label) or 0) % 1 for label in rows.labels or ()):
        raise UserError(
            f"{rows.path} has one text in a row. Name a second with --text_pair_column, or learn "
            "these labels with `bert run_classifier`."
        )
    rows = read_labels(rows, "single_label")
    rows.log_labels()
    numbers, texts = {name: n for n, name in enumerate(rows.label_names())}, _Distinct()
    pairs = zip(map(texts.add, rows.first, rows.lines), rows.labels or (), strict=True)
    judged = {(place, numbers[label]): 1.0 for place, label in pairs}
    grades = as_grades(judged, len(texts.texts), len(numbers))
    classes = grades.indices[grades.indptr[:-1]].astype(np.int64)
    whole = Collection(
        rows.path,
        SearchCorpus(rows.path, texts.texts, None, classes),
        texts.texts,
        texts.lines,
        grades,
    )
    has_classmate = np.bincount(classes)[classes] > 1
    if not has_classmate.any():
        raise UserError(f"{rows.path}: no two texts have the same label, so none has a match.")
    return whole.take(np.flatnonzero(has_classmate))
