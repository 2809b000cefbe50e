"""Compute wide integers in int32 wherever their ranges prove that exact.

Exporters give int64 to every index, length and count. Few of them need it, and only int32 runs in
the lanes of a pass.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Node, Value, apply, rewrite


class _Range(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of_type(dtype: str) -> _Range:
        limits = np.iinfo("uint8" if dtype == "bool" else dtype)
        return _Range(int(limits.min), int(limits.max))

    @property
    def peak(self) -> int:
        return max(-self.low, self.high)

    def fits(self, dtype: str) -> bool:
        limits = _Range.of_type(dtype)
        return limits.low <= self.low and self.high <= limits.high


def _union(*parts: _Range) -> _Range:
    return _Range(min(part.low for part in parts), max(part.high for part in parts))


def _by_corners(function: Callable[[int, int], int]) -> Callable[[_Range, _Range], _Range]:
    def rule(a: _Range, b: _Range) -> _Range:
        corners = [function(p, q) for p in a for q in b]
        return _Range(min(corners), max(corners))

    return rule


def _quotient(a: _Range, b: _Range) -> _Range:
    peak = a.peak // max(b.low, -b.high, 1)
    return _Range(0 if min(a.low, b.low) >= 0 else -peak, peak)


def _remainder(a: _Range, b: _Range) -> _Range:
    peak = a.peak if b.low <= 0 <= b.high else b.peak - 1
    return _Range(max(min(a.low, 0), -peak), min(max(a.high, 0), peak))


#: The range of a result that does not wrap, from those of the operands.
_RULES: dict[str, Callable[..., _Range]] = {
    **dict.fromkeys(("view", "concat", "cast", "opaque"), _union),
    **dict.fromkeys(ops.COMPARISONS, lambda _a, _b: _Range(0, 1)),
    "add": _by_corners(operator.add),
    "subtract": _by_corners(operator.sub),
    "multiply": _by_corners(operator.mul),
    "minimum": _by_corners(min),
    "maximum": _by_corners(max),
    "divide": _quotient,
    "remainder": _remainder,
    "abs": lambda x: _Range(0, x.peak),
    "select": lambda _condition, a, b: _union(a, b),
    "gather": lambda table, _indices: table,
    "scatter": lambda table, _indices, rows: _union(table, rows),
}


def _is_integer(x: Value) -> bool:
    return np.dtype(x.dtype).kind in "biu"


def _is_wide(x: Value) -> bool:
    return x.dtype in ops.WIDE_TYPES


def _is_plain(node: Node) -> bool:
    """Whether the node only works on integers as numbers, in any type."""
    is_quantised = "scales" in node.attrs or np.any(node.attrs.get("zero_points", 0))
    is_known = node.op in _RULES or node.op == "reduce"
    return is_known and not is_quantised and all(map(_is_integer, (*node.inputs, *node.outputs)))


class _Ranges(dict[Value, _Range]):
    def __missing__(self, x: Value) -> _Range:
        if x.is_constant and x.size:
            return self.setdefault(x, _Range(int(x.array.min()), int(x.array.max())))
        return _Range.of_type(x.dtype)

    def prove(self, node: Node) -> bool:
        """Note the range of a node's result, if it is sure not to wrap."""
        operands = [self[x] for x in node.inputs]
        if node.op != "reduce":
            found = _RULES[node.op](*operands)
        else:
            found = _RULES["multiply"](*operands) if len(operands) > 1 else operands[0]
            if node.attrs["kind"] == "sum":
                shape = ops.common_shape(*(x.shape for x in node.inputs))
                count = math.prod(shape[: node.attrs["axes"]])
                found = _Range(found.low * count, found.high * count)
        if node.op == "cast" and node.output.dtype == "bool":
            found = _Range(0, 1)
        if found.fits(node.output.dtype):
            self[node.output] = found
        return node.output in self


def narrow_integers(graph: Graph) -> Graph:
    """Each narrowed result is also cast back to its type, for the users that need that."""
    if not any(map(ops.is_wide, graph.nodes)):
        return graph
    ranges, in_int32 = _Ranges(), dict[Value, Value]()

    def fits(x: Value) -> bool:
        return _is_integer(x) and ranges[x].fits("int32")

    def narrowed(old: Value, new: Value) -> Value:
        return in_int32.get(old) or (ops.cast(new, "int32") if _is_wide(old) and fits(old) else new)

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        y = node.outputs[0]
        is_proven = _is_plain(node) and ranges.prove(node)
        if not ops.is_wide(node):
            return None
        operands = list(map(narrowed, node.inputs, inputs))
        if is_proven and all(map(fits, (*node.inputs, y))):
            result = _in_int32(node, operands)
            if _is_wide(y):
                in_int32[y] = result
            return [ops.cast(result, y.dtype)]
        if node.op == "cast":
            return [ops.cast(operands[0], y.dtype)]
        if node.op in ("gather", "scatter"):
            return node.clone([inputs[0], operands[1], *inputs[2:]])
        return None

    return rewrite(graph, rule)


def _in_int32(node: Node, operands: list[Value]) -> Value:
    y, attrs = node.output, node.attrs
    if node.op == "reduce":
        return ops.reduce(attrs["kind"], operands, range(attrs["axes"]))
    dtype = "int32" if _is_wide(y) else y.dtype
    if node.op == "cast":
        return ops.cast(operands[0], dtype)
    return (ops.rebuild(node, operands) or apply(node.op, operands, [(y.shape, dtype)], attrs))[0]
