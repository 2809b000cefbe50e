"""Integer addition: the reference's three rescalings, and one multiply-add to replace them."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tvm_rnn.arithmetic.fixed_point import INT32_MAX, Ints, Multiplier

_NUDGES = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda d: abs(d[0]) + abs(d[1]))


@dataclass(frozen=True)
class Rescalings:
    """Both operands are raised by `headroom` bits and brought to one scale; then their sum is."""

    headroom: int
    a: Multiplier
    b: Multiplier
    result: Multiplier

    @staticmethod
    def of(scales: NDArray[Any], dtype: DTypeLike) -> Rescalings:
        a, b, y = np.moveaxis(scales.astype(np.float64), -1, 0)
        headroom = 15 if np.dtype(dtype) == np.int16 else 20
        common = 2 * np.maximum(a, b)
        factors = (a / common, b / common, common / (2**headroom * y))
        return Rescalings(headroom, *map(Multiplier.of, factors))

    def apply(self, a: Ints, sign: int, b: Ints) -> Ints:
        """Operands and result are without their zero points. `sign` is -1 to subtract."""
        left, right = self.a.apply(a << self.headroom), self.b.apply(b << self.headroom)
        return self.result.apply(left + sign * right)


def linear_shift(scales: NDArray[Any]) -> int:
    """The most fraction bits with which `a * A + b * B + C` fits 32 bits for any int8 a and b."""
    with np.errstate(over="ignore"):
        largest = min(float(((scales[..., 0] + scales[..., 1]) / scales[..., 2]).max()), 2.0**64)
    return int(np.floor(np.log2(INT32_MAX / (257 * largest + 130))))


@lru_cache(maxsize=4096)  # a search within a budget generates the same pass many times
def linear_form(
    operand_scales: tuple[float, ...],
    zero_points: tuple[int, ...],
    sign: int,
    values: tuple[range, range],
    shift: int,
) -> tuple[int, int, int] | None:
    """Find A, B and C for which `saturate((a * A + b * B + C) >> shift)` is the int8 reference.

    The answer is proved for every pair of the given operand values. `sign` is -1 to subtract.
    None means that the reference's own rounding puts some pair off every such line.
    """
    scales, (za, zb, zy) = np.array(operand_scales, np.float32), zero_points
    a, b = (np.arange(each.start, each.stop) for each in values)
    steps = Rescalings.of(scales, np.int8)
    y = np.clip(steps.apply((a - za)[:, None], sign, b - zb) + zy, -128, 127)

    ratios = scales[:2].astype(np.float64) / float(scales[2]) * 2**shift
    slope_a, slope_b = round(ratios[0]), sign * round(ratios[1])
    # Each pair bounds C from below and above, unless it saturates on that side.
    floor = (y << shift) - (a * slope_a)[:, None] - b * slope_b
    lows = np.where(y > -128, floor, INT32_MAX * -2)
    highs = np.where(y < 127, floor + (1 << shift) - 1, INT32_MAX * 2)
    reach = 2 * 2 * 2 * 128  # how far nudging both slopes can move two bounds against each other
    tight_low, tight_high = (
        np.nonzero(lows >= lows.max() - reach),
        np.nonzero(highs <= highs.min() + reach),
    )
    for da, db in _NUDGES:
        low = int((lows[tight_low] - a[tight_low[0]] * da - b[tight_low[1]] * db).max())
        high = int((highs[tight_high] - a[tight_high[0]] * da - b[tight_high[1]] * db).min())
        offset = min(max(low, 0), high)
        peak = 128 * (abs(slope_a + da) + abs(slope_b + db)) + abs(offset)
        if low <= high and peak <= INT32_MAX:
            return slope_a + da, slope_b + db, offset
    return None
