"""Turn a float operator between a dequantisation and a quantisation into its integer form.

That is how ONNX writes integer models. The conversions say what the operator's scales are.
"""

from __future__ import annotations

import numpy as np

from tvm_rnn.arithmetic.fixed_point import round_half_away
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Graph, Node, Value, apply, constant, rewrite
from tvm_rnn.ir.ops import Quant

_HAVE_INTEGER_FORMS = ("add", "subtract", "multiply", "sigmoid", "tanh")


def _quant(convert: Node, operand: int) -> Quant:
    return Quant(
        float(convert.attrs["scales"][operand]), int(convert.attrs["zero_points"][operand])
    )


def cancel_round_trips(graph: Graph) -> Graph:
    """Drop a dequantisation that is quantised again to the same scale."""

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op == "view" and inputs[0].op == "convert" and inputs[0].dtype == "float32":
            # Rearrange the integers instead, which brings the two conversions together.
            layout, convert = node.attrs["layout"], inputs[0].node
            if all(user.op == "convert" for user in graph.users[node.output] or [node]):
                return convert.clone([ops.view(convert.inputs[0], layout)], layout.shape)
        if node.op == "convert" and inputs[0].op == "convert":
            return [ops.convert(inputs[0], _quant(node, 0), _quant(node, 1), node.output.dtype)]
        return ops.rebuild(node, inputs)

    return rewrite(graph, rule)


def fuse_conversions(graph: Graph) -> Graph:
    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op != "convert" or (inputs[0].dtype, node.output.dtype) != ("float32", "int8"):
            return None
        real, target = inputs[0], _quant(node, 1)
        if not graph.is_private(node.inputs[0]):
            return None
        if real.op == "dense" and "scales" in real.node.attrs:
            attrs = real.node.attrs | ops.quantisation(_quant(real.node, 0), target)
            return apply("dense", real.node.inputs, [(real.shape, "int8")], attrs)
        if real.op not in _HAVE_INTEGER_FORMS:
            return None
        operands = [found for x in real.node.inputs if (found := _as_int8(x))]
        if len(operands) < len(real.node.inputs):
            return None
        values, quants = zip(*operands, strict=True)
        return [ops.elementwise(real.op, values, [*quants, target])]

    return rewrite(graph, rule)


def _as_int8(x: Value) -> tuple[Value, Quant] | None:
    """The int8 tensor that a float one stands for exactly, if there is one."""
    if x.op == "convert" and x.node.inputs[0].dtype == "int8":
        return x.node.inputs[0], _quant(x.node, 0)
    if not x.is_constant or not np.isfinite(x.array).all():
        return None
    # A dequantised constant lies on a grid, of at most 255 steps.
    levels = np.unique(np.append(x.array.astype(np.float64), 0))
    span = levels[-1] - levels[0]
    for count in range(1, 256) if span else ():
        steps = (x.array - levels[0]) / span * count
        zero = -levels[0] / span * count
        if np.abs(np.append(steps - np.round(steps), zero - round(zero))).max() < 1e-3:
            return constant(round_half_away(steps) - 128, "int8"), Quant(
                span / count, round(zero) - 128
            )
    return None if span else (constant(x.array, "int8"), Quant())
