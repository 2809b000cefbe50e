"""Constructors for the `rnn.*` operators. They fold data movement and constants as they build."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvm_rnn import limits
from tvm_rnn.arithmetic.fixed_point import Multiplier
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Array, Graph, Node, Value, apply, constant, rewrite, stepwise_constant
from tvm_rnn.ir.layout import Layout, Shape
from tvm_rnn.limits import check_shape

#: The element-wise operators, with their meaning where they are not quantised.
ELEMENTWISE: Mapping[str, Callable[..., Any] | None] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "remainder": lambda a, b: np.where((b == 0) & (a.dtype.kind != "f"), a, np.fmod(a, b)),
    "minimum": np.minimum,
    "maximum": np.maximum,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "round_half": np.float16,
    "abs": np.abs,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "select": np.where,
    "cast": np.asarray,
    "multiply_high": lambda a, b, c: ((a.astype(np.int64) * b + 2**31) >> 32) + c,
    # These are never folded.
    "convert": None,
    "rescale": None,
    "saturate": None,
    "lookup": None,
    "opaque": None,
}
COMPARISONS = frozenset({"less", "less_equal", "equal"})
COMMUTATIVE = frozenset({"add", "multiply", "minimum", "maximum"})
_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide", "remainder"})

FLOAT_TYPES = ("float32", "float64")
#: The types that the int32 and float32 lanes of a pass cannot hold, or have no load for.
WIDE_TYPES = frozenset({"int64", "uint64", "uint32", "uint16", "float64"})

#: Attributes that may differ between the trips of a loop, with the rank of one trip's value.
STEPWISE_ATTRS = {"scales": 1, "zero_points": 1, "round_once": 0, "table": 1}
_MAX_LAZY_PARTS = 96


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


def is_stepwise(node: Node) -> bool:
    """Whether a node in a loop has other parameters or constants on different trips."""
    attrs = (np.ndim(node.attrs.get(name, 0)) > rank for name, rank in STEPWISE_ATTRS.items())
    return any(attrs) or any(x.is_stepwise for x in node.inputs)


def is_wide(node: Node) -> bool:
    """Whether a node computes in one of the `WIDE_TYPES`. A dense node's bias does not count."""
    return node.op != "dense" and any(x.dtype in WIDE_TYPES for x in (*node.inputs, *node.outputs))


def view(x: Value, layout: Layout) -> Value:
    check_shape(layout.shape)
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
    if x.op == "concat" and layout.size < x.size and (part := _view_of_parts(x.node, layout)):
        return part
    return apply("view", [x], [(layout.shape, x.dtype)], {"layout": layout})[0]


def _view_of_parts(join: Node, layout: Layout) -> Value | None:
    """Take a range along the joined axis, or something within one part, from the parts directly."""
    axis, whole = join.attrs["axis"], Layout.packed(join.output.shape)
    ends = np.cumsum([part.shape[axis] for part in join.inputs])
    start = layout.offset // whole.strides[axis]
    stop = start + layout.size * whole.shape[axis] // whole.size
    span = whole.sliced(axis, slice(start, stop))
    if span.size == layout.size and span.then(Layout.packed(layout.shape)) == layout:
        first, last = np.searchsorted(ends, [start, stop - 1], side="right").tolist()
        parts = join.inputs[first : last + 1]
        parts[-1] = slice_axis(parts[-1], axis, slice(stop - int(ends[last]) or None))
        parts[0] = slice_axis(
            parts[0], axis, slice(start - int(ends[first - 1] if first else 0), None)
        )
        return reshape(concat(parts, axis, lazily=True), layout.shape)
    coordinates = list(np.unravel_index(layout.indices(), whole.shape))
    (first, last) = np.searchsorted(
        ends, [coordinates[axis].min(), coordinates[axis].max()], side="right"
    ).tolist()
    if first != last:
        return None
    part = join.inputs[first]
    coordinates[axis] = coordinates[axis] - (ends[first] - part.shape[axis])
    inside = Layout.fit(np.asarray(np.ravel_multi_index(coordinates, part.shape)))
    return view(part, inside) if inside else None


