"""Cover the weights that are not zero with blocks, and find the blocks that do so most cheaply.

Blocks lie on no grid. They start at any row and column that their kernel allows, so they also fit
bands, and gates that were pruned apart and then joined.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import add
from typing import NamedTuple

import numpy as np

from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.graph import Array
from tvm_rnn.targets.sparse_variants import SPARSE_VARIANTS, Block, SparseVariant
from tvm_rnn.targets.weights import round_up

#: An index has halfwords. A kernel may read a vector of them beyond its last.
_MAX_SIDE, _INDEX_OVERREAD = 2**16 - 1, 8
#: With fewer zeros, or a smaller share of them, no kernel gains, so none is tried.
_MIN_ZEROS, _MIN_ZERO_SHARE = 256, 0.3
_MAX_BLOCK_ROWS = max(block.rows for variant in SPARSE_VARIANTS for block in variant.blocks)


def sparse_variant(name: object) -> SparseVariant | None:
    return next((variant for variant in SPARSE_VARIANTS if variant.name == name), None)


@dataclass(frozen=True)
class Sparsity:
    """All that the speed and the size of a kernel that skips zeros depend on."""

    kernel: str
    block: Block
    passes: int
    #: Of all passes together.
    trips: int

    @property
    def variant(self) -> SparseVariant:
        variant = sparse_variant(self.kernel)
        if variant is None or self.block not in variant.blocks:
            raise ValueError(f"no kernel {self.kernel} takes blocks of {self.block}")
        return variant

    @property
    def cost(self) -> float:
        """The weights that the dense kernel gets through in the same time."""
        variant, block = self.variant, self.block
        passes = variant.costs.call + self.passes * variant.pass_cost(block)
        return passes + self.trips * variant.trip_cost(block)

    @property
    def stored_weights(self) -> int:
        return self.trips * self.block.rows * self.variant.trip_columns(self.block)

    def nbytes(self, weights: DType) -> int:
        index = 2 * self.passes + self.trips * self.variant.trip_blocks(self.block)
        return self.stored_weights * weights.itemsize + 2 * index

    def example(self, rows: int, columns: int, generator: np.random.Generator) -> Array:
        """Which weights to keep, for a matrix that is about as much work."""
        grid = math.ceil(rows / self.block.rows), math.ceil(columns / self.block.width)
        kept = generator.random(grid) < self.stored_weights / (rows * columns)
        return np.kron(kept, np.ones(self.block, bool))[:rows, :columns]


class _Pattern(NamedTuple):
    """Which weights of a matrix are not zero, as a key for caches: a search schedules it often."""

    rows: int
    columns: int
    bits: bytes

    @staticmethod
    def of(matrix: Array) -> _Pattern:
        return _Pattern(len(matrix), matrix.shape[1], np.packbits(matrix != 0).tobytes())

    @property
    def kept(self) -> Array:
        flat = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=self.rows * self.columns)
        return flat.reshape(self.rows, self.columns).astype(bool)


def ways_to_skip(matrix: Array, variants: Sequence[SparseVariant]) -> Sequence[Sparsity]:
    """One for each block of these kernels, the quickest first; none if it has few zeros."""
    zeros = matrix.size - np.count_nonzero(matrix)
    if zeros < max(_MIN_ZEROS, _MIN_ZERO_SHARE * matrix.size) or max(matrix.shape) > _MAX_SIDE:
        return ()
    return _ways(_Pattern.of(matrix), tuple(variant.name for variant in variants))


@lru_cache(1024)
def _ways(pattern: _Pattern, kernels: Sequence[str]) -> Sequence[Sparsity]:
    found = (
        Sparsity(variant.name, block, len(passes), sum(each.trips for each in passes))
        for variant in SPARSE_VARIANTS
        if variant.name in kernels
        for block in variant.blocks
        if block.width <= pattern.columns
        for passes in [_passes(pattern, variant.name, block)]
    )
    return sorted(found, key=lambda each: each.cost)


class _Pass(NamedTuple):
    rows: range
    trips: int


@lru_cache(256)
def _passes(pattern: _Pattern, kernel: str, block: Block) -> list[_Pass]:
    """The cheapest cut of the rows. A pass may take fewer than its block has, to get in step."""
    variant, rows = Sparsity(kernel, block, 0, 0).variant, pattern.rows
    counts = _block_counts(pattern, block.width, variant.alignment(block.width))
    trips = -(-counts[:, : block.rows] // variant.trip_blocks(block))
    costs = (trips * variant.trip_cost(block) + variant.pass_cost(block)).tolist()
    # From each row to the end, and the rows of the first pass on that way.
    least, heights = [0.0] * (rows + 1), [0] * rows
    for row in reversed(range(rows)):
        totals = list(map(add, costs[row], least[row + 1 : row + 1 + block.rows]))
        least[row] = min(totals)
        heights[row] = len(totals) - totals[::-1].index(least[row])
    passes, row = [], 0
    while row < rows:
        passes.append(_Pass(range(row, row + heights[row]), int(trips[row, heights[row] - 1])))
        row += heights[row]
    return passes


@lru_cache(8)
def _block_counts(pattern: _Pattern, width: int, alignment: int) -> Array:
    """By first row and by height less one: how many `_starts` those rows have together."""
    rows, heights = np.arange(pattern.rows), np.arange(_MAX_BLOCK_ROWS)
    counts, covered = np.zeros((2, pattern.rows, _MAX_BLOCK_ROWS), np.int32)
    for column, kept in enumerate(pattern.kept.T):
        below = np.minimum.accumulate(np.where(kept, rows, _MAX_SIDE + _MAX_BLOCK_ROWS)[::-1])[::-1]
        begins = ((below - rows)[:, None] <= heights) & (covered <= column)
        counts += begins
        covered[begins] = column - column % alignment + width
    return np.asarray(counts)


def _starts(kept: Array, width: int, alignment: int) -> Iterator[int]:
    """Of the fewest blocks that cover these columns: each as late as it can be."""
    covered = 0
    for column in np.flatnonzero(kept).tolist():
        if column >= covered:
            yield (start := column - column % alignment)
            covered = start + width


class Blocked(NamedTuple):
    """A matrix as a kernel reads it."""

    sparsity: Sparsity
    weights: Array
    places: Array
    #: With those that the last pass writes beyond the matrix.
    padded_rows: int


def pack_blocks(variant: SparseVariant, block: Block, input_type: DType, matrix: Array) -> Blocked:
    alignment, side_by_side = variant.alignment(block.width), variant.trip_blocks(block)
    passes = _passes(_Pattern.of(matrix), variant.name, block)
    last = round_up(matrix.shape[1], alignment) - block.width
    trips = sum(each.trips for each in passes)
    blocks = np.zeros((max(trips, 1) * side_by_side, *block), matrix.dtype)
    index, done = list[int](), 0
    for each in passes:
        part = matrix[each.rows.start : each.rows.stop]
        starts = list(_starts((part != 0).any(0), block.width, alignment))
        for stored, start in zip(blocks[done:], starts, strict=False):
            # A block moves back rather than read beyond the input, and has zeros where it overlaps.
            weights, shift = part[:, start : start + block.width], max(start - last, 0)
            stored[: len(part), shift : shift + weights.shape[1]] = weights
        starts += starts[-1:] * (each.trips * side_by_side - len(starts))
        index += [each.trips, each.rows.start, *(min(start, last) for start in starts)]
        done += len(starts)
    by_trip = blocks.reshape(-1, side_by_side, *block).swapaxes(1, 2)
    return Blocked(
        Sparsity(variant.name, block, len(passes), trips),
        variant.pack(input_type, by_trip.reshape(-1, variant.trip_columns(block)), block.rows),
        np.array(index + [0] * _INDEX_OVERREAD, np.uint16),
        passes[-1].rows.start + block.rows,
    )
