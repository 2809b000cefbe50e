"""The kernels that skip zeros, each declared once with the blocks that it can walk.

A pass sums one row of blocks. An index says, for each pass, how many trips it makes and which row
it starts at, and then at which column each of its blocks starts. A trip takes one block, or several
narrow ones side by side, and its weights are packed like a small dense matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tvm_rnn.ir.dtypes import INT8
from tvm_rnn.targets.variants import FLOAT_OPERANDS, INT8_OPERANDS, INT16_OPERANDS, Variant
from tvm_rnn.targets.weights import SYMMETRIC_WEIGHTS, Packing


class Block(NamedTuple):
    rows: int
    width: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}"


class Costs(NamedTuple):
    """What each of these takes, where a weight takes 1 in the dense kernel of the same core."""

    weight: float
    block: float
    trip: float
    each_pass: float
    row: float
    #: Beyond what a call of the dense kernel takes.
    call: float = 0


@dataclass(frozen=True, kw_only=True)
class SparseVariant(Variant):
    blocks: tuple[Block, ...]
    costs: Costs
    #: The fewest columns that a trip takes, given the rows.
    least_columns: Callable[[int], int]
    #: A block of this width starts at a multiple of so many columns.
    alignment: Callable[[int], int] = lambda _width: 1
    #: The input is first copied to an aligned buffer of its own type.
    copies_input: bool = False

    def trip_columns(self, block: Block) -> int:
        return max(block.width, self.least_columns(block.rows))

    def trip_blocks(self, block: Block) -> int:
        return self.trip_columns(block) // block.width

    def trip_cost(self, block: Block) -> float:
        weights, costs = block.rows * self.trip_columns(block), self.costs
        return weights * costs.weight + self.trip_blocks(block) * costs.block + costs.trip

    def pass_cost(self, block: Block) -> float:
        return self.costs.each_pass + block.rows * self.costs.row


def _blocks(shapes: str) -> tuple[Block, ...]:
    return tuple(Block(*map(int, shape.split("x"))) for shape in shapes.split())


SPARSE_VARIANTS = [
    SparseVariant(
        "portable.sparse",
        "portable",
        FLOAT_OPERANDS | INT8_OPERANDS | INT16_OPERANDS,
        "portable/sparse.c.j2",
        {},
        blocks=_blocks("4x4 4x2 4x1 2x2 1x8 1x4 1x1"),
        costs=Costs(weight=1.05, block=1.2, trip=1, each_pass=4, row=0.8),
        least_columns=lambda rows: 2 if rows == 1 else 1,
    ),
    SparseVariant(
        "dsp.sparse_float32",
        "dsp",
        FLOAT_OPERANDS,
        "dsp/sparse_float32.c.j2",
        {},
        blocks=_blocks("16x2 16x1 8x4 8x2 8x1 4x8 4x4 4x2 4x1 2x8 2x2 1x8 1x4 1x1"),
        costs=Costs(weight=1.03, block=1.6, trip=1.6, each_pass=4.5, row=0.6),
        least_columns=lambda rows: min(max(8 // rows, 1), 4),
    ),
    SparseVariant(
        "dsp.sparse_int8_pairs",
        "dsp",
        {INT8: SYMMETRIC_WEIGHTS},
        "dsp/sparse_int8_pairs.c.j2",
        {},
        Packing(chunk=2, row_multiple=2, column_multiple=2, paired=True),
        staged=True,
        blocks=_blocks("4x16 4x8 4x4 4x2 4x1 2x8 2x2"),
        costs=Costs(weight=1.03, block=2.5, trip=3.3, each_pass=18, row=2.5),
        least_columns=lambda _rows: 4,
        alignment=lambda width: min(width, 2),
    ),
    SparseVariant(
        "dsp.sparse_bytes",
        "dsp",
        INT8_OPERANDS | INT16_OPERANDS,
        "dsp/sparse_bytes.c.j2",
        {},
        Packing(chunk=4, column_multiple=4, column_order=(0, 2, 1, 3)),
        staged=True,
        blocks=_blocks("4x16 4x4 4x2 4x1 2x2 1x16 1x4 1x1"),
        costs=Costs(weight=1.3, block=2.5, trip=4, each_pass=18, row=1.7),
        least_columns=lambda _rows: 4,
        alignment=lambda width: min(width, 2),
    ),
    SparseVariant(
        "helium.sparse_float32",
        "helium",
        FLOAT_OPERANDS,
        "helium/sparse_float32.c.j2",
        {},
        Packing(row_multiple=4),
        blocks=_blocks("16x4 16x2 16x1 8x4 8x2 8x1 4x4 4x2 4x1"),
        costs=Costs(weight=1, block=5, trip=5, each_pass=30, row=2),
        least_columns=lambda rows: 4 if rows == 4 else 2,
    ),
    SparseVariant(
        "helium.sparse_float32_rows",
        "helium",
        FLOAT_OPERANDS,
        "helium/sparse_float32_rows.c.j2",
        {},
        blocks=_blocks("1x16 1x8 1x4"),
        costs=Costs(weight=1.9, block=5, trip=2, each_pass=45, row=0),
        least_columns=lambda _rows: 8,
    ),
    SparseVariant(
        "helium.sparse_int8",
        "helium",
        INT8_OPERANDS,
        "helium/sparse_integer.c.j2",
        {},
        Packing(chunk=16, column_multiple=4),
        blocks=_blocks("8x16 8x4 8x2 6x16 4x16 4x4 4x2 2x16 1x16"),
        costs=Costs(weight=1, block=7, trip=25, each_pass=110, row=7, call=600),
        least_columns=lambda _rows: 16,
        alignment=lambda width: 1 if width == 16 else width,
        copies_input=True,
    ),
    SparseVariant(
        "helium.sparse_int16",
        "helium",
        INT16_OPERANDS,
        "helium/sparse_integer.c.j2",
        {},
        Packing(chunk=8, column_multiple=2),
        blocks=_blocks("8x8 8x2 8x1 6x8 4x8 4x2 4x1 2x8 1x8"),
        costs=Costs(weight=1, block=3.7, trip=14, each_pass=60, row=4, call=400),
        least_columns=lambda _rows: 8,
        alignment=lambda width: 1 if width == 8 else width,
        copies_input=True,
    ),
]
