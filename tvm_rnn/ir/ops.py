"""Constructors for the `rnn.*` operators. They fold data movement and constants as they build."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvm_rnn.ir.graph import Array, Graph, Node, Value, apply, constant, rewrite, stepwise_constant
from tvm_rnn.ir.layout import Layout, Shape

#: The element-wise operators, with their meaning on real numbers.
ELEMENTWISE: Mapping[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "tanh": np.tanh,
    "convert": np.positive,
}
COMMUTATIVE = frozenset({"add", "multiply", "minimum", "maximum"})

#: Attributes that may differ between the trips of a loop, with the rank of one trip's value.
STEPWISE_ATTRS = {"scales": 1, "zero_points": 1, "round_once": 0}


@dataclass(frozen=True)
class Quant:
    """The real value of integer `q` is `scale * (q - zero_point)`."""

    scale: float = 1.0
    zero_point: int = 0


def quantisation(*operands: Quant) -> dict[str, Array]:
    """The attributes of an integer operator, from its inputs' and then its result's parameters."""
    return {
        "scales": np.array([q.scale for q in operands], np.float32),
        "zero_points": np.array([q.zero_point for q in operands], np.int32),
    }


def view(x: Value, layout: Layout) -> Value:
    if layout.size == 0:
        return constant(np.zeros(layout.shape, x.dtype))
    if x.is_constant:
        rows = x.array.reshape(-1, x.size)
        indices = layout.indices()
        trips = np.arange(len(rows)).reshape(-1, *[1] * len(layout.shape))
        return stepwise_constant(rows[trips, indices])
    if x.op == "view" and (joined := x.node.attrs["layout"].then(layout)):
        return view(x.node.inputs[0], joined)
    if layout == Layout.packed(x.shape):
        return x
    return apply("view", [x], [(layout.shape, x.dtype)], {"layout": layout})[0]


def reshape(x: Value, shape: Sequence[int]) -> Value:
    assert math.prod(shape) == x.size
    return view(x, Layout.packed(shape))


def unreshaped(x: Value) -> Value:
    """The tensor of which `x` is only a reshape, or `x` itself."""
    is_packed = x.op == "view" and x.node.attrs["layout"] == Layout.packed(x.shape)
    return x.node.inputs[0] if is_packed and x.size == x.node.inputs[0].size else x


def broadcast(x: Value, shape: Shape) -> Value:
    return view(x, Layout.packed(x.shape).broadcast(shape))


def transpose(x: Value, order: Sequence[int]) -> Value:
    return view(x, Layout.packed(x.shape).transposed(order))


def slice_axis(x: Value, axis: int, selection: slice) -> Value:
    return view(x, Layout.packed(x.shape).sliced(axis, selection))


def take(x: Value, axis: int, index: int) -> Value:
    """`x[..., index, ...]`, without that axis."""
    rank = len(x.shape)
    index %= x.shape[axis]
    layout = Layout.packed(x.shape).sliced(axis, slice(index, index + 1))
    return view(x, layout.transposed([a for a in range(rank) if a != axis % rank]))


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    ends = np.cumsum(sizes).tolist()
    return [slice_axis(x, axis, slice(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    axis %= len(parts[0].shape)
    parts = [part for part in parts if part.size] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if all(part.is_constant and not part.is_stepwise for part in parts):
        return constant(np.concatenate([part.array for part in parts], axis))
    sources = {part.node.inputs[0] if part.op == "view" else None for part in parts}
    if len(sources) == 1 and (source := sources.pop()) is not None:
        indices = [part.node.attrs["layout"].indices() for part in parts]
        same_trips = len({len(each) for each in indices}) == 1
        if same_trips and (whole := Layout.fit(np.concatenate(indices, axis + 1))):
            return view(source, whole)
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return apply("concat", parts, [(tuple(shape), parts[0].dtype)], {"axis": axis})[0]


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    shape = list(parts[0].shape)
    axis %= len(shape) + 1
    shape.insert(axis, 1)
    return concat([reshape(part, shape) for part in parts], axis)


def elementwise(
    op: str, inputs: Sequence[Value], quants: Sequence[Quant] = (), dtype: str | None = None
) -> Value:
    """An element-wise operator that broadcasts as NumPy does. Integer ones take `quants`."""
    shape: Shape = np.broadcast_shapes(*(x.shape for x in inputs))
    dtype = dtype or inputs[0].dtype
    if not quants and all(x.is_constant and not x.is_stepwise for x in inputs):
        with np.errstate(all="ignore"):
            return constant(ELEMENTWISE[op](*(x.array for x in inputs)), dtype)
    return apply(op, inputs, [(shape, dtype)], quantisation(*quants) if quants else {})[0]


def clamp(x: Value, low: float | None, high: float | None) -> Value:
    """Bound the stored values of `x`, whether they are integers or floats."""
    for op, bound in (("maximum", low), ("minimum", high)):
        if bound is not None:
            x = elementwise(op, [x, constant(bound, x.dtype)])
    return x


def convert(x: Value, source: Quant, target: Quant, dtype: str) -> Value:
    """Quantise, dequantise or requantise."""
    if x.dtype == dtype and source == target:
        return x
    if x.is_constant and dtype == "float32":
        real = (x.array.astype(np.float64) - source.zero_point) * np.float32(source.scale)
        return Value(x.shape, dtype, data=np.asarray(real, np.float32))
    return elementwise("convert", [x], [source, target], dtype)


def dense(x: Value, weights: Value, addend: Value | None = None) -> Value:
    """`x @ weights.T + addend` in float32."""
    rows = weights.shape[0]
    addend = addend or constant(np.zeros(rows, np.float32))
    return apply("dense", [x, weights, addend], [((*x.shape[:-1], rows), "float32")], {})[0]


def integer_dense(
    x: Value,
    weights: Value,
    bias: Value,
    *,
    quants: tuple[Quant, Quant],
    weight_scales: Array,
    round_once: bool,
    dtype: str,
) -> Value:
    """`x @ weights.T + bias`, requantised. `weight_scales` is a scalar or has one entry per row."""
    attrs = {
        **quantisation(*quants),
        "weight_scales": np.asarray(weight_scales, np.float32),
        "round_once": np.array(round_once, np.int32),
    }
    return apply("dense", [x, weights, bias], [((*x.shape[:-1], weights.shape[0]), dtype)], attrs)[
        0
    ]


def dense_terms(node: Node) -> tuple[list[tuple[Value, Value]], Value]:
    """The (vector, weights) pairs of a chain of dense nodes, and the bias at its start."""
    x, weights, addend = node.inputs
    earlier, bias = ([], addend) if addend.is_constant else dense_terms(addend.node)
    return [*earlier, (x, weights)], bias


def softmax(x: Value, beta: float, quants: Sequence[Quant] = (), dtype: str | None = None) -> Value:
    """Softmax of `beta * x` over the last axis. The output's quantisation follows from its type."""
    attrs = {"beta": beta, "input_scale": quants[0].scale if quants else 1.0}
    return apply("softmax", [x], [(x.shape, dtype or x.dtype)], attrs)[0]


def rebuild(node: Node, inputs: list[Value]) -> list[Value] | None:
    """A rewrite rule that only folds the data movement which new inputs make foldable."""
    if node.op == "view" and inputs != node.inputs:
        return [view(inputs[0], node.attrs["layout"])]
    if node.op == "concat" and inputs != node.inputs:
        return [concat(inputs, node.attrs["axis"])]
    return None


def substitute(graph: Graph, replaced: Mapping[Value, Value]) -> Graph:
    return rewrite(graph, rebuild, replaced)
