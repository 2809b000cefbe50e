"""Converters of the operators that combine the elements along some axes."""

import math
from collections.abc import Sequence

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import Multiplier, shift_right
from tvm_rnn.arithmetic.tables import int8_softmax_exponentials
from tvm_rnn.frontend.reductions import mean, position, reduced
from tvm_rnn.frontend.shapes import checked_axis, require, squeeze
from tvm_rnn.frontend.tflite.arithmetic import finish, require_output
from tvm_rnn.frontend.tflite.call import NUMBER_TYPES, PLAIN_TYPES, Call, converts
from tvm_rnn.frontend.tflite.integers import Int, logarithm
from tvm_rnn.ir.dtypes import BOOL, FLOAT32, INT8, INT32, DType
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops import Quant, statistics
from tvm_rnn.ops.linear import requantise

_MIN_NORM = 1e-6


def _operand(call: Call, dtypes: Sequence[DType]) -> tuple[Value, list[int]]:
    x = call.operand(0, dtypes)
    return x, sorted({checked_axis(axis, len(x.shape)) for axis in call.integers(1, "axes")})


def _shaped(call: Call, y: Value, axes: Sequence[int]) -> Value:
    y = statistics.keeping_axes(y, call.value(0), axes)
    return y if call.option("KeepDims") or not axes else squeeze(y, axes)


@converts("SUM", False)
@converts("MEAN", True)
def _sum(average: bool, call: Call) -> Value:
    """float32, int8, int16x8 and integers."""
    x, axes = _operand(call, NUMBER_TYPES)
    count = math.prod(x.shape[axis] for axis in axes) if average else 1
    require(count, "it averages no elements")
    if not call.quants():
        return _shaped(call, mean(x, axes) if average else reduced(ops.add, x, axes), axes)
    source, target = call.quants(0)
    factor = Multiplier.of(source.scale / target.scale)
    # The reference divides the mantissa by the count, rounding down.
    bits = min(count.bit_length() - 1, 31 + int(factor.shift))
    factor = Multiplier((factor.mantissa << bits) // count, factor.shift - bits)
    total = ops.reduce(ops.add, [x], axes, [source.zero_point])
    return _shaped(call, requantise(total, factor, target, x.dtype), axes)


@converts("REDUCE_MAX", ops.maximum)
@converts("REDUCE_MIN", ops.minimum)
def _extreme(combine: ops.Elementwise, call: Call) -> Value:
    """float32, int8, int16x8 and integers."""
    x, axes = _operand(call, NUMBER_TYPES)
    require(len(set(call.quants(0))) < 2, "its input and output must share scale and zero point")
    return _shaped(call, reduced(combine, x, axes), axes)


@converts("REDUCE_ANY", ops.maximum)
@converts("REDUCE_ALL", ops.minimum)
def _logical(combine: ops.Elementwise, call: Call) -> Value:
    """bool."""
    x, axes = _operand(call, [BOOL])
    return _shaped(call, ops.cast(reduced(combine, ops.cast(x, INT8), axes), BOOL), axes)


@converts("REDUCE_PROD")
def _product(call: Call) -> Value:
    """float32 and integers."""
    x, axes = _operand(call, PLAIN_TYPES)
    return _shaped(call, reduced(ops.multiply, x, axes), axes)


@converts("ARG_MAX", ops.maximum)
@converts("ARG_MIN", ops.minimum)
def _position(combine: ops.Elementwise, call: Call) -> Value:
    """float32, int8, int16x8 and integers."""
    x = call.value(0, NUMBER_TYPES)
    axis = checked_axis(call.integer(1, "axis"), len(x.shape))
    return ops.cast(ops.take(position(combine, x, axis), axis, 0), call.result.dtype)


@converts("LOG_SOFTMAX")
def _log_softmax(call: Call) -> Value:
    """float32 and int8."""
    x = call.operand(0, [FLOAT32, INT8])
    if x.dtype == FLOAT32:
        return statistics.log_softmax(x, -1)
    require_output(call, Quant(1 / 16, 127))
    require(x.shape[-1] < 2**12, "its rows are too long for the reference's 32-bit sums")

    def along_rows(combine: ops.Elementwise, values: Value) -> Value:
        return statistics.keeping_axes(ops.reduce(combine, [values], [-1]), x, [-1])

    below_peak = Int(ops.cast(along_rows(ops.maximum, x), INT32)) - Int(ops.cast(x, INT32))
    index, scale = (below_peak - 128).saturated(INT8), call.quant(0).scale
    powers = shift_right(int8_softmax_exponentials(1, scale).astype(np.int64), 12)
    total = along_rows(ops.add, ops.lookup(index, powers.astype(np.int32)))
    # In Q5.26. From -16 down, the result saturates.
    to_q5 = Multiplier.of(min(scale * 2**26, 2**30))
    differences = np.maximum(to_q5.apply(-np.arange(256)), -(2**30)).astype(np.int32)
    y = Int(ops.lookup(index, differences)) - logarithm(Int(total))
    return (y.over_rounding(2**22) + 127).saturated(INT8)


@converts("L2_NORMALIZATION")
def _l2_normalise(call: Call) -> Value:
    """float32."""
    x = call.operand(0, [FLOAT32])
    squares = statistics.keeping_axes(ops.reduce(ops.add, [x, x], [-1]), x, [-1])
    norm = ops.maximum(ops.sqrt(squares), _MIN_NORM)
    return finish(call, ops.multiply(x, statistics.reciprocal(norm)))
