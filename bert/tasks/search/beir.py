"""Reads a BEIR folder: corpus.jsonl, queries.jsonl and qrels/SPLIT.tsv, any of them gzipped."""

import functools
import posixpath
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bert.errors import UserError, listed, quoted
from bert.files import storage
from bert.tables.rows import to_number
from bert.tables.table import as_text, read_table
from bert.tasks.search.collection import Collection, SearchCorpus, as_grades

_QRELS = "query-id", "corpus-id", "score"


class SpooledTexts(Sequence[str]):
    """Texts in a temporary file, since a corpus's would take as much memory as its vectors."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with storage.explained("write to", tempfile.gettempdir()):
            self._bounds = np.cumsum([0, *map(self._file.write, map(str.encode, texts))])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        start, end = self._bounds[index], self._bounds[index + 1]
        with self._lock:
            self._file.seek(start)
            return self._file.read(end - start).decode()


class BeirFolder:
    def __init__(self, folder: str, encoding: str) -> None:
        self.folder, self.encoding = folder, encoding
        self._corpus_path, self._queries_path = map(self._find, ("corpus.jsonl", "queries.jsonl"))
        names = storage.list_dir(posixpath.join(folder, "qrels"))
        self.splits = [n.removesuffix(".gz").removesuffix(".tsv") for n in names if ".tsv" in n]

    def read(self, split: str) -> Collection:
        """The queries that the split judges."""
        if split not in self.splits:
            raise UserError(
                f"{self.folder} has no qrels/{split}.tsv. It has: {listed(self.splits)}. Choose "
                "with --train_split or --eval_split."
            )
        table = read_table(path := self._find(f"qrels/{split}.tsv"), self.encoding, _QRELS)
        columns = list(map(table.find, _QRELS))
        corpus, places = self._corpus
        queries: dict[str, int] = {}
        judged = {}
        for line, fields in table.rows:
            query, document, score = (as_text(fields[name]) for name in columns)
            for name, known, source in (
                (query, self._queries, self._queries_path),
                (document, places, corpus.path),
            ):
                if name not in known:
                    raise UserError(
                        f"{path}, line {line}: the id {quoted(name)} is not in {source}."
                    )
            if (grade := to_number(score)) is None:
                raise UserError(f"{path}, line {line}: the score {quoted(score)} is not a number.")
            judged[queries.setdefault(query, len(queries)), places[document]] = grade
        if max(judged.values(), default=0) <= 0:
            raise UserError(f"{path} calls no document relevant. That takes a score above 0.")
        lines, texts = map(list, zip(*map(self._queries.__getitem__, queries), strict=True))
        if "" in texts:
            raise UserError(
                f"{self._queries_path}, line {lines[texts.index('')]}: the text is empty. Fill it "
                f"in, or remove that query from {path}."
            )
        grades = as_grades(judged, len(queries), len(corpus))
        return Collection(path, corpus, texts, lines, grades, list(queries))

    @functools.cached_property
    def _corpus(self) -> tuple[SearchCorpus, dict[str, int]]:
        places: dict[str, int] = {}
        texts = SpooledTexts(text for _, text in self._texts(self._corpus_path, places))
        return SearchCorpus(self._corpus_path, texts, list(places)), places

    @functools.cached_property
    def _queries(self) -> dict[str, tuple[int, str]]:
        places: dict[str, int] = {}
        rows = list(self._texts(self._queries_path, places))
        return dict(zip(places, rows, strict=True))

    def _texts(self, path: str, places: dict[str, int]) -> Iterator[tuple[int, str]]:
        """Each line's number, and its text after any title. Its id goes into `places`."""
        table = read_table(path, self.encoding)
        key = table.find("id" if table.matches("id") and not table.matches("_id") else "_id")
        parts = [(table.matches("title") or ["title"])[0], table.find("text")]
        for line, fields in table.rows:
            if not (name := as_text(fields.get(key))) or name in places:
                problem = f"the id {quoted(name)} is used twice" if name else "there is no id"
                raise UserError(f"{path}, line {line}: {problem}. Give each line its own.")
            places[name] = len(places)
            yield line, " ".join(as_text(fields.get(part)) for part in parts).strip()

    def _find(self, name: str) -> str:
        path = posixpath.join(self.folder, name)
        for found in filter(storage.exists, (path, f"{path}.gz")):
            return found
        raise UserError(
            f"There is no {path}. A BEIR folder has corpus.jsonl, queries.jsonl and qrels/."
        )
