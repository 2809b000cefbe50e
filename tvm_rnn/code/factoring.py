"""Tables of [trip, unit] as a column times a row, which a pass multiplies out as it goes.

An unrolled integer layer has its own scales on every step, and so its own multipliers and biases
for every row. Each form is checked against the whole table, and is None unless it is exact.
"""

import numpy as np

from tvm_rnn.arithmetic.fixed_point import Ints, Multiplier
from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.lanes import Lanes
from tvm_rnn.ir.graph import Array

#: A trip whose biases lie further from the usual ones keeps a row of its own. The first often
#: does, since a converter folds the initial state into it.
_MAX_DEVIATION = 4


def _varies_both_ways(table: Ints) -> bool:
    return bool((table != table[:1]).any() and (table != table[:, :1]).any())


def multiplier(
    lanes: Lanes, name: str, per_trip: Array, per_unit: Array, wanted: Multiplier
) -> tuple[Expr, Expr] | None:
    """The mantissa and the shift of `wanted`, which is the product of the two, rounded."""
    if not _varies_both_ways(wanted.mantissa):
        return None
    (column, trip_shift), (scales, unit_shift) = np.frexp(per_trip), np.frexp(per_unit)
    whole, rest = np.divmod(column * 2**32, 1)
    high, low, row = (x.astype(np.uint64) for x in (whole, rest * 2**32, scales * 2**32))
    product = high * row + (low * row >> 32)
    carry = (product >> 63).astype(np.int64)
    mantissa = ((product >> (31 + carry).astype(np.uint64)) + 1) >> 1
    shift = trip_shift + unit_shift - 1 + carry
    if (mantissa != wanted.mantissa).any() or (shift != wanted.shift).any():
        return None

    words = {"row_scale": row, "scale_high": high, "scale_low": low}
    parts = [lanes.parameter(f"{name}_{part}", x.astype(np.int32)) for part, x in words.items()]
    shifts = lanes.parameter(f"{name}_row_shift", unit_shift - unit_shift.max())
    shifts += lanes.parameter(f"{name}_step_shift", trip_shift + unit_shift.max() - 1)
    return lanes.call("product_mantissa", *parts), lanes.call("product_carry", *parts) + shifts


def biases(lanes: Lanes, name: str, input_scales: Array, wanted: Ints) -> Expr | None:
    """One real bias for each unit, rounded to the scale of each trip's sums."""
    if not _varies_both_ways(wanted) or len(input_scales) != len(wanted):
        return None
    deviations = wanted - np.median(wanted * input_scales, axis=0) / input_scales
    usual = np.abs(deviations).max(1) <= _MAX_DEVIATION
    if 4 * usual.sum() < 3 * len(wanted):
        return None
    gains = np.rint(input_scales[usual].min() / input_scales * (2**31 - 1)) * usual[:, None]
    usual &= gains.ravel() > 0
    # Each rounded bias confines the real one to an interval. Take the middle of what they share,
    # or the edge of one where they share nothing.
    low, high = ((wanted[usual] + half) / gains[usual] for half in (-0.5, 0.5))
    real = np.maximum((low.max(0) + high.min(0)) / 2, low.max(0) + 2.0**-41)
    shift = min(-1 - int(np.frexp(np.abs(real).max())[1]), 30)
    if shift < 1:
        return None
    row, column = np.rint(real * 2.0 ** (32 + shift)).astype(np.int64), gains.astype(np.int64)
    # A converter rounds in float32, so a few biases are one off.
    corrections = wanted - (((row * column >> 32) + (1 << shift - 1)) >> shift)

    parts = lanes.parameter(f"{name}_real_bias", row), lanes.parameter(f"{name}_gain", column)
    total = lanes.call("rescale_once", *parts, shift)
    total += lanes.parameter(f"{name}_bias_fix", corrections * usual[:, None])
    return total + lanes.parameter(f"{name}_odd_bias", corrections * ~usual[:, None])
