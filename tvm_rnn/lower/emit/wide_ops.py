"""Passes in the wide types, such as int64. On every core they are plain C on one unit at a time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tvm_rnn import ops
from tvm_rnn.code.c_text import c_type, initialiser
from tvm_rnn.code.expressions import Binding, Expr
from tvm_rnn.code.lanes import Config, Lanes
from tvm_rnn.ir.graph import Node

_LIBM_NAMES = {"abs": "fabs", "remainder": "fmod"}
_LIBM = {"sqrt", "exp", "expm1", "log", "log1p", "erfc", "tanh", *_LIBM_NAMES}


class WideLanes(Lanes):
    """Every value keeps its own type, and no range is tracked."""

    advance = "i++"

    def __init__(self, name: str, width: int, methods: Config) -> None:
        super().__init__(name, width, 1, methods)

    def type_of(self, dtype: str) -> str:
        return c_type(dtype)

    def load(self, dtype: str, base: str, index: str, stride: int = 1) -> Expr:
        return Expr(f"{base}[{index}]")

    def store(self, dtype: str, base: str, index: str, stride: int, term: Expr) -> str:
        return f"{base}[{index}] = {term.code};"

    def parameter(self, name: str, values: ArrayLike) -> Expr:
        rows = np.atleast_2d(values)
        if (rows == rows.flat[0]).all():
            return Expr(initialiser(np.asarray(rows.flat[0])), uniform=True)
        if rows.shape[1] > 1:
            return Expr(f"{self.table(name, rows)}[i]")
        self.stepwise[name] = rows[:, 0]
        return Expr(f"step->{name}")


def compute(lanes: Lanes, node: Node, operands: Sequence[Expr]) -> Expr:
    source = node.inputs[-1].dtype
    if node.op == "cast":
        return _cast(lanes, operands[0], source, node.output.dtype)
    if node.op == "select":
        return Expr("{} ? {} : {}".format(*(x.code for x in operands)), binding=Binding.LOOSE)
    y = apply(lanes, node.op, source, operands)
    return y.within(0, 1) if node.op in ops.COMPARISONS else y


def apply(lanes: Lanes, op: str, dtype: str, operands: Sequence[Expr]) -> Expr:
    """An operator whose operands are all of one type."""
    if dtype == "float64" and op in _LIBM:
        return Expr(f"{_LIBM_NAMES.get(op, op)}({', '.join(x.code for x in operands)})")
    if op == "sigmoid":
        return Expr(f"1.0 / (1.0 + exp(-({operands[0].code})))", binding=Binding.PRODUCT)
    held = dtype if dtype in ("float64", "uint64") else "int64"
    y = lanes.helper("wide_types", f"{op}_{held}", *operands)
    return y if held == dtype or op in ops.COMPARISONS else _converted(y, dtype)


def _converted(x: Expr, dtype: str) -> Expr:
    return Expr(f"({c_type(dtype)}){x.operand(Binding.ATOM)}")


def _cast(lanes: Lanes, x: Expr, source: str, target: str) -> Expr:
    if target == "bool":
        return Expr(f"{x.operand(Binding.ATOM)} != 0", 0, 1, binding=Binding.LOOSE)
    if source not in ops.FLOAT_TYPES or target in ops.FLOAT_TYPES:
        return _converted(x, target)
    if target in ("int64", "uint64"):
        return lanes.helper("wide_types", f"{target}_of_{source}", x)
    y, limits = lanes.helper("wide_types", f"int64_of_{source}", x), np.iinfo(target)
    for op, bound in (("maximum", limits.min), ("minimum", limits.max)):
        y = apply(lanes, op, "int64", [y, Expr.number(bound)])
    return _converted(y, target)
