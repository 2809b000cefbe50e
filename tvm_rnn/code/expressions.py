"""C expressions over the lanes of a pass, with the range of values that each can take.

The ranges decide which saturations and which slow general forms can be left out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import IntEnum

from tvm_rnn.code.c_text import literal


class Binding(IntEnum):
    """How tightly an expression holds together."""

    LOOSE = 0
    SUM = 1
    PRODUCT = 2
    ATOM = 3


@dataclass(frozen=True)
class Expr:
    code: str
    low: float = -math.inf
    high: float = math.inf
    #: A plain C scalar, the same in every lane.
    uniform: bool = False
    binding: Binding = Binding.ATOM

    @staticmethod
    def number(value: float) -> Expr:
        return Expr(literal(value), value, value, uniform=True)

    def is_number(self, value: float) -> bool:
        return self.uniform and self.low == self.high == value

    def fits(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high

    def within(self, low: float, high: float) -> Expr:
        """The same expression, with a range that is known by other means."""
        return replace(self, low=low, high=high)

    def operand(self, binding: int) -> str:
        return self.code if self.binding >= binding else f"({self.code})"

    def __add__(self, other: Expr) -> Expr:
        if other.is_number(0):
            return self
        if other.uniform and other.low == other.high < 0 and other.code.startswith("-"):
            return self - Expr.number(-other.low)
        return self._join("+", other, Binding.SUM, [self.low + other.low, self.high + other.high])

    def __sub__(self, other: Expr) -> Expr:
        if other.is_number(0):
            return self
        if other.uniform and other.low == other.high < 0 and other.code.startswith("-"):
            return self + Expr.number(-other.low)
        return self._join("-", other, Binding.SUM, [self.low - other.high, self.high - other.low])

    def __mul__(self, other: Expr) -> Expr:
        if other.is_number(1):
            return self
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return self._join("*", other, Binding.PRODUCT, corners)

    def __truediv__(self, other: Expr) -> Expr:
        if other.is_number(1):
            return self
        return self._join("/", other, Binding.PRODUCT, [-math.inf, math.inf])

    def __rshift__(self, bits: int) -> Expr:
        if not bits:
            return self
        code = f"{self.operand(Binding.ATOM)} >> {bits}"
        return Expr(
            code, int(self.low) >> bits, int(self.high) >> bits, self.uniform, Binding.LOOSE
        )

    def shifted(self, bits: Expr) -> Expr:
        """To the right, by a count that may be known only at run time. Its range is not tracked."""
        code = f"{self.operand(Binding.ATOM)} >> {bits.operand(Binding.ATOM)}"
        return Expr(code, -(2**30), 2**30, binding=Binding.LOOSE)

    def low_bits(self, bits: int) -> Expr:
        mask = (1 << bits) - 1
        return Expr(f"{self.operand(Binding.ATOM)} & {mask}", 0, mask, self.uniform, Binding.LOOSE)

    def _join(self, symbol: str, other: Expr, binding: Binding, bounds: list[float]) -> Expr:
        if any(math.isnan(bound) for bound in bounds):
            bounds = [-math.inf, math.inf]
        code = f"{self.operand(binding)} {symbol} {other.operand(binding + 1)}"
        return Expr(code, min(bounds), max(bounds), self.uniform and other.uniform, binding)
