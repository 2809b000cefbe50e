"""Spell out dynamic quantisation: find the input's range, quantise it, and multiply in integers."""

from dataclasses import dataclass

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.dtypes import FLOAT32, INT8
from tvm_rnn.ir.graph import Graph, Node, Value, constant, rewrite
from tvm_rnn.ops import Quant, label
from tvm_rnn.ops.linear import Integer, Linear


@dataclass(frozen=True)
class _Quantised:
    values: Value
    scale: Value
    zero_point: Value | None  # as a float


def expand_dynamic(graph: Graph, per_row: bool) -> Graph:
    """Expand the dense nodes with a scale for each row, or those with one for the whole input."""
    inputs_done: dict[object, _Quantised] = {}

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if not isinstance(node.op, ops.HybridDense) or node.op.per_row != per_row:
            return None
        x, symmetric = inputs[0], node.op.symmetric
        if (x, symmetric) not in inputs_done:
            shared = inputs_done[x, symmetric] = _quantise(x, symmetric, per_row)
            for value in (shared.values, shared.scale):
                label(value, node.layer)  # they are no one gate's
        y = _product(node, inputs_done[x, symmetric], inputs[2])
        return [label(y, node.layer, node.role)]

    return rewrite(graph, rule)


def _quantise(x: Value, symmetric: bool, per_row: bool) -> _Quantised:
    if not per_row and isinstance(x.op, ops.View) and x.node.inputs[0].size <= x.size:
        # The windows of a convolution repeat their source, which is cheaper to quantise.
        whole = _quantise(x.node.inputs[0], symmetric, per_row)
        return _Quantised(ops.view(whole.values, x.op.layout), whole.scale, whole.zero_point)

    def extreme(combine: ops.Extreme) -> Value:
        found = ops.reduce(combine, [x], [-1] if per_row else range(len(x.shape)))
        return combine(found, 0)

    def per_input(value: Value) -> Value:
        return ops.reshape(value, (*value.shape, 1)) if per_row else value

    high, low = extreme(ops.maximum), extreme(ops.minimum)
    if symmetric:
        span, levels = ops.maximum(high, ops.multiply(low, -1)), 127
    else:
        span, levels = ops.subtract(high, low), 255
    gain = ops.divide(constant(levels, FLOAT32), ops.maximum(span, ops.MIN_DYNAMIC_RANGE))
    scaled, zero_point = ops.multiply(x, per_input(gain)), None
    if not symmetric:
        exact = ops.subtract(constant(-128, FLOAT32), ops.multiply(low, gain))
        zero_point = per_input(ops.cast(_rounded(exact), FLOAT32))
        scaled = ops.add(scaled, zero_point)
    return _Quantised(_rounded(scaled), per_input(ops.divide(span, levels)), zero_point)


def _rounded(x: Value) -> Value:
    return ops.convert(x, Quant(), Quant(), INT8)


def _product(node: Node, x: _Quantised, bias: Value) -> Value:
    op, weights = ops.HybridDense.of(node), node.inputs[1].array
    scales, weight_zero = op.weight_scales, op.weight_zero_points
    mode = Integer(Quant(), Quant(), FLOAT32)
    y = Linear(weights, None, scales, mode, role=op.role)(x.values)

    def less(total: Value, amount: Value, per_output: object) -> Value:
        return ops.subtract(total, ops.multiply(amount, constant(per_output, FLOAT32)))

    if weight_zero.any():
        total = ops.cast(ops.reduce(ops.add, [x.values], [-1]), FLOAT32)
        y = less(y, ops.reshape(total, (*total.shape, 1)), weight_zero * scales)
    if x.zero_point:
        row_sums = weights.sum(1, dtype=np.int64) - weights.shape[1] * weight_zero
        y = less(y, x.zero_point, row_sums * scales)
    y = ops.multiply(y, x.scale)
    return y if bias.is_zero else ops.add(y, bias)
