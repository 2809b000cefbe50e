"""Element-wise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend.onnx import fallback, quantised
from tvm_rnn.frontend.onnx.call import Call, Converter, alike
from tvm_rnn.frontend.onnx.deferred import DynamicSums, Item, Product, Shortened
from tvm_rnn.frontend.onnx.reader import SHORT_FLOATS, held_as, type_name
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.graph import Array, Value, constant
from tvm_rnn.ops import binary, composites, statistics
from tvm_rnn.ops.composites import select

_MAX_MULTIPLIED_POWER = 4


def _pair(call: Call) -> list[Value]:
    return alike([call.value(0), call.value(1)])


def _of_two(function: Callable[[Value, Value], Value]) -> Converter:
    return lambda call: function(*_pair(call))


def _binary(op: str) -> Converter:
    return lambda call: ops.elementwise(op, _pair(call))


def _unary(op: str) -> Converter:
    return lambda call: ops.elementwise(op, [call.floating(0)])


def _combined(op: str, call: Call) -> Value:
    return reduce(lambda a, b: binary(op, a, b), alike(call.values()))


def _add(call: Call) -> Item:
    for position in (0, 1):
        product = call.item(position)
        if isinstance(product, Product):
            bias = product.per_output(call.real(1 - position))
            if bias is not None:
                return product.plus(bias)
    a, b = _pair(call)
    # TorchScript writes `1 - z` as `-z + 1`.
    for negated, other in ((a, b), (b, a)):
        if negated.op == "multiply":
            x, factor = negated.node.inputs
            if factor.is_constant and not factor.shape and factor.array == -1:
                return binary("subtract", other, x)
    return binary("add", a, b)


def _multiply(call: Call) -> Item:
    a, b = call.item(0), call.item(1)
    scaled = quantised.scaled(a, b) or quantised.scaled(b, a)
    return scaled or ops.elementwise("multiply", _pair(call))


def _mod(call: Call) -> Value:
    a, b = _pair(call)
    return binary("remainder", a, b) if call.flag("fmod") else composites.floor_remainder(a, b)


def _integer_power(x: Value, exponent: Value) -> Value:
    """By squaring, so that no digit is lost."""
    require(
        exponent.is_constant and _is_whole(exponent.array),
        "a power of an integer needs constant, whole exponents that are not negative",
    )
    exponents = exponent.array.astype(np.uint64)
    y = constant(np.ones(ops.common_shape(x.shape, exponent.shape), x.dtype))
    while exponents.any():
        if (is_odd := np.asarray(exponents % 2 == 1)).any():
            product = binary("multiply", y, x)
            y = product if is_odd.all() else select(constant(is_odd), product, y)
        x, exponents = binary("multiply", x, x), exponents // 2
    return y


def _is_whole(numbers: Array) -> bool:
    return bool(((numbers >= 0) & (numbers < 2.0**63) & (numbers % 1 == 0)).all())


def _pow(call: Call) -> Value:
    """Exponents up to 4 in steps of a half need no `powf`; an integer's must be constant."""
    x, exponent = call.value(0), call.value(1)
    ops.common_shape(x.shape, exponent.shape)
    is_known = x.is_constant and exponent.is_constant
    if x.dtype not in ops.FLOAT_TYPES and (not is_known or _is_whole(exponent.array)):
        return _integer_power(x, exponent)
    if is_known:
        return ops.cast(constant(np.power(x.array.astype(np.float64), exponent.array)), x.dtype)
    if exponent.is_constant and exponent.size == 1 and len(exponent.shape) <= len(x.shape):
        number = exponent.array.item()
        whole, fraction = divmod(abs(number), 1)
        if 0 < abs(number) <= _MAX_MULTIPLIED_POWER and fraction in (0, 0.5):
            factors = [x] * int(whole) + [ops.elementwise("sqrt", [x])] * bool(fraction)
            result = reduce(lambda a, b: binary("multiply", a, b), factors)
            return result if number > 0 else statistics.reciprocal(result)
    return fallback.power(call.real(0), ops.cast(exponent, "float32"))


def _truth(x: Value) -> Value:
    require(x.dtype == "bool", f"its input is {x.dtype}, not bool")
    return x


def _not(x: Value) -> Value:
    return binary("equal", x, False)


def _where(call: Call) -> Value:
    condition, (a, b) = call.value(0), alike([call.value(1), call.value(2)])
    require(condition.dtype == "bool", f"its condition is {condition.dtype}")
    if condition.is_constant and (condition.array.all() or not condition.array.any()):
        shape = ops.common_shape(condition.shape, a.shape, b.shape)
        return ops.broadcast(a if condition.array.all() else b, shape)
    return select(condition, a, b)


def _cast_to(call: Call, dtype: str) -> Item:
    call.without_effect("saturate", "round_mode")  # they concern only 8-bit floats
    item = call.item(0)
    if isinstance(item, DynamicSums) and dtype == "float32":
        return item
    x, held = call.value(0), held_as(dtype)
    if isinstance(item, Shortened):
        if item.dtype == dtype:
            return item
        x = item.rounded()
    elif x.dtype == dtype:
        return item
    if dtype in SHORT_FLOATS:
        if x.is_constant:
            return constant(x.array.astype(dtype), held)
        return Shortened(ops.cast(x, held), dtype)
    if x.dtype in ops.FLOAT_TYPES and dtype in ("int8", "uint8", "int16", "uint16", "uint32"):
        # ONNX leaves open what a float that does not fit becomes. ONNX Runtime wraps it.
        x = ops.cast(x, "int64" if dtype == "uint32" else "int32")
    return ops.cast(x, dtype)


def _cast(call: Call) -> Item:
    """Between bool, the integers and the floats of 16 bits or more."""
    return _cast_to(call, type_name(call.required("to", int)))


CONVERTERS: dict[str, Converter] = {
    "Add": _add,
    "Sub": _binary("subtract"),
    "Mul": _multiply,
    "Div": _binary("divide"),
    "Mod": _mod,
    "Pow": _pow,
    "Neg": lambda call: composites.negative(call.value(0)),
    "Abs": lambda call: ops.elementwise("abs", [call.value(0)]),
    "Sign": lambda call: composites.sign(call.value(0)),
    "Reciprocal": lambda call: statistics.reciprocal(call.floating(0)),
    "Sqrt": _unary("sqrt"),
    "Exp": _unary("exp"),
    "Log": _unary("log"),
    "Min": lambda call: _combined("minimum", call),
    "Max": lambda call: _combined("maximum", call),
    "Sum": lambda call: _combined("add", call),
    "Mean": lambda call: binary("divide", _combined("add", call), len(call.items)),
    "Equal": _binary("equal"),
    "Less": _binary("less"),
    "LessOrEqual": _binary("less_equal"),
    "Greater": _of_two(lambda a, b: binary("less", b, a)),
    "GreaterOrEqual": _of_two(lambda a, b: binary("less_equal", b, a)),
    "Not": lambda call: _not(_truth(call.value(0))),
    "And": _of_two(lambda a, b: select(_truth(a), b, constant(False))),
    "Or": _of_two(lambda a, b: select(_truth(a), constant(True), b)),
    "Xor": _of_two(lambda a, b: _not(binary("equal", _truth(a), b))),
    "Where": _where,
    "Cast": _cast,
    "CastLike": lambda call: _cast_to(call, call.value(1).dtype),
}
