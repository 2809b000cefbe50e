"""Float operators that are left to TVM's own C generator."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from tvm import relax

from tvm_rnn import ops
from tvm_rnn.frontend.onnx.call import Call, Converter
from tvm_rnn.frontend.shapes import checked_axis, require
from tvm_rnn.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ir.layout import Shape
from tvm_rnn.ops import windows
from tvm_rnn.ops.foreign import foreign

#: Each has the same name in Relax, in lower case. NumPy's function folds constants.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
}


@lru_cache(maxsize=256)
def _example(name: str, shape: Shape, dtype: DType) -> Value:
    """Making a module is slow, and every step of an unrolled model asks for the same one."""
    op = getattr(relax.op, name)
    return foreign(name, [Value(shape, dtype)], lambda _, operands: op(*operands))[0]


def power(base: Value, exponent: Value) -> Value:
    return foreign("pow", [base, exponent], lambda _, operands: relax.op.power(*operands))[0]


def _function(call: Call) -> Value:
    """Compiled by TVM's own C generator."""
    name, x = call.operator.kind, call.floating(0)
    if x.is_constant:
        return constant(_FUNCTIONS[name](x.array), x.dtype)
    if x.dtype == FLOAT64:
        require(name not in ("Floor", "Ceil", "Round"), "it is not supported in float64")
        if name in ("Sin", "Cos", "Tan"):  # float32 would lose a large angle's last turn
            x = ops.remainder(x, 2 * math.pi)
    example = _example(name.lower(), x.shape, FLOAT32)
    y = example if example.is_constant else example.node.clone([ops.cast(x, FLOAT32)])[0]
    return ops.cast(y, x.dtype)


def _cumulative_sum(call: Call) -> Value:
    """Compiled by TVM's own C generator; float32 or integers, along a constant axis."""
    x = call.value(0)
    require(x.is_constant or x.dtype not in (BOOL, FLOAT64), f"{x.dtype} is not supported")
    axis = checked_axis(call.integer(1, "axis"), len(x.shape))
    order = slice(None, None, -1 if call.flag("reverse") else 1)
    x = ops.slice_axis(x, axis, order)
    if call.flag("exclusive"):
        x = windows.pad(x, [(1, -1) if a == axis else (0, 0) for a in range(len(x.shape))])
    if x.is_constant:
        return ops.slice_axis(constant(x.array.cumsum(axis, x.dtype)), axis, order)
    (sums,) = foreign("cumsum", [x], lambda _, operands: relax.op.cumsum(operands[0], axis))
    return ops.slice_axis(sums, axis, order)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_FUNCTIONS, _function),
    "CumSum": _cumulative_sum,
}
