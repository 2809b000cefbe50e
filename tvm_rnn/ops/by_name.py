"""Operators by their names, for the modules that do not use their classes yet."""

from __future__ import annotations

from collections.abc import Sequence

from tvm_rnn.ir.graph import Value
from tvm_rnn.ops import arithmetic, functions, logic
from tvm_rnn.ops.elementwise import Elementwise
from tvm_rnn.ops.quantised import Quant
from tvm_rnn.ops.quantised_arithmetic import with_scales

_BY_NAME = {
    x.name: x
    for module in (arithmetic, functions, logic)
    for x in vars(module).values()
    if isinstance(x, Elementwise)
}
_OTHERS = ("cast", "multiply_high", "convert", "rescale", "saturate", "lookup", "opaque")
ELEMENTWISE = (*_BY_NAME, *_OTHERS)
COMPARISONS = ("less", "less_equal", "equal")
FLOAT_TYPES = ("float32", "float64")


def binary(op: str, a: Value, b: Value | float) -> Value:
    return _BY_NAME[op](a, b)


def elementwise(
    op: str, inputs: Sequence[Value], quants: Sequence[Quant] = (), dtype: str | None = None
) -> Value:
    return with_scales(_BY_NAME[op], inputs, quants, dtype)
