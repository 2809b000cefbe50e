"""Spell out dynamic quantisation: find the input's range, quantise it, and multiply in integers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Node, Value, constant, label, rewrite
from tvm_rnn.ops import Quant, binary
from tvm_rnn.ops.linear import Integer, Linear

_MIN_RANGE = 1e-30  # keeps an input of zeros from dividing by zero


@dataclass(frozen=True)
class _Quantised:
    values: Value
    scale: Value
    zero_point: Value | None  # as a float


def expand_dynamic(graph: Graph, per_row: bool) -> Graph:
    """Expand the dense nodes with a scale for each row, or those with one for the whole input."""
    inputs_done: dict[object, _Quantised] = {}

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op != "dense" or node.attrs.get("per_row") != per_row:
            return None
        x, symmetric = inputs[0], bool(node.attrs["symmetric"])
        if (x, symmetric) not in inputs_done:
            inputs_done[x, symmetric] = _quantise(x, symmetric, per_row)
        y = _product(node, inputs_done[x, symmetric], inputs[2])
        return [label(y, node.layer)]

    return rewrite(graph, rule)


def _quantise(x: Value, symmetric: bool, per_row: bool) -> _Quantised:
    if not per_row and x.op == "view" and x.node.inputs[0].size <= x.size:
        # The windows of a convolution repeat their source, which is cheaper to quantise.
        whole = _quantise(x.node.inputs[0], symmetric, per_row)
        return _Quantised(
            ops.view(whole.values, x.node.attrs["layout"]), whole.scale, whole.zero_point
        )

    def extreme(kind: str) -> Value:
        found = ops.reduce(kind, [x], [-1] if per_row else range(len(x.shape)))
        return binary(f"{kind}imum", found, 0)

    def per_input(value: Value) -> Value:
        return ops.reshape(value, (*value.shape, 1)) if per_row else value

    high, low = extreme("max"), extreme("min")
    if symmetric:
        span, levels = binary("maximum", high, binary("multiply", low, -1)), 127
    else:
        span, levels = binary("subtract", high, low), 255
    gain = binary("divide", constant(levels, "float32"), binary("maximum", span, _MIN_RANGE))
    scaled, zero_point = binary("multiply", x, per_input(gain)), None
    if not symmetric:
        exact = binary("subtract", constant(-128, "float32"), binary("multiply", low, gain))
        zero_point = per_input(ops.cast(_rounded(exact), "float32"))
        scaled = binary("add", scaled, zero_point)
    return _Quantised(_rounded(scaled), per_input(binary("divide", span, levels)), zero_point)


def _rounded(x: Value) -> Value:
    return ops.convert(x, Quant(), Quant(), "int8")


def _product(node: Node, x: _Quantised, bias: Value) -> Value:
    weights, scales = node.inputs[1].array, node.attrs["weight_scales"]
    weight_zero = node.attrs["weight_zero_points"]
    mode = Integer(Quant(), Quant(), "float32")
    y = Linear(weights, None, scales, mode, role=node.attrs.get("role", "dense"))(x.values)

    def less(total: Value, amount: Value, per_output: object) -> Value:
        return binary(
            "subtract", total, binary("multiply", amount, constant(per_output, "float32"))
        )

    if weight_zero.any():
        total = ops.cast(ops.reduce("sum", [x.values], [-1]), "float32")
        y = less(y, ops.reshape(total, (*total.shape, 1)), weight_zero * scales)
    if x.zero_point:
        row_sums = weights.sum(1, dtype=np.int64) - weights.shape[1] * weight_zero
        y = less(y, x.zero_point, row_sums * scales)
    y = binary("multiply", y, x.scale)
    return y if bias.is_zero else binary("add", y, bias)
