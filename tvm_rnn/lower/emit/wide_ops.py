"""The operators in the wide types, such as int64, as expressions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tvm_rnn import ops
from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.lanes import Lanes
from tvm_rnn.code.wide_lanes import converted
from tvm_rnn.ir.graph import Node

_LIBM_NAMES = {"abs": "fabs", "remainder": "fmod"}
_LIBM = {"sqrt", "exp", "expm1", "log", "log1p", "erfc", "tanh", *_LIBM_NAMES}


def compute(lanes: Lanes, node: Node, operands: Sequence[Expr]) -> Expr:
    source = node.inputs[-1].dtype
    if node.op == "cast":
        return _cast(lanes, operands[0], source, node.output.dtype)
    if node.op == "select":
        return operands[0].choose(*operands[1:]).unbounded()
    y = apply(lanes, node.op, source, operands)
    return y.within(0, 1) if node.op in ops.COMPARISONS else y


def apply(lanes: Lanes, op: str, dtype: str, operands: Sequence[Expr]) -> Expr:
    """An operator whose operands are all of one type."""
    if dtype == "float64" and op in _LIBM:
        return lanes.libm(_LIBM_NAMES.get(op, op), *operands)
    if op == "sigmoid":
        one = Expr.number(1.0, is_double=True)
        return one / (one + lanes.libm("exp", -operands[0]))
    held = dtype if dtype in ("float64", "uint64") else "int64"
    y = lanes.call(f"{op}_{held}", *operands)
    return y if held == dtype or op in ops.COMPARISONS else converted(y, dtype)


def _cast(lanes: Lanes, x: Expr, source: str, target: str) -> Expr:
    if target == "bool":
        return x.infix("!=", Expr.number(0), [0, 1])
    if source not in ops.FLOAT_TYPES or target in ops.FLOAT_TYPES:
        return converted(x, target)
    if target in ("int64", "uint64"):
        return lanes.call(f"{target}_of_{source}", x)
    y, limits = lanes.call(f"int64_of_{source}", x), np.iinfo(target)
    for op, bound in (("maximum", limits.min), ("minimum", limits.max)):
        y = apply(lanes, op, "int64", [y, Expr.number(bound)])
    return converted(y, target)
