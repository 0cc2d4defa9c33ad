"""The retriever that needs no model: BM25, with the reranker's own tokens as its terms."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, vstack

from bert.ahead import chunked
from bert.tasks.search.collection import Collection, SearchCorpus
from bert.tasks.search.nearest import Rankings, nearest
from bert.text.tokenizer import Tokenizer

_K1, _B = 1.2, 0.75
_CHUNK_CHARACTERS = 1 << 22


class Bm25:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._kept: dict[SearchCorpus, csr_array] = {}

    def search(self, data: Collection, depth: int) -> Rankings:
        if data.corpus not in self._kept:
            self._kept = {data.corpus: self._weights(data.corpus)}
        queries, documents = self._counts(data.texts), self._kept[data.corpus]

        def scores(rows: slice, columns: slice) -> np.ndarray:
            return (documents[columns] @ queries[rows].T).toarray().T

        return nearest(scores, len(data), len(data.corpus), depth, data.hidden)

    def _weights(self, corpus: SearchCorpus) -> csr_array:
        """[documents, terms], with Lucene's inverse document frequency."""
        counts = self._counts(corpus.texts)
        having, lengths = np.bincount(counts.indices, minlength=counts.shape[1]), counts.sum(1)
        rarities = np.log1p((len(corpus) - having + 0.5) / (having + 0.5)).astype(np.float32)
        norms = np.repeat(_K1 * (1 - _B + _B * lengths / lengths.mean()), np.diff(counts.indptr))
        counts.data *= rarities[counts.indices] / (counts.data + norms)
        return counts

    def _counts(self, texts: Sequence[str]) -> csr_array:
        parts = []
        for chunk in chunked(map(str.lower, texts), len, _CHUNK_CHARACTERS):
            ids = self.tokenizer.encode(chunk)
            cells = np.ones(len(ids.values), np.float32), (ids.row_of_value, ids.values)
            parts.append(csr_array(cells, (len(chunk), self.tokenizer.size)))
        return vstack(parts, "csr")
