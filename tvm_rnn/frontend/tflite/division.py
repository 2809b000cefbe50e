"""Converters of division and remainders."""

from __future__ import annotations

import numpy as np

from tvm_rnn.arithmetic.fixed_point import Multiplier
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.arithmetic import centred, finish, operands
from tvm_rnn.frontend.tflite.call import Call, Converter
from tvm_rnn.frontend.tflite.functions import floor
from tvm_rnn.frontend.tflite.integers import Int, one_over_one_plus
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Array, Value, constant


def _operands(call: Call) -> list[Value]:
    a, b = operands(call, ("float32", "int32"))
    require(b.dtype == "float32" or not b.is_constant or b.array.all(), "it divides by zero")
    return [a, b]


def _divide(call: Call) -> Value:
    """float32, int8 and int32."""
    if call.result.dtype == "int8":
        return finish(call, _divide_int8(call))
    return finish(call, ops.elementwise("divide", _operands(call)))


def _divide_int8(call: Call) -> Value:
    """The dividend, shifted up as far as it goes, times the divisor's reciprocal."""
    a, b = call.operand(0), call.operand(1)
    left, right, target = call.quants(0, 1)
    dividends, divisors = (np.arange(-128, 128) - quant.zero_point for quant in (left, right))

    def of(x: Value, table: Array, dtype: str = "int32") -> Int:
        return Int(ops.cast(ops.lookup(x, table.astype(dtype)), "int32"))

    def top_bit(n: Array) -> Array:
        return np.asarray(np.frexp(n)[1] - 1, np.int64)

    # The sign moves to the dividend. A divisor of zero counts as the smallest positive one.
    sign, sizes = Int(centred(b, right)), np.maximum(np.abs(divisors), 1)
    inverses = one_over_one_plus(Int.of((sizes << 31 - top_bit(sizes)) - 2**31)).value.array
    spare = [of(a, 30 - top_bit(np.maximum(n, ~n)), "int8") for n in (-dividends, dividends)]
    headroom = sign.if_below(0, *spare).clamped(None, 30)
    raised = Int(centred(a, left)) * sign.if_below(0, -1, 1) * headroom.power_of_two()

    factor = Multiplier.of(left.scale / (right.scale * target.scale))
    quotient = raised.times(of(b, inverses)).times(int(factor.mantissa))
    bits = headroom + of(b, top_bit(sizes), "int8") - int(factor.shift)
    # All bits but the last are dropped first, so that rounding cannot overflow.
    doubled = quotient.over((bits - 1).clamped(0, 30).power_of_two()).clamped(-1024, 1024)
    return (bits.if_below(32, doubled.over_rounding(2), 0) + target.zero_point).saturated("int8")


def _floor_quotient(a: Value, b: Value) -> Value:
    quotient = ops.binary("divide", a, b)
    if a.dtype == "float32":
        return floor(quotient)
    rest = ops.binary("subtract", a, ops.binary("multiply", quotient, b))
    signs = [ops.binary("less", b, 0), ops.binary("less", constant(0, a.dtype), rest)]
    rounded_up = ops.elementwise("select", [*signs, ops.binary("less", rest, 0)])
    return ops.binary("subtract", quotient, ops.cast(rounded_up, a.dtype))


def _floor_divide(call: Call) -> Value:
    """float32 and int32."""
    return _floor_quotient(*_operands(call))


def _floor_remainder(call: Call) -> Value:
    """float32 and int32."""
    a, b = _operands(call)
    return ops.binary("subtract", a, ops.binary("multiply", _floor_quotient(a, b), b))


CONVERTERS: dict[str, Converter] = {
    "DIV": _divide,
    "FLOOR_DIV": _floor_divide,
    "FLOOR_MOD": _floor_remainder,
}
