"""Operators that keep a number as it is."""

import numpy as np

from tvm_rnn.code import requantise
from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.lanes import Lanes, kind_of
from tvm_rnn.code.wide_lanes import converted
from tvm_rnn.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT32, DType, Range
from tvm_rnn.ir.graph import Node, Value, apply
from tvm_rnn.ir.operator import IntegerForm, ZeroIf
from tvm_rnn.ops.elementwise import Elementwise, Site, wrapped


class Cast(Elementwise):
    """As in C, except that a float saturates on its way to an integer, and NaN gives 0."""

    name = "cast"
    arity = 1
    compute = np.asarray
    only_moves = True
    zero_if = ZeroIf.ALL
    integer_form = IntegerForm.CAST
    dtype: DType

    def result_type(self, *operands: DType) -> DType:
        return self.dtype

    def takes(self, *operands: DType) -> bool:
        types = {*operands, self.dtype}
        return FLOAT16 not in types or types == {FLOAT16, FLOAT32}

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range(0, 1) if self.dtype is BOOL else operands[0]

    def emit(self, site: Site, *operands: Expr) -> Expr:
        lanes, (x,), source = site.lanes, operands, site.node.inputs[0].dtype
        if source.is_wide or self.dtype.is_wide:
            return self.in_wide(lanes, source, x)
        if self.dtype is BOOL:
            zero = Expr.number(0.0 if source.is_float else 0)
            return Expr.number(1) - lanes.call(f"equal_{kind_of(source)}", x, zero).within(0, 1)
        if self.dtype.is_float:
            return lanes.call("to_float", x)
        if source.is_float:
            whole = lanes.call("truncate", x).within(*INT32.limits)
            return requantise.saturate(lanes, whole, self.dtype)
        return wrapped(lanes, x, self.dtype)

    def in_wide(self, lanes: Lanes, dtype: DType, *operands: Expr) -> Expr:
        (x,), target = operands, self.dtype
        if FLOAT16 in (dtype, target):
            return lanes.call(f"{target}_of_{dtype}", x)
        if target is BOOL:
            return x.infix("!=", Expr.number(0), [0, 1])
        if target.is_float or not dtype.is_float:
            return converted(x, target)
        if target.bits == 64:
            return lanes.call(f"{target}_of_{dtype}", x)
        y = lanes.call("maximum_int64", lanes.call(f"int64_of_{dtype}", x), target.limits.low)
        return converted(lanes.call("minimum_int64", y, target.limits.high), target)


class Opaque(Elementwise):
    """Hides a constant from folding until loops are rolled, so that a first step stays whole."""

    name = "opaque"
    arity = 1
    compute = np.asarray

    def bounds(self, node: Node, *operands: Range) -> Range:
        return operands[0]


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if FLOAT16 in (x.dtype, dtype) and x.dtype != FLOAT32 != dtype:
        x = cast(x, FLOAT32)
    return Cast(dtype)(x)


def opaque(x: Value) -> Value:
    return apply(Opaque(), [x])[0] if x.is_constant else x
