"""The batch layout. Dense layers see one list of real tokens; only attention sees rows.

Sizes: T token slots, R rows of L cells, K entries of a target. Each rounds up to one of a few
values, since XLA compiles once for each shape. Batches are built with numpy, and the same tuples
hold tensors inside a step.
"""

import bisect
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bert.ragged import Ragged, blocks, ranges

FILLER = -1
LONG_ROW = 512  # attention takes longer rows a part at a time


class Tokens(NamedTuple):
    ids: Any  # [T]
    segments: Any  # [T]
    positions: Any  # [T]; restart with each sequence
    sequence: Any  # [T]; attention stays within one; FILLER marks a slot with no token
    grid: Any  # [R, L] -> slot; a spare cell points at a filler slot
    cells: Any  # [T] -> cell of the flat grid; None where the grid is a plain reshape
    states: Any = None  # [T, width] after the frozen layers, where training keeps those


class Target(NamedTuple):
    slots: Any  # [K]; the tokens that a head reads
    labels: Any  # [K, ...]
    weights: Any  # [K]; filler weighs 0
    leaders: Any  # [K]; the index of its example's first entry, for heads that pool entries


class Batch(NamedTuple):
    tokens: Tokens
    targets: dict[str, Target]  # one for each loss term
    noise: Any  # [T] uint32 from which dropout derives; None outside training
    source: "Batch | None" = None  # what an encoder-decoder reads, in the same rows


class Labels(NamedTuple):
    """One loss term. Each field has a row for each example, of the same length in all three."""

    positions: Ragged  # which of the example's tokens
    labels: Ragged
    weights: Ragged

    @classmethod
    def at(cls, positions: Ragged, labels: Any = None, weights: Any = None) -> "Labels":
        """Labels default to zeros, as for prediction, and weights to ones."""
        count = len(positions.values)
        return cls(
            positions,
            positions.with_values(np.zeros(count, np.int32) if labels is None else labels),
            positions.with_values(np.ones(count, np.float32) if weights is None else weights),
        )


