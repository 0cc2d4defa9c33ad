"""Helpers for turning a chunk of texts into ids and offsets, shared by the kinds of tokenizer."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import tokenizers

from bert.errors import UserError
from bert.ragged import Ragged


def split_with(
    backend: tokenizers.Tokenizer, texts: list[str], with_offsets: bool
) -> tuple[Ragged, np.ndarray | None]:
    """`Tokenizer.split` for a tokenizer of the tokenizers library."""
    backend.encode_special_tokens = True  # set here because pickling forgets it
    encode = backend.encode_batch if with_offsets else backend.encode_batch_fast
    try:
        encodings = encode(texts, add_special_tokens=False)
    except Exception as error:  # the library raises a bare Exception, as when [UNK] is missing
        raise UserError(f"The model's tokenizer fails on this text ({error}).") from error
    ids = Ragged.from_rows([encoding.ids for encoding in encodings])
    return ids, stack_offsets(encoding.offsets for encoding in encodings) if with_offsets else None


def stack_offsets(rows: Iterable[Iterable[tuple[int, int]]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(chain.from_iterable(rows)), np.int32).reshape(-1, 2)


def lay_end_to_end(texts: list[str], ids: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """All characters, with a space after each text, and where each token's text starts in them."""
    characters = np.frombuffer(" ".join([*texts, ""]).encode("utf-32-le"), "<U1")
    widths = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
    return characters, np.repeat(np.cumsum(widths) - widths, ids.lengths)
