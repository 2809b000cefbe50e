"""Scaling and saturating integers, each in the cheapest form that the ranges allow."""

from collections.abc import Callable, Sequence

import numpy as np

from tvm_rnn.arithmetic.fixed_point import INT32_MAX, INT32_MIN, Ints, Multiplier
from tvm_rnn.code.expressions import Call, Expr
from tvm_rnn.code.lanes import Lanes
from tvm_rnn.ir.dtypes import INT16, DType

_HALF_RANGE = (-(2**30), 2**30 - 1)
_NO_OFFSET = np.zeros((1, 1), np.int64)


def at_most(lanes: Lanes, x: Expr, limit: Expr) -> Expr:
    if x.high <= limit.low:
        return x
    ends = min(x.low, limit.low), min(x.high, limit.high)
    match x.expanded:
        case Call("rnn_max_i32", [inner, floor]):
            # Between two limits, a wider saturation has nothing left to do.
            raw = _unsaturated(inner, floor.low, limit.high)
            x = x if raw is inner else lanes.call("max_i32", raw, floor)
    return lanes.call("min_i32", x, limit).within(*ends)


def at_least(lanes: Lanes, x: Expr, limit: Expr) -> Expr:
    if x.low >= limit.high:
        return x
    return lanes.call("max_i32", x, limit).within(max(x.low, limit.low), max(x.high, limit.high))


def _unsaturated(x: Expr, low: float, high: float) -> Expr:
    """Without its last step, if that only saturates to these limits or wider ones."""
    match x.expanded:
        case Call("rnn_saturate", [inner, bits]) if max(-low, high + 1) <= 2 ** (bits.low - 1):
            return inner
    return x


def add_halfwords(lanes: Lanes, a: Expr, b: Expr) -> Expr:
    """The saturated sum of two int16. Narrowing a vector shifts, rounds and saturates at once."""
    total = a + b
    is_saturated = any(_unsaturated(x, *INT16.limits) is not x for x in (a, b))
    if lanes.count == 1 or not is_saturated:
        return saturate(lanes, total, INT16)

    def narrowed(x: Expr) -> Expr:
        match raw := _unsaturated(x, *INT16.limits).expanded:
            case Call("rnn_shift_round_by", [inner, bits]) if 1 <= bits.low <= 16:
                return lanes.call("narrow_rounded", inner, bits)
        return lanes.call("narrow", x if raw is x.expanded else raw)

    narrow = lanes.call("add_narrowed", narrowed(a), narrowed(b))
    return lanes.call("widen", narrow).within(*INT16.limits)


def multiplied(lanes: Lanes, x: Expr, factor: Expr) -> Expr:
    """A multiplication can do the widening of a narrowed value."""
    product = x * factor
    match x.expanded:
        case Call("rnn_widen", [narrow]) if factor.is_number(factor.low) and factor.low < 2**15:
            return lanes.call("widen_times", narrow, factor).within(product.low, product.high)
    return product


def clamp(lanes: Lanes, x: Expr, low: int, high: int) -> Expr:
    bits = (high + 1).bit_length()
    if low == -high - 1 == -(2 ** (bits - 1)) and not x.fits(low, high):
        ends = (min(max(end, low), high) for end in (x.low, x.high))
        return lanes.call("saturate", x, bits).within(*ends)
    return at_most(lanes, at_least(lanes, x, Expr.number(low)), Expr.number(high))


def saturate(lanes: Lanes, x: Expr, dtype: DType) -> Expr:
    return clamp(lanes, x, *dtype.limits)


def finish(lanes: Lanes, name: str, x: Expr, zero_point: Ints, dtype: DType) -> Expr:
    """Add the result's zero point and saturate."""
    return saturate(lanes, _offset(lanes, name, x, zero_point), dtype)


def _offset(lanes: Lanes, name: str, x: Expr, zero_point: Ints) -> Expr:
    if zero_point.any() and not x.fits(INT32_MIN + 2**16, INT32_MAX - 2**16):
        x = clamp(lanes, x, *_HALF_RANGE)
    return x + lanes.parameter(f"{name}_zero", zero_point)


