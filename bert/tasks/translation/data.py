"""Two files that translate each other line for line."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from bert.errors import UserError
from bert.files import storage
from bert.files.frames import Frame, Source, digest
from bert.files.lines import read_lines
from bert.inference.inputs import as_source
from bert.report.inputs import Facts, describe
from bert.tables.table import read_table
from bert.tasks.translation.network import Pairs
from bert.tasks.translation.options import TranslationOptions
from bert.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_LINES_TO_SPELL, _HIGH_MISSPELT_SHARE = 1000, 0.1


@dataclasses.dataclass(frozen=True)
class ParallelText:
    name: str  # as in the flags: "train" or "eval"
    paths: tuple[Source, Source]
    encoding: str
    count: int

    @classmethod
    def open(cls, name: str, options: TranslationOptions) -> Self:
        source, target = (getattr(options, f"{name}_{side}") for side in ("source", "target"))
        for path in filter(storage.is_stream, map(str, (source, target))):
            raise UserError(f"{path} is a pipe, but it is read more than once. Give a file.")
        counts = [_count(path, options.encoding) for path in (source, target)]
        (lines, used), (other_lines, other_used) = counts
        if lines != other_lines and used != other_used:  # blank lines at the end are harmless
            raise UserError(
                f"{source} has {used:,} lines but {target} has {other_used:,}. They must translate "
                "each other line for line."
            )
        if not (used and other_used):
            raise UserError(f"{target if used else source} has no text.")
        return cls(name, (source, target), options.encoding, max(used, other_used))

    @property
    def fingerprint(self) -> str:
        return " ".join([*map(digest, self.paths), self.encoding])

    def sides(self) -> list[Iterator[str]]:
        lines = (_lines(path, self.encoding) for path in self.paths)
        return [itertools.islice(side, self.count) for side in lines]


def two_sides(data: Any, name: str) -> tuple[Source, Source]:
    """Of two paths, a list of pairs, or a table with the columns `source` and `target`."""
    if isinstance(data, tuple) and all(isinstance(side, str | os.PathLike) for side in data):
        if len(data) != 2:
            raise UserError(f"{name} has {len(data)} paths. Give the source's and the target's.")
        return os.path.expanduser(data[0]), os.path.expanduser(data[1])
    if isinstance(data, list) and all(
        isinstance(pair, tuple | list) and len(pair) == 2 for pair in data
    ):
        data = [{"source": source, "target": target} for source, target in data]
    table = read_table(as_source(data, name), names=("source", "target"))
    _, cells = table.cells(table.rows)
    source, target = (
        Frame(f"{name} ({side})", [{"text": str(cell)} for cell in cells[table.find(side)]])
        for side in ("source", "target")
    )
    return source, target


def _lines(side: Source, encoding: str) -> Iterator[str]:
    return read_lines(side, encoding) if isinstance(side, str) else (r["text"] for r in side.rows)


def _count(path: Source, encoding: str) -> tuple[int, int]:
    """All the lines, and those up to the last that isn't blank."""
    lines = used = 0
    for lines, line in enumerate(_lines(path, encoding), start=1):
        used = lines if line.strip() else used
    return lines, used


def warn_if_misspelt(text: ParallelText, tokenizer: Tokenizer) -> None:
    """A vocabulary that loses case, accents or spacing suits an encoder, but not a writer."""
    sample = itertools.islice(filter(str.strip, text.sides()[1]), _LINES_TO_SPELL)
    lines = [" ".join(line.split()) for line in sample]
    spelt = (tokenizer.decode(ids.tolist()).strip() for ids in tokenizer.encode(lines))
    changed = [pair for pair in zip(lines, spelt, strict=True) if pair[0] != pair[1]]
    if len(changed) > _HIGH_MISSPELT_SHARE * len(lines):
        before, after = min(changed, key=lambda pair: len(pair[0]))
        logger.warning(
            f"The vocabulary changes {len(changed):,} of the first {len(lines):,} lines of "
            f'{text.paths[1]}: "{before:.200}" becomes "{after:.200}". Translations will be '
            "written, and scored, in that way."
        )


def encode_pairs(
    text: ParallelText, tokenizer: Tokenizer, length: int
) -> tuple[Pairs, list[Facts]]:
    """Leaves out a pair that is too long, since cutting it would teach the model to omit words."""
    sides = [tokenizer.encode(lines) for lines in text.sides()]
    lengths = np.stack([side.lengths for side in sides])
    is_empty, is_long = lengths.min(0) == 0, lengths.max(0) >= length
    kept = np.flatnonzero(~is_empty & ~is_long)
    faults = [
        (is_empty & (lengths.max(0) > 0), "have text on one side only", "Align the two files"),
        (is_long & ~is_empty, f"are over --max_seq_length={length} tokens", "Raise that limit"),
    ]
    names = " and ".join(map(str, text.paths))
    for rows, reason, remedy in faults:
        found = f"{names}: {rows.sum():,} of {len(rows):,} pairs {reason}"
        found += f", the first on line {rows.argmax() + 1}."
        if text.name == "train" and 0 < len(kept) < rows.sum():
            raise UserError(f"{found} Most of the text would not be learnt. {remedy}.")
        if rows.any():
            logger.warning(f"{found} They are left out of the loss.")
    if not len(kept):
        raise UserError(f"{names} hold no pair of sentences that can be used.")
    facts = []
    for role, path, side in zip(("source", "target"), text.paths, sides, strict=True):
        own = describe(
            f"{text.name} {role}", str(path), tokenizer, [side], side.lengths + 1, length
        )
        facts.append(own | {"Cut": f"nothing; the loss leaves out {is_long.sum():,} long pairs"})
    return Pairs(tokenizer, *(side.take(kept) for side in sides)), facts
