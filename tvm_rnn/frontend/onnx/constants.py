"""Operators whose result is known at compile time."""

from __future__ import annotations

import math

import numpy as np

from tvm_rnn.frontend.onnx.call import Call, Converter
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.graph import Value, constant

_MOST_ELEMENTS = 1 << 26
_LITERALS = {
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}


def require_modest(count: float) -> None:
    """Refuse a size before memory is spent on it."""
    require(count <= _MOST_ELEMENTS, f"its result would have {count:,.0f} elements")


def _constant(call: Call) -> Value:
    for name, dtype in _LITERALS.items():
        if (literal := call.optional(name, object)) is not None:
            return constant(literal, dtype)
    value = call.optional("value", Value)
    call.require_all_read()
    return value or call.required("value", Value)


def _constant_of_shape(call: Call) -> Value:
    shape = call.array(0, "shape").tolist()
    require_modest(math.prod(shape))
    fill = call.option("value", constant(0, "float32"))
    return constant(np.full(shape, fill.array.item(), fill.dtype))


def _shape(call: Call) -> Value:
    shape = call.value(0).shape
    return constant(shape[call.option("start", 0) : call.option("end", len(shape))], "int64")


def _range(call: Call) -> Value:
    """Its bounds must be constant."""
    start, stop, step = (call.array(k, "bounds").reshape(()) for k in range(3))
    count = max(math.ceil((stop.item() - start.item()) / step.item()), 0)
    require_modest(count)
    return constant(start + step * np.arange(count), str(start.dtype))


CONVERTERS: dict[str, Converter] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Shape": _shape,
    "Size": lambda call: constant(call.value(0).size, "int64"),
    "Range": _range,
}
