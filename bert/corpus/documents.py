"""Streams the documents of plain text, WikiExtractor output, JSON Lines and tables.

A long document is passed on in parts, so memory does not depend on where a file has blank lines.
"""

import collections
import functools
import hashlib
import itertools
import logging
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

from bert.corpus.sentences import cut, split_sentences
from bert.errors import UserError, counted, listed
from bert.files import frames, storage
from bert.files.frames import Frame, Source, objects_of
from bert.files.json_files import is_json_lines, read_json_lines
from bert.files.lines import read_lines
from bert.options import InputOptions, option
from bert.tables.table import from_objects, is_table, read_table

logger = logging.getLogger(__name__)

MAX_DOCUMENT_CHARACTERS = 100_000

_FORMATS = {
    "text": "text with blank lines between documents",
    "lines": "a document on each line",
    "wiki": "WikiExtractor output",
    "jsonl": "JSON Lines",
    "table": "a table",
}
_WIKI_TAG = re.compile(r"<doc( .*)?>|</doc>")


class CorpusOptions(InputOptions):
    corpus_format: str = option(
        default="auto",
        choices=("auto", *_FORMATS),
        help="How documents are laid out: between blank lines (text), one on each line (lines), "
        "in WikiExtractor's <doc> tags (wiki), as JSON Lines or as the rows of a "
        "table. auto looks at each file's name and start.",
    )
    text_column: str = option(default="text", help="The column of texts in a table or JSON Lines.")


class Corpus:
    """The files that comma-separated patterns match, or a frame; or one machine's share of it."""

    def __init__(
        self,
        patterns: Source,
        options: CorpusOptions | None = None,
        num_shards: int = 1,
        shard_index: int = 0,
        without: Sequence[str] = (),  # files and folders to leave out
    ) -> None:
        self.patterns, self.options = str(patterns), options or CorpusOptions()
        self.num_shards, self.shard_index = num_shards, shard_index
        matches = [] if isinstance(patterns, Frame) else storage.expand_patterns(patterns)
        self.paths = [p for p in matches if not any(storage.is_inside(p, out) for out in without)]
        self.sources: Sequence[Source] = [patterns] if isinstance(patterns, Frame) else self.paths
        if not self.sources:
            raise UserError(f"{patterns}: every file is held out for evaluation, or is an output.")
        if left_out := len(matches) - len(self.paths):
            logger.info(
                f"Leaving out {counted(left_out, 'file')} of {patterns}: held out, or outputs."
            )
        self.formats = [_choose_format(path, self.options) for path in self.sources]
        if "text_column" in self.options.given() and {"jsonl", "table"}.isdisjoint(self.formats):
            logger.warning(f"{patterns} is read as text, so --text_column is not used for it.")

    @functools.cached_property
    def fingerprint(self) -> str:
        """From contents, not paths or times, so that a copy of the corpus is the same corpus."""
        reading = self.formats, self.options.text_column, self.options.encoding
        contents = *map(frames.digest, self.sources), self.num_shards, self.shard_index
        return hashlib.sha256(repr((*reading, *contents)).encode()).hexdigest()[:16]

    def __iter__(self) -> Iterator[str]:
        """Each document, or part of a long one, as lines joined by LF."""
        return itertools.islice(self._read(), self.shard_index, None, self.num_shards)

    def _read(self) -> Iterator[str]:
        documents = characters = 0
        for path, kind in zip(self.sources, self.formats, strict=True):
            lines = _read_file(path, kind, self.options)
            for is_text, document in itertools.groupby(lines, bool):
                documents += is_text
                for part in _parts(filter(None, document)):
                    characters += len(part)
                    yield part
        if not documents:
            raise UserError(f"{self.patterns}: there is no text in it.")
        kinds = collections.Counter(self.formats).items()
        files = "; ".join(f"{counted(count, 'file')} of {_FORMATS[kind]}" for kind, count in kinds)
        logger.info(
            f"Read {counted(documents, 'document')}, {characters:,} characters, from {files}."
        )


def _parts(lines: Iterable[str]) -> Iterator[str]:
    part: list[str] = []
    size = 0
    for line in lines:
        for piece in cut(line, MAX_DOCUMENT_CHARACTERS):
            if size + len(piece) > MAX_DOCUMENT_CHARACTERS:
                yield "\n".join(part)
                part, size = [], 0
            part.append(piece)
            size += len(piece) + 1
    if part:
        yield "\n".join(part)


def _read_file(path: Source, kind: str, options: CorpusOptions) -> Iterator[str]:
    """The lines that hold text, and an empty one wherever a document ends."""
    if kind in ("jsonl", "table"):
        for text in _column_texts(path, kind, options):
            yield from (text.strip(), "")
        return
    for line in map(str.strip, read_lines(str(path), options.encoding)):
        if kind == "lines":
            yield from (line, "")
        elif kind == "wiki" and _WIKI_TAG.fullmatch(line):
            yield ""
        elif line or kind == "text":
            yield line


def _column_texts(path: Source, kind: str, options: CorpusOptions) -> Iterator[str]:
    if kind == "jsonl":  # an object may hold a whole book, so only one is read ahead
        objects = objects_of(path, options.encoding) or read_json_lines(str(path), options.encoding)
        table = from_objects(str(path), objects, sample=1)
    else:
        table = read_table(path, options.encoding, [options.text_column, "id"])
    name = table.find(options.text_column) if table.matches(options.text_column) else None
    for line, fields in table.rows:
        if name is None or name not in fields:
            raise UserError(
                f'{path}, line {line}: there is no "{options.text_column}" among its columns'
                f" ({listed(list(fields))}). Name the right one with --text_column."
            )
        if not isinstance(text := fields[name], str | None):
            raise UserError(f'{path}, line {line}: "{name}" holds {text!r:.40}, which is not text.')
        yield text or ""


def _choose_format(path: Source, options: CorpusOptions) -> str:
    if isinstance(path, Frame):
        return "table"
    if storage.is_stream(path):
        raise UserError(f"{path} is a pipe or device, but a corpus is read twice. Save it first.")
    if options.corpus_format != "auto":
        return options.corpus_format
    if is_table(path):
        return "table"

    head: list[str] = []  # the first run of lines, as far as a document may go
    size = 0
    lines = itertools.dropwhile(lambda line: not line.strip(), read_lines(path, options.encoding))
    while size < MAX_DOCUMENT_CHARACTERS and (line := next(lines, "").strip()):
        head.append(line)
        size += len(line)
    if head and _WIKI_TAG.fullmatch(head[0]):
        return "wiki"
    if is_json_lines(path, "".join(head[:1])):
        return "jsonl"
    names = [name.strip('" ').casefold() for name in re.split("[,;\t]", "".join(head[:1]))]
    if "text_column" in options.given() and names[1:] and options.text_column.casefold() in names:
        raise UserError(
            f"{path} starts with a table's header, but is not named like a table. End its name "
            "in .csv or .tsv, or all its columns would be read as text."
        )
    if not head or (size < MAX_DOCUMENT_CHARACTERS and any(map(str.strip, lines))):
        return "text"
    # No blank line parts the documents: this is one long text, unless its lines are texts too.
    sentences = statistics.median_low(len(split_sentences(line[:2000])) for line in head[:100])
    return "lines" if sentences > 1 else "text"
