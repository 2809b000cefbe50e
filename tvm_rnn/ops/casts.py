"""Operators that keep a number as it is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tvm_rnn.ir.dtypes import BOOL, DType, Range
from tvm_rnn.ir.graph import Node, Value, apply
from tvm_rnn.ir.operator import IntegerForm, ZeroIf
from tvm_rnn.ops.base import Elementwise


@dataclass(frozen=True, eq=False)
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

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range(0, 1) if self.dtype is BOOL else operands[0]


class Opaque(Elementwise):
    """Hides a constant from folding until loops are rolled, so that a first step stays whole."""

    name = "opaque"
    arity = 1
    compute = np.asarray

    def bounds(self, node: Node, *operands: Range) -> Range:
        return operands[0]


def cast(x: Value, dtype: str) -> Value:
    return x if x.dtype == dtype else Cast(DType.of(dtype))(x)


def opaque(x: Value) -> Value:
    return apply(Opaque(), [x])[0] if x.is_constant else x
