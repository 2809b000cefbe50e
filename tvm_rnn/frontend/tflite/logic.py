"""Converters of comparisons, choices and casts: what masks and loop conditions are made of."""

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import Multiplier
from tvm_rnn.frontend.shapes import require, where
from tvm_rnn.frontend.tflite.arithmetic import centred
from tvm_rnn.frontend.tflite.call import (
    ARITHMETIC_TYPES,
    INTEGER_TYPES,
    Call,
    converts,
    is_quantised,
)
from tvm_rnn.ir.dtypes import BOOL, UINT8, UINT16
from tvm_rnn.ir.graph import Value, constant

_TYPES = (*ARITHMETIC_TYPES, *INTEGER_TYPES, UINT8, UINT16, BOOL)


def _comparable(call: Call) -> list[Value]:
    pair = [call.value(0, _TYPES), call.value(1, [call.value(0).dtype])]
    if not is_quantised(call.tensor(0)):
        return pair
    # The reference compares real values in units of 1/256, however fine the scales are.
    quants = [call.quant(0), call.quant(1)]
    return [
        ops.rescale(centred(x, quant, 256), Multiplier.of(quant.scale))
        for x, quant in zip(pair, quants, strict=True)
    ]


@converts("EQUAL", ops.equal)
@converts("NOT_EQUAL", ops.equal, negated=True)
@converts("LESS", ops.less)
@converts("LESS_EQUAL", ops.less_equal)
@converts("GREATER", ops.less, swapped=True)
@converts("GREATER_EQUAL", ops.less_equal, swapped=True)
def _compare(
    op: ops.Elementwise, call: Call, swapped: bool = False, negated: bool = False
) -> Value:
    """float32, int8, int16x8, integers and bool."""
    result = op(*_comparable(call)[:: -1 if swapped else 1])
    return ops.equal(result, False) if negated else result


@converts("LOGICAL_AND")
def _and(call: Call) -> Value:
    """bool."""
    a, b = call.value(0, [BOOL]), call.value(1, [BOOL])
    return ops.select(a, b, constant(False))


@converts("LOGICAL_OR")
def _or(call: Call) -> Value:
    """bool."""
    a, b = call.value(0, [BOOL]), call.value(1, [BOOL])
    return ops.select(a, constant(True), b)


@converts("LOGICAL_NOT")
def _logical_not(call: Call) -> Value:
    """bool."""
    return ops.equal(call.value(0, [BOOL]), False)


@converts("SELECT", True)
@converts("SELECT_V2", False)
def _select(by_rows: bool, call: Call) -> Value:
    """float32, int8, int16x8, integers and bool."""
    condition, a, b = call.value(0, [BOOL]), call.operand(1, _TYPES), call.operand(2, _TYPES)
    if by_rows and len(condition.shape) == 1:
        condition = ops.reshape(condition, (condition.size, *[1] * (len(a.shape) - 1)))
    return where(condition, a, b)


@converts("CAST")
def _cast(call: Call) -> Value:
    """Between float32, bool and the integers."""
    x, dtype = call.value(0), call.result.dtype
    require(dtype in _TYPES, f"its output is {dtype}; supported: {', '.join(map(str, _TYPES))}")
    return ops.cast(x if x.is_constant else call.value(0, _TYPES), dtype)
