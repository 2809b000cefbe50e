"""Gathers and scatters, each reduced to rows of a flattened tensor."""

import math
from functools import partial

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.onnx.call import Call, alike, converts
from tvm_rnn.frontend.onnx.movement import keeping_integers
from tvm_rnn.frontend.shapes import as_rows, checked_axis, require, require_rank
from tvm_rnn.ir.dtypes import INT32, INT64
from tvm_rnn.ir.graph import Array, Value, constant
from tvm_rnn.ir.layout import Shape
from tvm_rnn.limits import MAX_AXES

_rows = partial(shapes.flat_positions, from_end=True)


def _indices(call: Call) -> Value:
    indices = call.value(1)
    require(indices.dtype in (INT32, INT64), f"its indices are {indices.dtype}")
    return indices


@converts("Gather")
@keeping_integers
def _gather(call: Call, x: Value) -> Value:
    """A run fails if an index is out of range."""
    return ops.gather(x, _indices(call), call.axis(x, 0))


def _grid(shape: Shape) -> list[Value]:
    return [constant(axis, INT32) for axis in np.indices(shape, sparse=True)]


def _element_positions(call: Call, x: Value) -> Value:
    indices = _indices(call)
    require_rank(indices, len(x.shape))
    coordinates = _grid(indices.shape)
    coordinates[call.axis(x, 0)] = indices
    return _rows(coordinates, x.shape)


def _columns(indices: Value) -> list[Value]:
    require(
        indices.shape and 0 < indices.shape[-1] <= MAX_AXES,
        f"its indices have the shape {indices.shape}",
    )
    return [ops.take(indices, -1, k) for k in range(indices.shape[-1])]


@converts("GatherElements")
@keeping_integers
def _gather_elements(call: Call, x: Value) -> Value:
    return ops.gather(ops.reshape(x, [x.size]), _element_positions(call, x))


@converts("GatherND")
@keeping_integers
def _gather_nd(call: Call, x: Value) -> Value:
    indices = _indices(call)
    coordinates = _grid(indices.shape[:-1])[: call.option("batch_dims", 0)] + _columns(indices)
    depth = len(coordinates)
    return ops.gather(as_rows(x, depth), _rows(coordinates, x.shape[:depth]))


def _put(x: Value, indices: Value, rows: Value) -> Value:
    if not (x.is_constant and indices.is_constant and rows.is_constant):
        return ops.scatter(x, indices, rows)
    result = x.array.copy()
    order = ops.checked(indices.array, len(result)).reshape(-1)
    result[order] = ops.reshape(rows, (indices.size, *x.shape[1:])).array
    return constant(result)


def _scatter_operands(call: Call) -> list[Value]:
    call.choice("reduction", ["none"])
    return alike([call.value(0), call.value(2)])


@converts("ScatterElements")
def _scatter_elements(call: Call) -> Value:
    """Without a reduction."""
    x, updates = _scatter_operands(call)
    flat = _put(ops.reshape(x, [x.size]), _element_positions(call, x), updates)
    return ops.reshape(flat, x.shape)


@converts("ScatterND")
def _scatter_nd(call: Call) -> Value:
    """Without a reduction."""
    (x, updates), indices = _scatter_operands(call), _indices(call)
    if not indices.size:
        return x
    depth = len(_columns(indices))
    require(depth <= len(x.shape), f"it has {depth} coordinates for the shape {x.shape}")
    if indices.is_constant and (box := _box(indices.array.reshape(-1, depth), x.shape)):
        content = shapes.reshape(updates, (*map(len, box), *x.shape[depth:]))
        return shapes.overwrite(x, content, [span.start for span in box])
    rows = _rows(_columns(indices), x.shape[:depth])
    return ops.reshape(_put(as_rows(x, depth), rows, updates), x.shape)


def _box(points: Array, shape: Shape) -> list[range] | None:
    """The range on each axis, if `points` list a box in order, as `x[a:b, c:d] = y` is exported."""
    box = [range(first, last + 1) for first, last in zip(points[0], points[-1], strict=True)]
    inside = all(0 <= r.start < r.stop <= n for r, n in zip(box, shape[: len(box)], strict=True))
    if not inside or math.prod(map(len, box)) != len(points):
        return None
    listed = np.indices([len(r) for r in box]).reshape(len(box), -1).T + points[0]
    return box if np.array_equal(listed, points) else None


@converts("ReverseSequence")
def _reverse_sequence(call: Call) -> Value:
    x, lengths = call.value(0), _indices(call)
    time = checked_axis(call.option("time_axis", 0), 2)
    require(call.option("batch_axis", 1) == 1 - time, "its batch and time axes must be 0 and 1")
    require(len(x.shape) > 1, f"its input has the shape {x.shape}")
    lengths = ops.within(lengths, 0, x.shape[time])
    coordinates = _grid(x.shape[:2])
    t, lengths = coordinates[time], shapes.reshape(lengths, coordinates[1 - time].shape)
    mirrored = ops.subtract(lengths, ops.add(t, 1))
    coordinates[time] = ops.select(ops.less(t, lengths), mirrored, t)
    return ops.gather(as_rows(x, 2), _rows(coordinates, x.shape[:2]))