@dataclass(frozen=True)
class Examples:
    """Encoded examples, indexable. Each is one sequence, or several windows end to end."""

    ids: Ragged
    segments: Ragged
    targets: Mapping[str, Labels]
    windows: Ragged | None = None  # the lengths of each example's sequences
    source: "Examples | None" = None  # what an encoder-decoder reads
    divisible: bool = False  # outside training, an example's windows need not share a batch
    states: Ragged | None = None  # each token's after the frozen layers; `Feed` adds them to a draw

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def sequence_lengths(self) -> np.ndarray:
        return self.ids.lengths if self.windows is None else self.windows.values

    @property
    def mean_length(self) -> float:
        return len(self.ids.values) / len(self)

    def take(self, indices: np.ndarray) -> "Examples":
        targets = {
            name: Labels(*(field.take(indices) for field in labels))
            for name, labels in self.targets.items()
        }
        windows = None if self.windows is None else self.windows.take(indices)
        source = None if self.source is None else self.source.take(indices)
        ids, segments = self.ids.take(indices), self.segments.take(indices)
        return Examples(ids, segments, targets, windows, source, self.divisible)

    def divided(self, tokens: int) -> "Examples":
        """Splits each example of over `tokens` between its windows, keeping everything in order."""
        windows = self.windows
        if not self.divisible or windows is None or self.ids.lengths.max(initial=0) <= tokens:
            return self
        starts = np.r_[0, np.cumsum(windows.values)]
        offsets = starts[:-1] - self.ids.bounds[windows.row_of_value]
        firsts = np.union1d(windows.bounds, np.flatnonzero(np.diff(offsets // tokens)) + 1)
        bounds, targets = starts[firsts], {}
        for name, (positions, labels, weights) in self.targets.items():
            places = positions.values + self.ids.bounds[positions.row_of_value]
            own = Ragged(places, np.searchsorted(places, bounds))
            shifted = own.with_values(places - bounds[own.row_of_value])
            targets[name] = Labels.at(shifted, labels.values, weights.values)
        ids, segments = (Ragged(field.values, bounds) for field in (self.ids, self.segments))
        return Examples(ids, segments, targets, Ragged(windows.values, firsts))

    def draw(self, indices: np.ndarray, keys: np.ndarray) -> "Examples":
        return self.take(indices)

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(b"" if self.source is None else self.source.fingerprint.encode())
        for field in (self.ids, self.segments, *sum(self.targets.values(), ())):
            for rows in blocks(field.values.shape):
                digest.update(np.ascontiguousarray(field.values[rows]).data)
            digest.update(field.bounds.data)
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Shapes:
    """How coarsely sizes round up: finer wastes less arithmetic, and coarser compiles less."""

    sizes_per_doubling: int
    row_length: int | None = None  # if set, slots are whole rows of this length

    def round_up(self, size: int, least_step: int = 1) -> int:
        step = max(2 ** int(size).bit_length() // (2 * self.sizes_per_doubling), least_step)
        return max(-(-int(size) // step), 1) * step

    def round_row(self, length: int) -> int:
        """Rounds coarsely: packing fills a row's spare cells, and each long length is traced."""
        if length > LONG_ROW:
            return Shapes(2).round_up(length, LONG_ROW)
        return Shapes(max(self.sizes_per_doubling // 8, 1)).round_up(length, 8)


def make_batch(examples: Examples, shapes: Shapes, keys: np.ndarray | None = None) -> Batch:
    """`keys` holds a uint32 for each example, which alone decides that example's dropout."""
    lengths = examples.sequence_lengths
    if examples.source is not None:  # both sides of a pair start at the same cell
        lengths = np.maximum(lengths, examples.source.sequence_lengths)
    row_length = shapes.row_length or shapes.round_row(lengths.max(initial=1))
    return _batch(examples, shapes, _pack(lengths, row_length), row_length, keys)


def _batch(
    examples: Examples, shapes: Shapes, starts: np.ndarray, row_length: int, keys: np.ndarray | None
) -> Batch:
    tokens, slots = _lay_out(examples, shapes, starts, row_length)
    targets = {
        name: _target(labels, slots, len(tokens.ids), examples.ids.bounds, shapes)
        for name, labels in examples.targets.items()
    }
    noise = source = None
    if keys is not None:
        noise = np.zeros(len(tokens.ids), np.uint32)
        noise[slots] = ranges(keys, examples.ids.lengths)
    if examples.source is not None:
        source = _batch(
            examples.source, shapes, starts, row_length, None if keys is None else ~keys
        )
    return Batch(tokens, targets, noise, source)


def _lay_out(
    examples: Examples, shapes: Shapes, starts: np.ndarray, row_length: int
) -> tuple[Tokens, np.ndarray]:
    """The tokens, and the slot that each of `examples.ids.values` went to."""
    lengths = examples.sequence_lengths
    count = int(lengths.sum())
    rows = shapes.round_up(starts.max(initial=0) // row_length + 1)
    cell_count = rows * row_length
    real_cells = ranges(starts, lengths)

    slot_count = shapes.round_up(count + 1, 16)
    if shapes.row_length or slot_count >= cell_count:
        slot_count, slots = cell_count, real_cells
        grid = cells = np.arange(cell_count, dtype=np.int32)
    else:
        slots = np.arange(count)
        grid = _scatter(slots, real_cells, cell_count, fill=count)
        cells = _scatter(real_cells, slots, slot_count, fill=grid.argmax())
    states = None
    if examples.states is not None:
        states = np.zeros(
            (slot_count, examples.states.values.shape[1]), examples.states.values.dtype
        )
        states[slots] = examples.states.values
    tokens = Tokens(
        ids=_scatter(examples.ids.values, slots, slot_count),
        segments=_scatter(examples.segments.values, slots, slot_count),
        positions=_scatter(ranges(0, lengths), slots, slot_count),
        sequence=_scatter(np.repeat(np.arange(len(lengths)), lengths), slots, slot_count, FILLER),
        grid=grid.reshape(rows, row_length),
        cells=None if shapes.row_length else cells,
        states=states,
    )
    return tokens, slots


def _pack(lengths: np.ndarray, row_length: int) -> np.ndarray:
    """Each sequence's first cell. The longest go first, each into the fullest row that fits."""
    starts = np.zeros(len(lengths), np.int64)
    open_rows: list[tuple[int, int]] = []  # (free cells, first free cell), ascending
    end = 0
    for index in np.argsort(-lengths, kind="stable").tolist():
        length = int(lengths[index])
        fit = bisect.bisect_left(open_rows, (length, 0))
        if fit < len(open_rows):
            free, start = open_rows.pop(fit)
        else:
            free, start, end = row_length, end, end + row_length
        starts[index] = start
        bisect.insort(open_rows, (free - length, start + length))
    return starts


def _scatter(values: np.ndarray, places: np.ndarray, size: int, fill: Any = 0) -> np.ndarray:
    result = np.full(size, fill, np.int32)
    result[places] = values
    return result


def _target(
    labels: Labels, slots: np.ndarray, slot_count: int, token_bounds: np.ndarray, shapes: Shapes
) -> Target:
    example = labels.positions.row_of_value
    count = len(example)
    size = shapes.round_up(count, 8)
    if shapes.row_length and 3 * count > len(slots):  # fewer shapes, for little extra work
        size = max(size, slot_count)

    def filled(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, np.zeros((size - count, *values.shape[1:]), values.dtype)])

    return Target(
        slots=filled(slots[token_bounds[example] + labels.positions.values].astype(np.int32)),
        labels=filled(labels.labels.values),
        weights=filled(labels.weights.values),
        leaders=np.r_[labels.positions.bounds[example], count:size].astype(np.int32),
    )