def rescale(
    lanes: Lanes,
    name: str,
    x: Expr,
    factor: Multiplier,
    zero_point: Ints = _NO_OFFSET,
    times: Callable[[int], Expr] | None = None,
    computed: tuple[Expr, Expr] | None = None,
) -> Expr:
    """Multiply by a real factor, rounding twice as the reference does, and add a zero point.

    `times(n)` gives `n * x`, where the caller has a cheaper way than a multiplication.
    `computed` is the factor's mantissa and shift, where they are to take the place of its tables.
    """
    shift = np.where(factor.mantissa == 0, -1, factor.shift)
    mantissa = lanes.parameter(f"{name}_factor", factor.mantissa)
    times = times or (lambda gain: x * Expr.number(gain))
    low = min(int(factor.apply(int(x.low)).min()), 0)
    high = max(int(factor.apply(int(x.high)).max()), 0)
    left = int(shift.max())
    if left >= 0 and shift.min() == left and x.fits(-(2**30 >> left), (2**30 >> left) - 1):
        # With no shift to the right there is only one rounding.
        if lanes.count == 1:
            y = lanes.call("high_round", times(2 << left), mantissa)
        else:
            suffix = "_by" if mantissa.uniform else ""
            y = lanes.call(f"high_round_doubled{suffix}", times(1 << left), mantissa)
    elif left >= 0 or not x.fits(*_HALF_RANGE):
        y = lanes.call("rescale_any", x, mantissa, lanes.parameter(f"{name}_shift", shift))
    elif computed and lanes.count > 1:
        y = lanes.call("shift_signed", lanes.call("scale", x, computed[0]), computed[1])
    elif computed:
        product = lanes.call("scale_doubled", times(2), computed[0], 0)
        y = (product.shifted(Expr.number(-1) - computed[1]) + Expr.number(1)) >> 1
    elif lanes.count > 1:
        y = _vector_rescale(lanes, name, x, mantissa, shift)
    else:
        folded = zero_point if _folds(zero_point, -shift) else _NO_OFFSET
        if mantissa.is_number(2**30) and shift.min() == left > -29 and not folded.any():
            y = _halved_and_shifted(times(1), -left)
        else:
            y = _scalar_rescale(lanes, name, times(2), mantissa, -shift, folded)
        low, high = low + int(folded.min()), high + int(folded.max())
        zero_point = zero_point - folded
    return _offset(lanes, name, y.within(low, high), zero_point)


def _folds(zero_point: Ints, bits: Ints) -> bool:
    return int(np.abs(zero_point).max()) << int(bits.max()) < 2**29


def _halved_and_shifted(x: Expr, bits: int) -> Expr:
    """A power of two needs no multiplication. Its two roundings move a tie by one step of x."""
    away = x.shifted(Expr.number(31)).infix("|", Expr.number(1))
    return (x + away + Expr.number(1 << bits)).shifted(Expr.number(bits + 1))


def _scalar_rescale(
    lanes: Lanes, name: str, twice: Expr, mantissa: Expr, bits: Ints, zero_point: Ints
) -> Expr:
    """The shift's rounding and the zero point share one addition."""
    bits = np.atleast_2d(bits)
    if (bits == bits[:, :1]).all():
        start = lanes.parameter(f"{name}_start", (2 * zero_point + 1) << (bits[:, :1] - 1))
        if start.is_number(start.low):
            start = lanes.call("in_register", start)
        product = lanes.call("scale_doubled", twice, mantissa, start)
        return product.shifted(lanes.parameter(f"{name}_shift", bits))
    product = lanes.call("scale_doubled", twice, mantissa, 0)
    halves = product.shifted(lanes.parameter(f"{name}_shift", bits - 1))
    return (halves + lanes.parameter(f"{name}_start", 2 * zero_point + 1)) >> 1


def _vector_rescale(lanes: Lanes, name: str, x: Expr, mantissa: Expr, exponent: Ints) -> Expr:
    product = lanes.call("scale_by" if mantissa.uniform else "scale", x, mantissa)
    shift = lanes.parameter(f"{name}_shift", exponent)
    if shift.is_number(shift.low):
        return lanes.call("shift_round_by", product, -int(shift.low))
    return lanes.call("shift_signed", product, shift)


def rescale_once(lanes: Lanes, name: str, x: Expr, factor: Multiplier) -> Expr:
    """Multiply by a real factor with a 15-bit mantissa, rounding once."""
    shift = np.where(factor.mantissa == 0, -2, factor.shift)
    if shift.max() > -2:
        return rescale_wide(lanes, name, [x], _NO_OFFSET, factor)
    mantissa = lanes.parameter(f"{name}_short_factor", factor.short_mantissa << 16)
    bits = lanes.parameter(f"{name}_short_shift", -shift - 1)
    low, high = factor.apply_once(int(x.low)).min(), factor.apply_once(int(x.high)).max()
    if lanes.count > 1 and bits.is_number(bits.low):
        y = lanes.call("shift_round_by", lanes.call("high", x, mantissa), bits)
    else:
        y = lanes.call("rescale_once", x, mantissa, bits)
    return y.within(min(int(low), 0), max(int(high), 0))


def rescale_either_way(lanes: Lanes, name: str, x: Expr, factor: Multiplier, once: Ints) -> Expr:
    """`once` marks the trips that round once, or is one value for all."""
    if not once.any():
        return rescale(lanes, name, x, factor)
    y = rescale_once(lanes, name, x, factor)
    if once.all():
        return y
    return lanes.choice(f"{name}_rounds_once", once, y, rescale(lanes, name, x, factor))


def rescale_wide(
    lanes: Lanes, name: str, parts: Sequence[Expr], offset: Ints, factor: Multiplier
) -> Expr:
    """`rescale_once` of a sum that 32 bits may not hold, carried as high and low halves."""
    high = lanes.parameter(f"{name}_bias_high", offset >> 16)
    low = lanes.parameter(f"{name}_bias_low", offset & 0xFFFF)
    for part in parts:
        high, low = (part >> 16) + high, part.low_bits(16) + low
    mantissa = lanes.parameter(f"{name}_short_factor", factor.short_mantissa)
    bits = lanes.parameter(f"{name}_short_shift", np.maximum(15 - factor.shift, 1))
    return lanes.call("rescale_wide", high, low, mantissa, bits).within(*_HALF_RANGE)
