"""Sigmoid and tanh by one look into a table, for arithmetic that need match nobody's."""

from typing import ClassVar

import numpy as np

from tvm_rnn.arithmetic import tables
from tvm_rnn.code import requantise
from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.lanes import Lanes
from tvm_rnn.ir.dtypes import Range
from tvm_rnn.ir.graph import Array
from tvm_rnn.ops.fixed_point import OnInt32


class CurveTable(OnInt32):
    """(x): entry `x >> shift` of `tables.direct_curve`, counted from its middle, or an end."""

    arity = 1
    #: The name of the operator that it stands for.
    curve: ClassVar[str]
    shift: int

    @property
    def entries(self) -> Array:
        return tables.direct_curve(self.curve)

    def compute(self, x: Array) -> Array:
        index = (x.astype(np.int64) >> self.shift) + len(self.entries) // 2
        return np.asarray(self.entries.take(index, mode="clip"))

    def in_int32(self, lanes: Lanes, *operands: Expr) -> Expr:
        bits = tables.DIRECT_INDEX_BITS[self.curve]
        # SSAT can shift first. Helium saturates with two shifts, and the second then does both.
        if lanes.count == 1:
            index = requantise.clamp(lanes, operands[0] >> self.shift, *Range.signed(bits))
        else:
            ends = Range.signed(min(bits + self.shift, 32))
            index = requantise.clamp(lanes, operands[0], *ends) >> self.shift
        found = lanes.call(f"{self.curve}_by_table", index)
        return found.within(int(self.entries.min()), int(self.entries.max()))


class SigmoidTable(CurveTable):
    name, curve = "sigmoid_table", "sigmoid"


class TanhTable(CurveTable):
    name, curve = "tanh_table", "tanh"


CURVE_TABLES = {each.curve: each for each in (SigmoidTable, TanhTable)}
