"""Converters of comparisons, choices and casts: what masks and loop conditions are made of."""

from collections.abc import Callable

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import Multiplier
from tvm_rnn.frontend.shapes import require, where
from tvm_rnn.frontend.tflite.arithmetic import centred
from tvm_rnn.frontend.tflite.call import NUMBER_TYPES, Call, converts
from tvm_rnn.ir.dtypes import BOOL, FLOAT16, UINT8, UINT16
from tvm_rnn.ir.graph import Value, constant

_TYPES = (*NUMBER_TYPES, UINT8, UINT16, BOOL)


@converts("EQUAL", ops.equal)
@converts("NOT_EQUAL", lambda a, b: ops.equal(ops.equal(a, b), False))
@converts("LESS", ops.less)
@converts("LESS_EQUAL", ops.less_equal)
@converts("GREATER", lambda a, b: ops.less(b, a))
@converts("GREATER_EQUAL", lambda a, b: ops.less_equal(b, a))
def _compare(function: Callable[[Value, Value], Value], call: Call) -> Value:
    """float32, int8, int16x8, integers and bool."""
    pair = [call.value(0, _TYPES), call.value(1, [call.value(0).dtype])]
    if call.tensor(0).is_quantised:
        # The reference compares real values in units of 1/256, however fine the scales are.
        for index, quant in enumerate(map(call.quant, (0, 1))):
            pair[index] = ops.rescale(centred(pair[index], quant, 256), Multiplier.of(quant.scale))
    return function(*pair)


@converts("LOGICAL_AND", 2, lambda a, b: ops.select(a, b, constant(False)))
@converts("LOGICAL_OR", 2, lambda a, b: ops.select(a, constant(True), b))
@converts("LOGICAL_NOT", 1, lambda x: ops.equal(x, False))
def _logical(arity: int, function: Callable[..., Value], call: Call) -> Value:
    """bool."""
    return function(*(call.value(index, [BOOL]) for index in range(arity)))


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
    """Between float32, float16, bool and the integers."""
    x, dtype, types = call.value(0), call.result.dtype, (*_TYPES, FLOAT16)
    require(dtype in types, f"its output is {dtype}; supported: {', '.join(map(str, types))}")
    return ops.cast(x if x.is_constant else call.value(0, types), dtype)
