"""Reads byte-level BPE from a vocab.json and the merges.txt beside it."""

import os
from typing import Any

from bert.errors import UserError, quoted
from bert.files import storage
from bert.files.json_files import read_settings
from bert.files.lines import read_lines

BPE_FILE, MERGES_FILE = "vocab.json", "merges.txt"
_REMEDY = f"Use the {BPE_FILE} and {MERGES_FILE} that came with the model."


def read_byte_pairs(path: str) -> dict[str, Any]:
    """As the "model" of a tokenizer.json."""
    vocab, merges_path = read_settings(path), os.path.join(os.path.dirname(path), MERGES_FILE)
    for piece, index in vocab.items():
        if type(index) is not int or not 0 <= index < 2**31:
            raise UserError(f"{path}: the id of {quoted(piece)} is {index!r:.40}. {_REMEDY}")
    if "Ġ" not in vocab:
        raise UserError(f'{path} is not byte-level BPE: it has no "Ġ" for a space. {_REMEDY}')
    merges = []
    for number, line in enumerate(
        read_lines(merges_path) if storage.exists(merges_path) else (), 1
    ):
        if not (pair := line.split()) or pair[0].startswith("#version"):
            continue
        if len(pair) != 2 or not all(piece in vocab for piece in (*pair, "".join(pair))):
            raise UserError(
                f"{merges_path}, line {number}: {quoted(line)} is not two tokens of {BPE_FILE} "
                f"that join to make a third. {_REMEDY}"
            )
        merges.append(pair)
    if not merges:
        raise UserError(f"{merges_path} is missing or empty. {_REMEDY}")
    return {"type": "BPE", "vocab": vocab, "merges": merges}
