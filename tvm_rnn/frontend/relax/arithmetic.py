"""Element-wise operators and matrix products."""

from __future__ import annotations

from functools import partial
from typing import Any

from tvm_rnn.frontend.relax.fallback import if_float, through_tvm
from tvm_rnn.ir import linear, ops, statistics
from tvm_rnn.ir.from_relax import Converter, ForeignCall
from tvm_rnn.ir.graph import Value, constant

_ELEMENTWISE = (
    *("add", "subtract", "multiply", "divide", "minimum", "maximum"),
    *("sigmoid", "tanh", "sqrt", "exp", "log", "abs"),
)


def _floats(call: ForeignCall) -> list[Value]:
    return [arg if isinstance(arg, Value) else constant(arg, "float32") for arg in call.args]


def _elementwise(op: str, call: ForeignCall) -> Value:
    return ops.elementwise(op, _floats(call))


def _with_scalar(op: str, scalar: float, call: ForeignCall) -> Value:
    return ops.elementwise(op, [*_floats(call), constant(scalar, "float32")])


def _clip(call: ForeignCall) -> Value:
    x, low, high = _floats(call)
    return ops.elementwise("minimum", [ops.elementwise("maximum", [x, low]), high])


def _square(call: ForeignCall) -> Value:
    return ops.binary("multiply", call.args[0], call.args[0])


def _rsqrt(call: ForeignCall) -> Value:
    return statistics.reciprocal(ops.elementwise("sqrt", call.args))


def _silu(call: ForeignCall) -> Value:
    return ops.binary("multiply", call.args[0], ops.elementwise("sigmoid", call.args))


def _leaky_relu(call: ForeignCall) -> Value:
    (x,), slope = call.args, float(call.attrs.alpha)
    return ops.binary("maximum" if slope <= 1 else "minimum", x, ops.binary("multiply", x, slope))


def _compare(op: str, order: int, call: ForeignCall) -> Any:
    if call.args[0].dtype != "float32":
        return through_tvm(call)
    return ops.elementwise(op, _floats(call)[::order])


def _where(call: ForeignCall) -> Any:
    is_plain = (call.args[0].dtype, call.results[0].dtype) == ("bool", "float32")
    return ops.elementwise("select", call.args) if is_plain else through_tvm(call)


def _astype(call: ForeignCall) -> Any:
    (x,), dtype = call.args, call.results[0].dtype
    if x.is_constant:
        return constant(x.array.astype(dtype))
    return x if x.dtype == dtype else through_tvm(call)


def _matmul(call: ForeignCall) -> Value:
    return linear.matmul(*call.args)


_FLOAT: dict[str, Converter] = {
    **{op: partial(_elementwise, op) for op in _ELEMENTWISE},
    "negative": partial(_with_scalar, "multiply", -1),
    "square": _square,
    "rsqrt": _rsqrt,
    "clip": _clip,
    "nn.relu": partial(_with_scalar, "maximum", 0),
    "nn.leakyrelu": _leaky_relu,
    "nn.silu": _silu,
    "matmul": _matmul,
}

CONVERTERS: dict[str, Converter] = {
    **{name: if_float(convert) for name, convert in _FLOAT.items()},
    **{op: partial(_compare, op, 1) for op in ("less", "less_equal", "equal")},
    "greater": partial(_compare, "less", -1),
    "greater_equal": partial(_compare, "less_equal", -1),
    "where": _where,
    "astype": _astype,
}
