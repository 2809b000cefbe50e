"""Converters of the operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import Multiplier, shift_right
from tvm_rnn.arithmetic.tables import int8_softmax_exponentials
from tvm_rnn.frontend.shapes import checked_axis, require
from tvm_rnn.frontend.tflite.arithmetic import finish, require_output
from tvm_rnn.frontend.tflite.call import ARITHMETIC_TYPES, INTEGER_TYPES, Call, Converter
from tvm_rnn.frontend.tflite.integers import Int, logarithm
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops import Quant, statistics
from tvm_rnn.ops.linear import requantise

_NUMBERS = (*ARITHMETIC_TYPES, *INTEGER_TYPES)
_MAX_PRODUCT_LENGTH = 64
_MIN_NORM = 1e-6


def _operand(call: Call, dtypes: Sequence[str]) -> tuple[Value, list[int]]:
    x = call.operand(0, dtypes)
    return x, sorted({checked_axis(axis, len(x.shape)) for axis in call.integers(1, "axes")})


def _shaped(call: Call, y: Value, axes: Sequence[int]) -> Value:
    return statistics.keeping_axes(y, call.value(0), axes) if call.option("KeepDims") else y


def _reduce(kind: str, x: Value, axes: Sequence[int]) -> Value:
    """Of stored values, and in their type."""
    if x.is_constant:
        return constant(getattr(np, kind)(x.array, tuple(axes)), x.dtype)
    return ops.reduce(kind, [x], axes) if axes else x


def _sum(average: bool, call: Call) -> Value:
    """float32, int8, int16x8 and integers."""
    x, axes = _operand(call, _NUMBERS)
    count = math.prod(x.shape[axis] for axis in axes) if average else 1
    require(count, "it averages no elements")
    if not call.quants():
        if average and x.dtype != "float32":
            return _shaped(call, statistics.integer_mean(x, axes), axes)
        y = _reduce("sum", x, axes)
        return _shaped(call, ops.binary("multiply", y, 1 / count) if average else y, axes)
    source, target = call.quants(0)
    factor = Multiplier.of(source.scale / target.scale)
    # The reference divides the mantissa by the count, rounding down.
    bits = min(count.bit_length() - 1, 31 + int(factor.shift))
    factor = Multiplier((factor.mantissa << bits) // count, factor.shift - bits)
    total = ops.reduce("sum", [x], axes, [source.zero_point])
    return _shaped(call, requantise(total, factor, target, x.dtype), axes)


def _extreme(kind: str, call: Call) -> Value:
    """float32, int8, int16x8 and integers."""
    x, axes = _operand(call, _NUMBERS)
    require(len(set(call.quants(0))) < 2, "its input and output must share scale and zero point")
    return _shaped(call, _reduce(kind, x, axes), axes)


def _logical(kind: str, call: Call) -> Value:
    """bool."""
    x, axes = _operand(call, ["bool"])
    return _shaped(call, ops.cast(_reduce(kind, ops.cast(x, "int8"), axes), "bool"), axes)


def _product(call: Call) -> Value:
    """float32 and integers; at run time, along axes of at most 64 elements."""
    x, axes = _operand(call, ("float32", *INTEGER_TYPES))
    if x.is_constant:
        return _shaped(call, _reduce("prod", x, axes), axes)
    for axis in reversed(axes):
        require(
            0 < x.shape[axis] <= _MAX_PRODUCT_LENGTH, f"it has {x.shape[axis]} run-time factors"
        )
        factors = [ops.take(x, axis, index) for index in range(x.shape[axis])]
        x = reduce(partial(ops.binary, "multiply"), factors)
    return _shaped(call, x, axes)


def _position(kind: str, call: Call) -> Value:
    """float32, int8, int16x8 and integers."""
    x = call.value(0, _NUMBERS)
    axis = checked_axis(call.integer(1, "axis"), len(x.shape))
    extreme = statistics.keeping_axes(_reduce(kind, x, [axis]), x, [axis])
    return ops.cast(ops.take(statistics.position_of(x, extreme, axis), axis, 0), call.result.dtype)


def _log_softmax(call: Call) -> Value:
    """float32 and int8."""
    x = call.operand(0, ["float32", "int8"])
    if x.dtype == "float32":
        return statistics.log_softmax(x, -1)
    require_output(call, Quant(1 / 16, 127))
    require(x.shape[-1] < 2**12, "its rows are too long for the reference's 32-bit sums")

    def along_rows(kind: str, values: Value) -> Value:
        return statistics.keeping_axes(ops.reduce(kind, [values], [-1]), x, [-1])

    below_peak = Int(ops.cast(along_rows("max", x), "int32")) - Int(ops.cast(x, "int32"))
    index, scale = (below_peak - 128).saturated("int8"), call.quant(0).scale
    powers = shift_right(int8_softmax_exponentials(1, scale).astype(np.int64), 12)
    total = along_rows("sum", ops.lookup(index, powers.astype(np.int32)))
    # In Q5.26. From -16 down, the result saturates.
    to_q5 = Multiplier.of(min(scale * 2**26, 2**30))
    differences = np.maximum(to_q5.apply(-np.arange(256)), -(2**30)).astype(np.int32)
    y = Int(ops.lookup(index, differences)) - logarithm(Int(total))
    return (y.over_rounding(2**22) + 127).saturated("int8")


def _l2_normalise(call: Call) -> Value:
    """float32."""
    x = call.operand(0, ["float32"])
    squares = statistics.keeping_axes(ops.reduce("sum", [x, x], [-1]), x, [-1])
    norm = ops.binary("maximum", ops.elementwise("sqrt", [squares]), _MIN_NORM)
    return finish(call, ops.binary("multiply", x, statistics.reciprocal(norm)))


CONVERTERS: dict[str, Converter] = {
    "SUM": partial(_sum, False),
    "MEAN": partial(_sum, True),
    "REDUCE_MAX": partial(_extreme, "max"),
    "REDUCE_MIN": partial(_extreme, "min"),
    "REDUCE_PROD": _product,
    "REDUCE_ANY": partial(_logical, "max"),
    "REDUCE_ALL": partial(_logical, "min"),
    "ARG_MAX": partial(_position, "max"),
    "ARG_MIN": partial(_position, "min"),
    "LOG_SOFTMAX": _log_softmax,
    "L2_NORMALIZATION": _l2_normalise,
}
