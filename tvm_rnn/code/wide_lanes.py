"""Passes in the wide types, such as int64. On every core they are plain C on one unit at a time."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tvm_rnn.code.expressions import Affine, Cast, Element, Expr, Kind, Libm, Member
from tvm_rnn.code.lanes import STEP, UNIT, Config, Lanes
from tvm_rnn.code.statements import Let
from tvm_rnn.ir.dtypes import DType


class WideLanes(Lanes):
    """Every value keeps its own type, and no range is tracked."""

    def __init__(self, name: str, width: int, methods: Config) -> None:
        super().__init__(name, width, 1, methods)
        self.step = Expr.number(1)

    def type_of(self, dtype: DType) -> str:
        return dtype.c_type

    def libm(self, name: str, *operands: Expr) -> Expr:
        """In double precision."""
        return Libm(name, operands, name, kind=Kind.DOUBLE)

    def load(self, dtype: DType, base: Expr, index: Expr, stride: int = 1) -> Expr:
        return Element(base, index, kind=Kind.of(dtype))

    def store(self, dtype: DType, base: Expr, index: Expr, stride: int, term: Expr) -> Expr:
        return Element(base, index).infix("=", term)

    def parameter(self, name: str, values: ArrayLike) -> Expr:
        rows = np.atleast_2d(values)
        rows = rows.view(np.uint16) if rows.dtype == np.float16 else rows
        kind = Kind.of(DType.of(rows.dtype))
        if (rows == rows.flat[0]).all():
            return replace(Expr.number(rows.flat[0].item()).unbounded(), kind=kind)
        if rows.shape[1] > 1:
            return Element(self.table(name, rows), Affine(0, [(UNIT, 1)]), kind=kind)
        self.stepwise[name] = rows[:, 0]
        return Member(STEP, name, kind=kind)

    def step_constants(self) -> list[Let]:
        return []


def converted(x: Expr, dtype: DType) -> Expr:
    """By C's own cast."""
    return Cast(dtype.c_type, x, kind=Kind.of(dtype))
