"""Converters of the operators that read or write by index."""

import math

import numpy as np

from tvm_rnn import limits, ops
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.shapes import checked_axis, require, require_rank
from tvm_rnn.frontend.tflite.call import NUMBER_TYPES, Call, converts
from tvm_rnn.ir.dtypes import FLOAT32, INT8, INT16, INT32, INT64
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ir.layout import Layout, Shape
from tvm_rnn.limits import check_shape


def _indices(call: Call, index: int) -> Value:
    return call.value(index, [INT16, INT32, INT64])


def _take(x: Value, indices: Value, axis: int = 0) -> Value:
    require(not indices.is_constant or (indices.array >= 0).all(), "an index is out of range")
    return ops.gather(x, indices, axis, from_end=False)


@converts("GATHER")
def _gather(call: Call) -> Value:
    """Any type. A run fails if an index is out of range."""
    x, indices = call.value(0), _indices(call, 1)
    axis = checked_axis(call.option("Axis"), len(x.shape))
    batch_axes = call.option("BatchDims")
    batch_axes += len(indices.shape) * (batch_axes < 0)
    require(
        0 <= batch_axes <= axis and x.shape[:batch_axes] == indices.shape[:batch_axes],
        f"{x.shape} and {indices.shape} do not share {batch_axes} batch axes before axis {axis}",
    )

    batches = math.prod(x.shape[:batch_axes])
    require(0 < batches <= limits.MAX_SCHEDULED, f"it has {batches:,} batches")

    def gather(table: Value, own: Value, depth: int) -> Value:
        if depth == batch_axes:
            return _take(table, own, axis - depth)
        rows = range(table.shape[0])
        return ops.stack(
            [gather(ops.take(table, 0, i), ops.take(own, 0, i), depth + 1) for i in rows]
        )

    return gather(x, indices, 0)


@converts("EMBEDDING_LOOKUP")
def _embedding(call: Call) -> Value:
    """Any type; a hybrid table stays int8. A run fails if an index is out of range."""
    indices, table, tensor = _indices(call, 0), call.value(1), call.tensor(1)
    require(table.shape, "its table is a scalar")
    rows = _take(table, indices)
    if table.dtype == call.result.dtype:
        return rows
    require(table.dtype == INT8, f"it turns {table.dtype} into {call.result.dtype}")
    require(not tensor.zero_points.any(), "its table must have the zero point 0")
    scales = constant(tensor.scales, FLOAT32)
    if scales.size != 1:
        per_row = scales.size == table.shape[0] and not tensor.quantised_axis
        require(per_row, "its table must have one scale, or one per row")
        scales = _take(ops.reshape(scales, (scales.size, *[1] * (len(table.shape) - 1))), indices)
    return ops.multiply(ops.cast(rows, FLOAT32), scales)


def _flat_positions(coordinates: Value, shape: Shape) -> Value:
    """From coordinates along the last axis, for the first axes of `shape`."""
    require(coordinates.shape, "its indices are a scalar")
    *outer, depth = coordinates.shape
    require(depth <= len(shape), f"it has {depth} coordinates for the shape {shape}")
    columns = [ops.take(coordinates, -1, axis) for axis in range(depth)]
    return ops.broadcast(
        shapes.flat_positions(columns, shape[:depth], from_end=False), tuple(outer)
    )


@converts("GATHER_ND")
def _gather_nd(call: Call) -> Value:
    """Any type. A run fails if an index is out of range."""
    x, coordinates = call.value(0), _indices(call, 1)
    positions = _flat_positions(coordinates, x.shape)
    return _take(shapes.as_rows(x, coordinates.shape[-1]), positions)


@converts("SCATTER_ND")
def _scatter_nd(call: Call) -> Value:
    """float32, int8, int16x8 and integers. A run fails if an index is out of range."""
    coordinates, updates = _indices(call, 0), call.operand(1, NUMBER_TYPES)
    shape = tuple(call.integers(2, "shape"))
    check_shape(shape)
    positions, depth = _flat_positions(coordinates, shape), coordinates.shape[-1]
    count, width = math.prod(shape[:depth]), math.prod(shape[depth:])
    require(updates.size == positions.size * width, f"its updates have the shape {updates.shape}")
    if positions.is_constant:
        require(
            0 <= positions.array.min(initial=0) <= positions.array.max(initial=0) < count,
            "an index is out of range",
        )
        if len(np.unique(positions.array)) == positions.size:
            zeros = constant(np.zeros((count, width), updates.dtype))
            return ops.reshape(ops.scatter(zeros, positions, updates), shape)
    # Updates of the same row add up.
    positions = ops.within(positions, 0, count - 1)
    rows = constant(np.arange(count).reshape(count, 1), INT32)
    hits = ops.equal(ops.reshape(positions, (positions.size, 1, 1)), rows)
    terms = [ops.cast(hits, updates.dtype), ops.reshape(updates, (positions.size, 1, width))]
    return ops.reshape(ops.cast(ops.reduce(ops.add, terms, [0]), updates.dtype), shape)


@converts("DYNAMIC_UPDATE_SLICE")
def _update_slice(call: Call) -> Value:
    """Any type."""
    x = call.value(0)
    update = call.value(1, [x.dtype])
    require_rank(update, len(x.shape))
    require(call.value(2).shape == (len(x.shape),), "it needs one start for each axis")
    room = constant([n - m for n, m in zip(x.shape, update.shape, strict=True)], INT32)
    require((room.array >= 0).all(), f"its update {update.shape} is larger than {x.shape}")
    starts = ops.minimum(ops.clamp(ops.saturated(_indices(call, 2)), 0, None), room)
    if starts.is_constant:
        return shapes.overwrite(x, update, starts.array.tolist())
    offsets = Layout(update.shape, Layout.packed(x.shape).strides).indices()
    positions = ops.add(constant(offsets, INT32), _flat_positions(starts, x.shape))
    return ops.reshape(ops.scatter(ops.reshape(x, [x.size]), positions, update), x.shape)
