"""The operators that are not quantised, as expressions: floats, plain integers and truth values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic import curves
from tvm_rnn.arithmetic.fixed_point import INT32_MAX, INT32_MIN, Multiplier
from tvm_rnn.code import requantise
from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.lanes import Lanes, kind_of
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Node

_INFIX: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_BOUNDS = {"minimum": "at_most", "maximum": "at_least"}


def compute(lanes: Lanes, name: str, node: Node, operands: Sequence[Expr]) -> Expr:
    source, target = node.inputs[-1].dtype, node.output.dtype
    kind = kind_of(source)
    if source == "float32":
        # Float ranges are not tracked: they would be wrong for NaN, and nothing needs them.
        operands = [x.unbounded() for x in operands]
    if node.op in ops.COMPARISONS:
        return lanes.call(f"{node.op}_{kind}", *operands).within(0, 1)
    if node.op == "select":
        condition, a, b = operands
        chosen = lanes.call(f"select_{kind}", condition, a, b)
        return chosen.within(min(a.low, b.low), max(a.high, b.high))
    if node.op == "cast":
        return _cast(lanes, operands[0], source, target)
    if node.op == "lookup":
        rows = np.atleast_2d(node.attrs["table"])
        return lanes.lookup(f"{name}_table", rows, operands[0])
    if source == "float32" and node.op in _BOUNDS:
        return _extreme(lanes, node, operands)
    if source == "float32":
        return _float(lanes, node.op, operands)
    if node.op in curves.RESULT_RANGES:
        u = _saturated(lanes, operands[0], curves.INPUT_BITS)
        return lanes.int16_curve(node.op, u).within(*curves.RESULT_RANGES[node.op])
    if node.op == "saturate":
        return _saturated(lanes, operands[0], node.attrs["bits"])
    if node.op == "multiply_high":
        return _multiply_high(lanes, *operands)
    return _wrapped(lanes, integer(lanes, node.op, operands), target)


def rescale(lanes: Lanes, name: str, node: Node, x: Expr) -> Expr:
    parts = (c.array.reshape(-1, c.size).astype(np.int64) for c in node.inputs[1:])
    factor = Multiplier(*np.broadcast_arrays(*parts))
    return requantise.rescale_either_way(lanes, name, x, factor, node.attrs["round_once"])


def dense(node: Node, sums: Sequence[Expr]) -> Expr:
    """From the parts of `W x`. In float the kernels have added them up, and the bias too."""
    if node.output.dtype == "float32":
        return sums[0]
    x, weights, _ = node.inputs
    peak = int(np.abs(weights.array.astype(np.int64)).sum(1).max()) * -int(np.iinfo(x.dtype).min)
    return sum(sums[1:], sums[0]).within(-peak, peak)


def combine(lanes: Lanes, op: str, kind: str, a: Expr, b: Expr) -> Expr:
    """One step of a reduction: an "add", "multiply", "minimum" or "maximum"."""
    if op in _BOUNDS:
        return lanes.call(f"{op[:3]}_{kind}", a, b)
    return _INFIX[op](a, b) if kind == "f32" else integer(lanes, op, [a, b])


def _saturated(lanes: Lanes, x: Expr, bits: int) -> Expr:
    return requantise.clamp(lanes, x, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _multiply_high(lanes: Lanes, a: Expr, b: Expr, c: Expr) -> Expr:
    corners = [(int(p) * int(q) + 2**31) >> 32 for p in (a.low, a.high) for q in (b.low, b.high)]
    y = lanes.call("high_round", a, b) if c.is_number(0) else lanes.call("high_round_add", a, b, c)
    return y.within(max(min(corners) + c.low, INT32_MIN), min(max(corners) + c.high, INT32_MAX))


def _extreme(lanes: Lanes, node: Node, operands: Sequence[Expr]) -> Expr:
    """NaN if either operand is. A constant, as in a ReLU, spares one test."""
    for bound, value in enumerate(node.inputs):
        if value.is_constant and not np.isnan(value.array).any():
            pair = operands[1 - bound], operands[bound]
            return lanes.call(_BOUNDS[node.op], *pair)
    return lanes.call(node.op, *operands)


def _float(lanes: Lanes, op: str, operands: Sequence[Expr]) -> Expr:
    if op in _INFIX:
        return _INFIX[op](*operands)
    if op in ("sigmoid", "tanh"):
        return lanes.call(f"{op}_by_{lanes.methods['float_curves']}", *operands)
    if op in ("exp", "log", "erfc"):
        return lanes.libm(op, *operands)
    return lanes.call("remainder_f32" if op == "remainder" else op, *operands)


def integer(lanes: Lanes, op: str, operands: Sequence[Expr]) -> Expr:
    if op in ("minimum", "maximum"):
        return requantise.bound(lanes, op, *operands)
    if op == "abs":
        (x,) = operands
        negated = integer(lanes, "subtract", [Expr.number(0), x])
        return requantise.bound(lanes, "maximum", x, negated)
    if op == "divide":
        a, b = operands
        peak = min(max(-a.low, a.high), INT32_MAX)
        quotient = a / b if b.uniform and b.low > 0 else lanes.call("divide", a, b)
        return quotient.within(-peak - (a.low == INT32_MIN), peak)
    if op == "remainder":
        a, b = operands
        peak = -INT32_MIN if b.low <= 0 <= b.high else max(-b.low, b.high) - 1
        rest = lanes.call("remainder", a, b)
        return rest.within(max(min(a.low, 0), -peak), min(max(a.high, 0), peak))
    if op not in _INFIX:
        raise TvmRnnError(f"{op} of plain integers is not supported. Cast them to float32.")
    exact = _INFIX[op](*operands)
    if exact.fits(INT32_MIN, INT32_MAX):
        return exact
    # Signed overflow is undefined in C, so what may overflow is done without a sign.
    unsigned = (lanes.reinterpret(x, "u32") for x in operands)
    return lanes.reinterpret(_INFIX[op](*unsigned), "i32").within(INT32_MIN, INT32_MAX)


def _wrapped(lanes: Lanes, x: Expr, dtype: str) -> Expr:
    """The low bits that a narrower integer type keeps."""
    limits = np.iinfo("uint8" if dtype == "bool" else dtype)
    if x.fits(limits.min, limits.max):
        return x
    if not limits.min:
        return x.low_bits(limits.bits)
    raised = lanes.call("shift_wrap", x, 32 - limits.bits).within(INT32_MIN, INT32_MAX)
    return raised >> 32 - limits.bits


def _cast(lanes: Lanes, x: Expr, source: str, target: str) -> Expr:
    if target == "bool":
        kind, zero = kind_of(source), Expr.number(0.0 if source == "float32" else 0)
        return Expr.number(1) - lanes.call(f"equal_{kind}", x, zero).within(0, 1)
    if target == "float32":
        return lanes.call("to_float", x)
    if source == "float32":
        whole = lanes.call("truncate", x).within(INT32_MIN, INT32_MAX)
        return requantise.saturate(lanes, whole, target)
    return _wrapped(lanes, x, target)
