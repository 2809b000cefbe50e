"""Converters of division and remainders."""

from collections.abc import Callable

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import Multiplier
from tvm_rnn.frontend.functions import function
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.arithmetic import centred, finish, operands
from tvm_rnn.frontend.tflite.call import PLAIN_TYPES, Call, converts
from tvm_rnn.frontend.tflite.integers import Int, of_stored, one_over_one_plus
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops import Quant, composites


def _operands(call: Call) -> list[Value]:
    a, b = operands(call, PLAIN_TYPES)
    require(b.dtype == FLOAT32 or not b.is_constant or b.array.all(), "it divides by zero")
    return [a, b]


@converts("DIV")
def _divide(call: Call) -> Value:
    """float32, int8, int16x8 and integers."""
    if call.quants():
        return finish(call, _divide_quantised(call))
    return finish(call, ops.divide(*_operands(call)))


def _divide_quantised(call: Call) -> Value:
    """The dividend, shifted up as far as it goes, times the divisor's reciprocal."""
    dtype = call.result.dtype
    a, b = call.operand(0, [dtype]), call.operand(1, [dtype])
    left, right, target = call.quants(0, 1)

    def of(x: Value, quant: Quant, formula: Callable[[Int], Int]) -> Int:
        return Int(of_stored(x, lambda stored: formula(Int(centred(stored, quant))).value))

    def top_bit(n: Int) -> Int:
        return n.count_reached([2**bits for bits in range(16)]) - 1

    def size(divisor: Int) -> Int:
        return abs(divisor).clamped(1, None)  # zero counts as the smallest positive divisor

    def inverse(divisor: Int) -> Int:
        normalised = size(divisor) * (Int.of(30) - top_bit(size(divisor))).power_of_two()
        return one_over_one_plus((normalised - 2**30) * 2)

    def spare_bits(n: Int) -> Int:
        return Int.of(30) - top_bit(n.if_below(0, n * -1 - 1, n))

    # The sign moves to the dividend.
    sign = Int(centred(b, right))
    spare = of(a, left, lambda n: spare_bits(n * -1)), of(a, left, spare_bits)
    headroom = sign.if_below(0, *spare).clamped(None, 30)
    raised = Int(centred(a, left)) * sign.if_below(0, -1, 1) * headroom.power_of_two()

    factor = Multiplier.of(left.scale / (right.scale * target.scale))
    quotient = raised.times(of(b, right, inverse)).times(int(factor.mantissa))
    bits = headroom + of(b, right, lambda n: top_bit(size(n))) - int(factor.shift)
    # All bits but the last are dropped first, so that rounding cannot overflow.
    doubled = quotient.over((bits - 1).clamped(0, 30).power_of_two()).clamped(-(2**18), 2**18)
    return (bits.if_below(32, doubled.over_rounding(2), 0) + target.zero_point).saturated(dtype)


@converts("FLOOR_DIV")
def _floor_divide(call: Call) -> Value:
    """float32 and integers."""
    a, b = _operands(call)
    if a.dtype != FLOAT32:
        return composites.floor_divide(a, b)
    # The reference divides in double. In float, a quotient may round up to a whole number; the
    # remainder then shows a fraction of nearly 1 where the quotient shows none.
    quotient = ops.divide(a, b)
    whole, fraction = function("floor", quotient), ops.divide(composites.floor_remainder(a, b), b)
    unseen = ops.subtract(fraction, ops.subtract(quotient, whole))
    is_above = ops.less(constant(0.5, a.dtype), unseen)
    return ops.subtract(whole, ops.cast(is_above, a.dtype))


@converts("FLOOR_MOD")
def _floor_remainder(call: Call) -> Value:
    """float32 and integers."""
    return composites.floor_remainder(*_operands(call))
