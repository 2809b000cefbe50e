"""Fixed-point formulas on int32 tensors, for operators whose reference is more than a rescaling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import INT32_MAX, Multiplier, multiply_q31, q31
from tvm_rnn.arithmetic.transcendental import FIRST_GUESS
from tvm_rnn.ir.dtypes import INT8, INT32, DType
from tvm_rnn.ir.graph import Array, Graph, Value, constant
from tvm_rnn.ir.interpreter import evaluate


@dataclass(frozen=True)
class Int:
    """An int32 tensor. Constants fold, so one formula both fills a table and runs on the device."""

    value: Value

    @staticmethod
    def of(x: Int | int | Array) -> Int:
        return x if isinstance(x, Int) else Int(constant(x, INT32))

    def _with(self, op: ops.Elementwise, other: Int | int) -> Int:
        return Int(op(self.value, Int.of(other).value))

    def __add__(self, other: Int | int) -> Int:
        return self._with(ops.add, other)

    def __sub__(self, other: Int | int) -> Int:
        return self._with(ops.subtract, other)

    def __mul__(self, other: Int | int) -> Int:
        return self._with(ops.multiply, other)

    def __abs__(self) -> Int:
        return Int(ops.absolute(self.value))

    def __rshift__(self, bits: int) -> Int:
        return (self - (1 << bits - 1)).rounded(bits)

    def over(self, divisor: Int | int) -> Int:
        """Rounded towards zero."""
        return self._with(ops.divide, divisor)

    def over_rounding(self, divisor: Int | int) -> Int:
        """By positive numbers, with ties rounded away from zero."""
        half = Int.of(divisor).over(2)
        return (self + self.if_below(0, half * -1, half)).over(divisor)

    def rounded(self, bits: int) -> Int:
        """Divided by `2**bits`, with ties rounded up."""
        return self.times(2 ** (31 - bits))

    def times(self, fraction: Int | int) -> Int:
        """`self * fraction / 2**31`, with ties rounded up."""
        other = Int.of(fraction)
        if self.value.is_constant and other.value.is_constant:
            return Int.of(multiply_q31(self.value.array, other.value.array))
        if isinstance(fraction, int):
            factor = Multiplier(np.array(abs(fraction)), np.array(0))
            return Int(ops.rescale((self if fraction >= 0 else self * -1).value, factor))
        # There is no wider type, so both are cut into signed halves.
        a, b = self.rounded(16), other.rounded(16)
        a_rest, b_rest = self - a * 2**16, other - b * 2**16
        return a * b * 2 + (a * b_rest + a_rest * b + (a_rest * b_rest >> 16)).rounded(15)

    def clamped(self, low: int | None, high: int | None) -> Int:
        return Int(ops.clamp(self.value, low, high))

    def if_below(self, limit: Int | int, then: Int | int, otherwise: Int | int) -> Int:
        condition = ops.less(self.value, Int.of(limit).value)
        choices = [Int.of(choice).value for choice in (then, otherwise)]
        return Int(ops.select(condition, *choices))

    def count_reached(self, thresholds: Sequence[int]) -> Int:
        return sum((self.if_below(threshold, 0, 1) for threshold in thresholds), Int.of(0))

    def power_of_two(self) -> Int:
        """Of an exponent from 0 to 30."""
        if self.value.is_constant:
            return Int.of(1 << self.value.array)
        table = 1 << np.clip(np.arange(-128, 128, dtype=np.int32), 0, 30)
        return Int(ops.lookup(ops.cast(self.value, INT8), table))

    def saturated(self, dtype: DType) -> Value:
        return ops.cast(self.clamped(*dtype.limits).value, dtype)


def of_stored(x: Value, formula: Callable[[Value], Value]) -> Value:
    """An element-wise formula. Of int8 it is run now on every input, and becomes a table."""
    if x.dtype != INT8:
        return formula(x)
    (table,) = evaluate(Graph([], [formula(constant(np.arange(-128, 128), INT8))]), [])
    return ops.lookup(x, table[0])


def one_over_one_plus(x: Int) -> Int:
    """In Q0.31, by three Newton steps in Q2.29."""
    half = (x >> 1) + 2**30
    guess = half.times(FIRST_GUESS[1]) + FIRST_GUESS[0]
    for _ in range(3):
        guess += guess.times(Int.of(2**29) - half.times(guess)) * 4
    return guess.if_below(2**30, guess * 2, INT32_MAX)


def inverse_root(n: Int) -> Int:
    """`2**20 / sqrt(n)` for `n` from 1 to 2**16, by five Newton steps in Q3.28."""
    pairs = Int.of(13) - n.count_reached([2**bits for bits in range(3, 17, 2)])
    half, root = n * (pairs * 2 - 2).power_of_two(), Int.of(2**28)
    for _ in range(5):
        cube = root.times(root).times(root) * 64
        root = (root.times(3 * 2**27) - half.times(cube)) * 8
    unit = (Int.of(22) - pairs).power_of_two()
    return n.if_below(2, 2**20, root.times(q31(0.5**0.5)).over_rounding(unit))


def logarithm(x: Int) -> Int:
    """Of a value in Q12.19 that is at least 1, in Q5.26.

    `x` is `r` times a power of sqrt(2), with `r` near 2**-0.25, where a rational function fits.
    """
    centre, root = q31(2**-0.25), q31(2**-0.5)
    octaves = x.count_reached([2**bits for bits in range(20, 31)])
    mantissa = x * (Int.of(11) - octaves).power_of_two()
    shrunk, octave_start = x.times(root), (octaves + 19).power_of_two()
    r = shrunk.if_below(octave_start, mantissa.times(root) * 2, mantissa)
    quarters = octaves * 4 + shrunk.if_below(octave_start, 1, 3)

    p, q = (r - centre).rounded(1) + centre, (r - centre) * 2
    square, k = q.times(q), 2**0.25
    numerator = q.times(r) + q.times(square).times(q31(11 / 240 * k))
    slope = q + square.times(q31(k / 20)) + q31(2 / k - k)
    inverse = one_over_one_plus(p.times(slope) + q.times(q31(k / 4)))
    whole = (quarters * 2**23).times(q31(np.log(2)))
    return (whole + numerator.over_rounding(2**6).times(inverse)) * 2
