"""The two kinds of text in an embedder's data, and the prompt that each gets."""

from collections.abc import Sequence
from typing import NamedTuple

from bert.checkpoints.declarations import Declared
from bert.tables.rows import Rows
from bert.tasks.search.data import SearchData, is_symmetric


class Side(NamedTuple):
    path: str
    name: str
    prompt: str  # which of a model's, by its name in `Declared`
    texts: Sequence[str]


def sides_of(name: str, data: SearchData) -> list[Side]:
    first, second = "query_prompt", "document_prompt"
    if is_symmetric(data):
        first = second = "default_prompt"
    if isinstance(data, Rows):
        return [
            Side(data.path, f"{name}, first texts", first, data.first),
            Side(data.path, f"{name}, second texts", second, data.second or []),
        ]
    return [
        Side(data.path, f"{name} queries", first, data.texts),
        Side(data.corpus.path, "documents", second, data.corpus.texts),
    ]


def prompts_of(declared: Declared, data: SearchData) -> list[str]:
    """For queries and for documents, or for a pair's two texts."""
    return [getattr(declared, side.prompt) for side in sides_of("", data)]
