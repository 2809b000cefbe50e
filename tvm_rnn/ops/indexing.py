"""Gather and scatter. With constant indices they become views and joins wherever they can."""

from __future__ import annotations

import itertools

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import INT32_MAX, INT32_MIN
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Array, Value, apply, constant
from tvm_rnn.ir.layout import Layout
from tvm_rnn.limits import check_shape

#: With more runs of neighbouring indices than this, a loop over a table is smaller than the copies.
_MAX_RUNS = 8


def checked(indices: Array, length: int) -> Array:
    """Constant indices, counted from the start."""
    if indices.size and not -length <= indices.min() <= indices.max() < length:
        raise TvmRnnError(f"an index is outside an axis of length {length}")
    return np.asarray(indices.astype(np.int64) % max(length, 1))


def saturated(indices: Value) -> Value:
    """Integers as int32. One that does not fit stays outside every axis."""
    if indices.dtype in ops.WIDE_TYPES:
        limits = np.iinfo(indices.dtype)
        low = INT32_MIN if limits.min < INT32_MIN else None
        indices = ops.clamp(indices, low, INT32_MAX if limits.max > INT32_MAX else None)
    return ops.cast(indices, "int32")


def _as_indices(x: Value) -> Value:
    """In a type that the C reads. It checks int64 as it is, which spares a copy."""
    return x if x.dtype == "int64" and not x.is_constant else saturated(x)


def _runs(order: Array) -> list[slice]:
    edges = [0, *(np.flatnonzero(np.diff(order) != 1) + 1).tolist(), len(order)]
    return [slice(int(order[a]), int(order[b - 1]) + 1) for a, b in itertools.pairwise(edges)]


def gather(x: Value, indices: Value, axis: int = 0, from_end: bool = True) -> Value:
    """NumPy's `take`. With `from_end`, negative indices count from the end of the axis.

    A run of the model fails if an index is out of range.
    """
    axis %= len(x.shape)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = (*before, *indices.shape, *after)
    check_shape(shape)
    if indices.is_constant:
        order = checked(indices.array, length)
        if x.is_constant or not order.size:
            return constant(
                np.take(x.array, order, axis) if x.is_constant else np.zeros(shape, x.dtype)
            )
        if rows := Layout.fit(order[None]):
            strides = Layout.packed(x.shape).strides
            moved = (
                *strides[:axis],
                *(s * strides[axis] for s in rows.strides),
                *strides[axis + 1 :],
            )
            return ops.view(x, Layout(shape, moved, rows.offset * strides[axis]))
        if len(runs := _runs(order.reshape(-1))) <= _MAX_RUNS:
            return ops.reshape(
                ops.concat([ops.slice_axis(x, axis, run) for run in runs], axis), shape
            )
        indices = constant(order)
    table = ops.transpose(x, [axis, *(a for a in range(len(x.shape)) if a != axis)])
    result = ((*indices.shape, *before, *after), x.dtype)
    (y,) = apply("gather", [table, _as_indices(indices)], [result], {"from_end": from_end})
    count, axes = len(indices.shape), list(range(len(shape)))
    return ops.transpose(y, axes[count : count + axis] + axes[:count] + axes[count + axis :])


def within(x: Value, low: int, high: int) -> Value:
    """Integers as int32. A run fails if one is outside these bounds."""
    x = saturated(x)
    inside = ops.clamp(x, low, high)
    excess = ops.binary("subtract", x, inside)
    if excess.is_constant and excess.array.any():
        raise TvmRnnError(f"a length is not from {low} to {high}")
    return ops.binary("add", inside, gather(constant([0], "int32"), excess, from_end=False))


def scatter(x: Value, indices: Value, rows: Value) -> Value:
    """`x` with `x[indices] = rows`, in order. Negative indices count from the end."""
    rows = ops.reshape(rows, (indices.size, *x.shape[1:]))
    if not indices.size:
        return x
    if indices.is_constant:
        order = np.arange(x.shape[0])
        order[checked(indices.array, x.shape[0]).reshape(-1)] = x.shape[0] + np.arange(indices.size)
        if len(runs := _runs(order)) <= _MAX_RUNS:
            both = ops.concat([x, rows], 0)
            return ops.concat([ops.slice_axis(both, 0, run) for run in runs], 0)
    positions = ops.reshape(_as_indices(indices), [indices.size])
    return apply("scatter", [x, positions, rows], [(x.shape, x.dtype)], {"from_end": True})[0]