def reshape(x: Value, shape: Sequence[int]) -> Value:
    if math.prod(shape) != x.size:
        raise TvmRnnError(f"a tensor of {list(x.shape)} cannot take the shape {list(shape)}")
    return view(x, Layout.packed(shape))


def unreshaped(x: Value) -> Value:
    """The tensor of which `x` is only a reshape, or `x` itself."""
    is_packed = x.op == "view" and x.node.attrs["layout"] == Layout.packed(x.shape)
    return x.node.inputs[0] if is_packed and x.size == x.node.inputs[0].size else x


def common_shape(*shapes: Sequence[int]) -> Shape:
    """What these shapes broadcast to, as in NumPy."""
    result = []
    for lengths in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        length, *others = set(lengths) - {1} or {1}
        if others:
            raise TvmRnnError(f"the shapes {[list(each) for each in shapes]} do not broadcast")
        result.append(length)
    check_shape(result[::-1])
    return tuple(result[::-1])


def broadcast(x: Value, shape: Shape) -> Value:
    if common_shape(x.shape, shape) != tuple(shape):
        raise TvmRnnError(f"a tensor of {list(x.shape)} does not broadcast to {list(shape)}")
    return view(x, Layout.packed(x.shape).broadcast(shape))


def transpose(x: Value, order: Sequence[int]) -> Value:
    return view(x, Layout.packed(x.shape).transposed(order))


def slice_axis(x: Value, axis: int, selection: slice) -> Value:
    return view(x, Layout.packed(x.shape).sliced(axis, selection))


