"""Converters of division and remainders."""

from __future__ import annotations

from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.arithmetic import finish, operands
from tvm_rnn.frontend.tflite.call import Call, Converter
from tvm_rnn.frontend.tflite.functions import floor
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Value, constant


def divide_rounding(x: Value, divisor: Value) -> Value:
    """An int32 quotient by positive numbers, with ties rounded away from zero."""
    half = ops.binary("divide", divisor, 2)
    nudge = ops.elementwise(
        "select", [ops.binary("less", x, 0), ops.binary("multiply", half, -1), half]
    )
    return ops.binary("divide", ops.binary("add", x, nudge), divisor)


def _operands(call: Call) -> list[Value]:
    a, b = operands(call, ("float32", "int32"))
    require(b.dtype == "float32" or not b.is_constant or b.array.all(), "it divides by zero")
    return [a, b]


def _divide(call: Call) -> Value:
    """float32 and int32."""
    return finish(call, ops.elementwise("divide", _operands(call)))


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
