"""Sums, products, quotients and extremes, of floats and of plain integers."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.dtypes import BOOL, DType, Range
from tvm_rnn.ir.graph import Array, Node, Value
from tvm_rnn.ir.operator import IntegerForm, ZeroIf
from tvm_rnn.ops.base import Elementwise


class Arithmetic(Elementwise):
    arity = 2
    blends = True

    def result_type(self, *operands: DType) -> DType:
        if operands[0] is BOOL:
            raise TvmRnnError("it does arithmetic on truth values; cast them first")
        return operands[0]


class Sum(Arithmetic):
    #: Of the second operand.
    sign: ClassVar[int]
    zero_if = ZeroIf.ALL
    integer_form = IntegerForm.SUM

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range.of(*(a + self.sign * b for a in operands[0] for b in operands[1]))


class Add(Sum):
    name = "add"
    compute = np.add
    sign = 1
    is_commutative = True


class Subtract(Sum):
    name = "subtract"
    compute = np.subtract
    sign = -1


class Multiply(Arithmetic):
    name = "multiply"
    compute = np.multiply
    is_commutative = True
    zero_if = ZeroIf.ANY
    integer_form = IntegerForm.PRODUCT

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range.of(*(a * b for a in operands[0] for b in operands[1]))


class Divide(Arithmetic):
    """Between integers it truncates, and gives 0 for a divisor of zero."""

    name = "divide"
    stays_finite = False
    zero_if = ZeroIf.FIRST
    integer_form = IntegerForm.QUOTIENT

    def compute(self, a: Array, b: Array) -> Array:
        return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)

    def bounds(self, node: Node, *operands: Range) -> Range:
        a, b = operands
        peak = a.peak // max(b.low, -b.high, 1)
        return Range(0 if min(a.low, b.low) >= 0 else -peak, peak)


class Remainder(Arithmetic):
    """What a quotient that is rounded towards zero leaves. An integer zero leaves all."""

    name = "remainder"
    blends = False
    stays_finite = False

    def compute(self, a: Array, b: Array) -> Array:
        return np.where((b == 0) & (a.dtype.kind != "f"), a, np.fmod(a, b))

    def bounds(self, node: Node, *operands: Range) -> Range:
        a, b = operands
        peak = a.peak if b.low <= 0 <= b.high else b.peak - 1
        return Range(max(min(a.low, 0), -peak), min(max(a.high, 0), peak))


class Extreme(Elementwise):
    """It compares stored values, and gives NaN if either is."""

    arity = 2
    is_commutative = True
    blends = True
    integer_form = IntegerForm.BOUND

    @property
    def opposite(self) -> Extreme:
        return maximum if isinstance(self, Minimum) else minimum


class Minimum(Extreme):
    name = "minimum"
    compute = np.minimum

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range(*map(min, *operands))


class Maximum(Extreme):
    name = "maximum"
    compute = np.maximum

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range(*map(max, *operands))


class Absolute(Elementwise):
    name = "abs"
    arity = 1
    compute = np.abs
    zero_if = ZeroIf.ALL
    integer_form = IntegerForm.SELECTION

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range(0, operands[0].peak)


add, subtract, multiply, divide, remainder = Add(), Subtract(), Multiply(), Divide(), Remainder()
minimum, maximum, absolute = Minimum(), Maximum(), Absolute()


def clamp(x: Value, low: float | None, high: float | None) -> Value:
    """Bound the stored values of `x`, whether they are integers or floats."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)
