"""A corpus tokenized once, on all cores, into flat files that are read at random.

The summary is written last, so a folder without one is incomplete, and is written again.
"""

import contextlib
import functools
import hashlib
import logging
import posixpath
from typing import NamedTuple

import numpy as np
import orjson

from bert.ahead import chunked, map_in_order
from bert.bars import progress_bar
from bert.corpus.disk_array import DiskArray
from bert.corpus.documents import Corpus
from bert.corpus.sentences import split_sentences
from bert.errors import UserError
from bert.files import storage, writing
from bert.files.json_files import read_json
from bert.ragged import Ragged, ranges
from bert.text.tokenizer import Tokenizer, warn_if_many_unknown

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1  # raise it whenever the same inputs would give other files
_SUMMARY = "summary.json"
_BATCH_CHARACTERS = 1_000_000


class _Arrays(NamedTuple):
    """The files. All but `ids` are bounds: a zero, then where each item ends."""

    ids: np.ndarray
    sentence_bounds: np.ndarray  # in `ids`
    document_bounds: np.ndarray  # in `ids`
    document_sentences: np.ndarray  # in `sentence_bounds`


class TokenCache:
    """Document i is `ids[document_bounds[i] : document_bounds[i + 1]]`, and is never empty."""

    def __init__(self, folder: str) -> None:
        summary = read_json(posixpath.join(folder, _SUMMARY))
        if summary["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer bert-toolkit. Upgrade, or remove it.")
        self.fingerprint: str = summary["fingerprint"]
        self.token_counts = np.array(summary["token_counts"])  # by id
        self.ids, self.sentence_bounds, self.document_bounds, self.document_sentences = (
            _open_array(folder, name, *summary["arrays"][name]) for name in _Arrays._fields
        )
        self.num_tokens = len(self.ids)
        self.num_documents = len(self.document_bounds) - 1

    def read(self, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
        """The int32 ids of each range of the corpus."""
        rows = self.ids.read(starts, lengths)
        return rows.with_values(rows.values.astype(np.int32))


def open_cache(
    corpus: Corpus, tokenizer: Tokenizer, cache_dir: str, workers: int | None = None
) -> TokenCache:
    """The cache of this text and tokenizer under `cache_dir`, which is made if it isn't there."""
    digest = hashlib.sha256(f"{FORMAT_VERSION} {corpus.fingerprint}".encode())
    for _, data in sorted(tokenizer.files().items()):
        digest.update(data)
    folder = posixpath.join(cache_dir, digest.hexdigest()[:16])
    if not storage.exists(posixpath.join(folder, _SUMMARY)):
        return write_cache(corpus, tokenizer, folder, workers)
    logger.info(f"Reusing the tokens in {folder}.")
    return TokenCache(folder)


def write_cache(
    corpus: Corpus,
    tokenizer: Tokenizer,
    folder: str,
    workers: int | None,
    longest_sentence: int | None = None,
) -> TokenCache:
    """A sentence of more than `longest_sentence` tokens is stored as several of half that."""
    tokenize = functools.partial(_tokenize, tokenizer, longest_sentence)
    token_counts = np.zeros(tokenizer.size, np.int64)
    tokens = sentences = documents = 0
    with contextlib.ExitStack() as stack:
        paths = [posixpath.join(folder, name) for name in _Arrays._fields]
        files = [stack.enter_context(writing.atomic_writer(path)) for path in paths]
        for file in files[1:]:
            file.write(bytes(8))
        bar = progress_bar(desc="Tokenizing", unit=" tokens", unit_scale=True, leave=False)
        stack.enter_context(bar)
        for batch in map_in_order(tokenize, chunked(corpus, len, _BATCH_CHARACTERS), workers):
            for file, values, before in zip(
                files, batch, (0, tokens, tokens, sentences), strict=True
            ):
                file.write((values + before).tobytes())
            token_counts += np.bincount(batch.ids, minlength=tokenizer.size)
            tokens += len(batch.ids)
            sentences += len(batch.sentence_bounds)
            documents += len(batch.document_bounds)
            bar.update(len(batch.ids))
        if not tokens:
            raise UserError(f"{corpus.patterns}: there is no text to train on in it.")

    sizes = (tokens, sentences + 1, documents + 1, documents + 1)
    summary = {
        "format_version": FORMAT_VERSION,
        "fingerprint": posixpath.basename(folder),
        "arrays": {
            name: (values.dtype.str, size)
            for name, values, size in zip(_Arrays._fields, batch, sizes, strict=True)
        },
        "token_counts": token_counts.tolist(),
    }
    writing.write_bytes(posixpath.join(folder, _SUMMARY), orjson.dumps(summary))
    logger.info(f"Tokenized {sentences:,} sentences into {tokens:,} tokens.")
    cache = TokenCache(folder)
    starts = np.linspace(0, tokens - 1, min(tokens, 10_000), dtype=np.int64)
    warn_if_many_unknown(tokenizer, cache.read(starts, np.ones_like(starts)), corpus.patterns)
    return cache


def _tokenize(tokenizer: Tokenizer, longest_sentence: int | None, documents: list[str]) -> _Arrays:
    split = [split_sentences(document, tokenizer.word_prefix) for document in documents]
    ids = tokenizer.encode(sentence for sentences in split for sentence in sentences)
    starts = ids.bounds[:-1]
    if longest_sentence:
        step = longest_sentence // 2 + 1
        parts = np.where(ids.lengths > longest_sentence, -(-ids.lengths // step), 1)
        starts = np.repeat(starts, parts) + ranges(0, parts) * step
    # Equal bounds merge, which drops the sentences and documents that have no tokens.
    sentence_bounds = np.union1d(starts, ids.bounds)
    document_bounds = np.unique(ids.bounds[np.cumsum([0, *map(len, split)])])
    return _Arrays(
        ids.values.astype(np.min_scalar_type(tokenizer.size - 1)),
        sentence_bounds[1:],
        document_bounds[1:],
        np.searchsorted(sentence_bounds, document_bounds[1:]),
    )


def _open_array(folder: str, name: str, dtype: str, length: int) -> DiskArray:
    array = DiskArray(posixpath.join(folder, name), np.dtype(dtype), length)
    if not (storage.exists(array.path) and len(array[-1:])):
        raise UserError(f"{array.path} is missing or cut short. Remove {folder} and run again.")
    return array
