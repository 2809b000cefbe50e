"""Operators whose result is known at compile time."""

import math

import numpy as np

from tvm_rnn.frontend.onnx.call import CONVERTERS, Call, converts
from tvm_rnn.frontend.onnx.deferred import FourBit, Item
from tvm_rnn.frontend.shapes import one_number, require
from tvm_rnn.ir.dtypes import FLOAT32, INT64
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.limits import check_shape

_LITERALS = {
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


@converts("Constant")
def _constant(call: Call) -> Item:
    for name, dtype in _LITERALS.items():
        if (literal := call.optional(name, object)) is not None:
            require(np.asarray(literal).dtype.kind in "if", f"its {name} has the wrong type")
            return constant(literal, dtype)
    if isinstance(call.optional("value", object), FourBit):
        return call.required("value", FourBit)
    value = call.optional("value", Value) or call.optional("sparse_value", Value)
    call.require_all_read()
    return value or call.required("value", Value)


@converts("ConstantOfShape")
def _constant_of_shape(call: Call) -> Value:
    shape = call.integers(0, "shape")
    check_shape(shape)
    fill = call.option("value", constant(0, FLOAT32))
    return constant(np.full(shape, one_number(fill.array, "value"), fill.dtype))


@converts("Shape")
def _shape(call: Call) -> Value:
    shape = call.value(0).shape
    return constant(shape[call.option("start", 0) : call.option("end", len(shape))], INT64)


@converts("Range")
def _range(call: Call) -> Value:
    """Its bounds must be constant."""
    start, stop, step = (one_number(call.array(k, "bounds"), "bound") for k in range(3))
    require(
        step and math.isfinite((stop - start) / step), f"{start} never reaches {stop} by {step}"
    )
    count, dtype = max(math.ceil((stop - start) / step), 0), call.value(0).dtype
    check_shape([count])
    return constant(start + step * np.arange(count), dtype)


CONVERTERS["Size"] = lambda call: constant(call.value(0).size, INT64)