def take(x: Value, axis: int, index: int) -> Value:
    """`x[..., index, ...]`, without that axis."""
    rank = len(x.shape)
    if not (-rank <= axis < rank and x.shape[axis]):
        raise TvmRnnError(f"a tensor of {list(x.shape)} has nothing to take on axis {axis}")
    index %= x.shape[axis]
    layout = Layout.packed(x.shape).sliced(axis, slice(index, index + 1))
    return view(x, layout.transposed([a for a in range(rank) if a != axis % rank]))


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    ends = np.cumsum(sizes).tolist()
    return [slice_axis(x, axis, slice(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def concat(parts: Sequence[Value], axis: int, lazily: bool = False) -> Value:
    """A part that is a join on the same axis gives its own parts.

    `lazily` keeps a long one whole, so that a loop can add a part in constant time. `flattened`
    then makes up for it.
    """
    axis %= len(parts[0].shape)
    longest = _MAX_LAZY_PARTS if lazily else math.inf
    nested = (
        p.node.inputs if _is_join(p, axis) and len(p.node.inputs) < longest else [p] for p in parts
    )
    parts = [part for group in nested for part in group if part.size] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    limits.check_total(len(parts), limits.MAX_UNROLLED, "parts in one tensor")
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    check_shape(shape)
    if all(part.is_constant and not part.is_stepwise for part in parts):
        return constant(np.concatenate([part.array for part in parts], axis))
    sources = {part.node.inputs[0] if part.op == "view" else None for part in parts}
    if len(sources) == 1 and (source := sources.pop()) is not None:
        indices = [part.node.attrs["layout"].indices() for part in parts]
        same_trips = len({len(each) for each in indices}) == 1
        if same_trips and (whole := Layout.fit(np.concatenate(indices, axis + 1))):
            return view(source, whole)
    return apply("concat", parts, [(tuple(shape), parts[0].dtype)], {"axis": axis})[0]


def _is_join(x: Value, axis: int) -> bool:
    return x.op == "concat" and x.node.attrs["axis"] == axis


def flattened(x: Value) -> Value:
    """`x`, or if it is a join of joins on one axis, one join of all their parts."""
    if x.op != "concat":
        return x
    axis, parts, pending = x.node.attrs["axis"], [], [x]
    while pending:
        part = pending.pop()
        if _is_join(part, axis):
            pending += part.node.inputs[::-1]
        else:
            parts.append(part)
            limits.check_total(len(parts), limits.MAX_UNROLLED, "parts in one tensor")
    return x if parts == x.node.inputs else concat(parts, axis)


def flatten_joins(graph: Graph) -> Graph:
    """Apply `flattened` to each join that is more than a part of another."""

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op != "concat":
            return None
        users = graph.users[node.output]
        if users and all(_is_join(user.outputs[0], node.attrs["axis"]) for user in users):
            return None
        return [flattened(node.output if inputs == node.inputs else node.clone(inputs)[0])]

    return rewrite(graph, rule)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    shape = list(parts[0].shape)
    axis %= len(shape) + 1
    shape.insert(axis, 1)
    return concat([reshape(part, shape) for part in parts], axis)


def elementwise(
    op: str, inputs: Sequence[Value], quants: Sequence[Quant] = (), dtype: str | None = None
) -> Value:
    """An element-wise operator that broadcasts as NumPy does.

    Quantised ones take `quants`. Without, integers are plain numbers that wrap. Their division
    truncates, and by zero it gives 0 and leaves the dividend as the remainder.
    """
    shape = common_shape(*(x.shape for x in inputs))
    dtype = dtype or ("bool" if op in COMPARISONS else inputs[-1 if op == "select" else 0].dtype)
    if op in _ARITHMETIC and inputs[0].dtype == "bool":
        raise TvmRnnError("it does arithmetic on truth values; cast them first")
    meaning = None if quants else ELEMENTWISE[op]
    if op in ("sigmoid", "tanh") and dtype not in FLOAT_TYPES:
        meaning = None
    if meaning and all(x.is_constant and not x.is_stepwise for x in inputs):
        with np.errstate(all="ignore"):
            return constant(cast_array(np.asarray(meaning(*(x.array for x in inputs))), dtype))
    return apply(op, inputs, [(shape, dtype)], quantisation(*quants) if quants else {})[0]


def binary(op: str, a: Value, b: Value | float) -> Value:
    """An element-wise operator that is not quantised, with a tensor or a number."""
    return elementwise(op, [a, b if isinstance(b, Value) else constant(b, a.dtype)])


def cast(x: Value, dtype: str) -> Value:
    """As in C, except that a float saturates on its way to an integer, and NaN gives 0."""
    return x if x.dtype == dtype else elementwise("cast", [x], dtype=dtype)


def cast_array(array: Array, dtype: str) -> Array:
    """What `cast` computes."""
    if array.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return array.astype(dtype)
    limits, real = np.iinfo(dtype), np.nan_to_num(array.astype(np.float64))
    is_above = real >= float(limits.max + 1)  # unlike the limit itself, a float holds this
    inside = np.where(is_above, 0, np.maximum(real, limits.min)).astype(dtype)
    return np.where(is_above, np.array(limits.max, dtype), inside)


def opaque(x: Value) -> Value:
    """Hide a constant from folding until loops are rolled, so that a first step stays whole."""
    return elementwise("opaque", [x]) if x.is_constant else x


def rescale(x: Value, factor: Multiplier, round_once: bool = False) -> Value:
    """An int32 tensor times a factor, or one per column, rounded as TensorFlow Lite Micro does."""
    parts = [constant(part, "int32") for part in (factor.mantissa, factor.shift)]
    attrs = {"round_once": np.array(round_once, np.int32)}
    return apply("rescale", [x, *parts], [(x.shape, "int32")], attrs)[0]


def multiply_high(a: Value, b: Value, addend: Value) -> Value:
    """`a * b / 2**32 + addend` in int32, with ties rounded up. The sum must not overflow."""
    return elementwise("multiply_high", [a, b, addend])


def saturate(x: Value, bits: int) -> Value:
    """Limit an int32 tensor to the range of a signed integer of fewer bits."""
    if x.is_constant:
        return clamp(x, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return apply("saturate", [x], [(x.shape, "int32")], {"bits": bits})[0]


def lookup(x: Value, table: Array) -> Value:
    """Any function of an int8 tensor, from its int8, int16 or int32 results for -128 to 127."""
    return apply("lookup", [x], [(x.shape, str(table.dtype))], {"table": table})[0]


def reduce(
    kind: str, inputs: Sequence[Value], axes: Sequence[int], zero_points: Sequence[int] = ()
) -> Value:
    """The "sum", "max" or "min" over some axes, which are dropped.

    A sum may be of the product of two tensors that broadcast. Integers that int32 holds are summed
    in int32, less their zero points.
    """
    shape = common_shape(*(x.shape for x in inputs))
    if not all(-len(shape) <= axis < len(shape) for axis in axes) or 0 in shape:
        raise TvmRnnError(f"a tensor of {list(shape)} has no elements to combine on these axes")
    reduced = sorted(axis % len(shape) for axis in axes)
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    padded = [reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape) for x in inputs]
    attrs: dict[str, Any] = {"kind": kind, "axes": len(reduced)}
    dtype = inputs[0].dtype
    if kind == "sum" and dtype != "float32" and dtype not in WIDE_TYPES:
        attrs["zero_points"] = np.array(zero_points or [0] * len(inputs), np.int32)
        dtype = "int32"
    operands = [transpose(x, reduced + kept) for x in padded]  # the node reduces its first axes
    return apply("reduce", operands, [(tuple(shape[axis] for axis in kept), dtype)], attrs)[0]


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
    if x.op == "convert" and x.dtype == "float32":
        first = x.node
        undone = quantisation(target, source)
        if first.inputs[0].dtype == dtype and all(
            np.array_equal(first.attrs[k], undone[k]) for k in undone
        ):
            return first.inputs[0]
    if x.is_constant and dtype == "float32":
        real = (x.array.astype(np.float64) - source.zero_point) * np.float32(source.scale)
        return Value(x.shape, dtype, data=np.asarray(real, np.float32))
    return elementwise("convert", [x], [source, target], dtype)


def dense(x: Value, weights: Value, addend: Value) -> Value:
    """`x @ weights.T + addend` in float32. `ir.linear` builds every other kind of dense node."""
    shape = (*x.shape[:-1], weights.shape[0])
    return apply("dense", [x, weights, addend], [(shape, "float32")], {})[0]


def integer_product(x: Value, weights: Array) -> Value:
    """`x @ weights.T` in int32, for int8 weights. The sums must not overflow."""
    inputs = [x, constant(weights), constant(np.zeros(len(weights), np.int32))]
    return apply("dense", inputs, [((*x.shape[:-1], len(weights)), "int32")], {})[0]


def matrix_key(node: Node) -> object:
    """Equal for dense nodes that multiply by the same real matrix."""
    return node.inputs[1].digest, np.asarray(node.attrs.get("weight_scales", 1)).tobytes()


def dense_terms(node: Node) -> tuple[list[tuple[Value, Value]], Value]:
    """The (vector, weights) pairs of a chain of dense nodes, and the bias at its start."""
    chain = [node]
    while not (addend := chain[-1].inputs[2]).is_constant:
        chain.append(addend.node)
    return [(each.inputs[0], each.inputs[1]) for each in reversed(chain)], addend


def is_addend(graph: Graph, dense: Node) -> bool:
    """Whether a dense node only starts the sum of another."""
    return any(u.op == "dense" and u.inputs[2] is dense.output for u in graph.users[dense.output])


def is_rowwise(node: Node) -> bool:
    """Whether the node maps each row of its first input to a row of its result."""
    if node.op in ("dense", "softmax"):
        return all(x.is_constant for x in node.inputs[1:]) and bool(node.attrs.get("per_row", True))
    return False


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
