"""The normal form of integer models, in which all steps of a layer have the same operators."""

from __future__ import annotations

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import Multiplier, dense_multiplier, round_half_away
from tvm_rnn.ir.graph import Graph, Node, Value, apply, constant, rewrite
from tvm_rnn.ops import Quant

_HAVE_INTEGER_FORMS = ("add", "subtract", "multiply", "sigmoid", "tanh")


def _quant(convert: Node, operand: int) -> Quant:
    return Quant(
        float(convert.attrs["scales"][operand]), int(convert.attrs["zero_points"][operand])
    )


def normalise_integers(graph: Graph) -> Graph:
    for transform in (
        cancel_round_trips,
        fuse_conversions,
        tabulate_round_trips,
        align_relus,
        fold_constant_products,
    ):
        graph = transform(graph)
    return graph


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


def tabulate_round_trips(graph: Graph) -> Graph:
    """Look up the result of dequantising int8 and quantising it to another scale."""

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op != "convert" or inputs[0].op != "convert" or inputs[0].dtype != "float32":
            return None
        first = inputs[0].node
        if (first.inputs[0].dtype, node.output.dtype) != ("int8", "int8"):
            return None
        source, target = _quant(first, 0), _quant(node, 1)
        real = np.arange(
            -128 - source.zero_point, 128 - source.zero_point, dtype=np.float32
        ) * np.float32(source.scale)
        steps = np.clip(real / np.float32(target.scale), -256, 256)
        table = np.clip(round_half_away(steps) + target.zero_point, -128, 127)
        return [ops.lookup(first.inputs[0], table.astype(np.int8))]

    return rewrite(graph, rule)


def align_relus(graph: Graph) -> Graph:
    """Put a requantisation before every integer ReLU, since only some steps come with one."""

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op != "maximum" or node.output.dtype not in ("int8", "int16"):
            return None
        x, floor = inputs
        if x.op == "convert" or not floor.is_constant:
            return None
        return node.clone([ops.elementwise("convert", [x], [Quant(), Quant()]), floor])

    return rewrite(graph, rule)


def fold_constant_products(graph: Graph) -> Graph:
    """Replace an integer product with a constant vector by its result, as exporters do in float.

    A quantiser gives a state of zeros a tiny scale, and may then change the first step's weights.
    """
    return rewrite(graph, constant_product)


def constant_product(node: Node, inputs: list[Value]) -> list[Value] | None:
    if node.op != "dense" or not inputs[0].is_constant or node.output.dtype == "float32":
        return None
    x, weights, bias = (value.array.astype(np.int64) for value in inputs)
    attrs, limits = node.attrs, np.iinfo(node.output.dtype)
    factor = Multiplier.of(dense_multiplier(attrs["scales"], attrs["weight_scales"]))
    total = (x - attrs["zero_points"][0]) @ weights.T + bias
    y = (factor.apply_once if attrs["round_once"] else factor.apply)(total)
    return [
        constant(np.clip(y + attrs["zero_points"][1], limits.min, limits.max), node.output.dtype)
    ]


def fuse_conversions(graph: Graph) -> Graph:
    """Make a float operator between conversions an integer one. That is how ONNX writes those."""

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
