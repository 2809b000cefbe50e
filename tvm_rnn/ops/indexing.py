"""Gather and scatter. With constant indices they become views and joins wherever they can."""

import itertools

import numpy as np

from tvm_rnn.arithmetic.fixed_point import INT32_MAX, INT32_MIN
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.dtypes import INT32, INT64, Range
from tvm_rnn.ir.graph import Array, Node, Value, apply, constant
from tvm_rnn.ir.interpreter import for_all_samples
from tvm_rnn.ir.layout import Layout
from tvm_rnn.ir.operator import IntegerForm, Op, TensorType, ZeroIf
from tvm_rnn.limits import check_shape
from tvm_rnn.ops.arithmetic import add, clamp, subtract
from tvm_rnn.ops.casts import cast
from tvm_rnn.ops.views import concat, move_axis, reshape, slice_axis, transpose, view

#: With more runs of neighbouring indices than this, a loop over a table is smaller than the copies.
_MAX_RUNS = 8


class Indexing(Op):
    """It picks rows of its first operand by the second. A run fails if one is out of range."""

    integer_form = IntegerForm.MOVEMENT
    #: Whether negative indices count from the end.
    from_end: bool

    def accepts(self, *inputs: Value) -> bool:
        table, indices, *rows = inputs
        wanted = (*indices.shape, *table.shape[1:]), table.dtype
        return indices.dtype in (INT32, INT64) and all(x.type == wanted for x in rows)

    def _rows(self, table: Array, indices: Array) -> tuple[Array, Array]:
        length = table.shape[1]
        if not -length * self.from_end <= indices.min() <= indices.max() < length:
            wrong = indices.max() if indices.max() >= length else indices.min()
            raise TvmRnnError(f"the data give the index {wrong} into {length} rows. Correct them.")
        return np.arange(len(table)).reshape(-1, *[1] * (indices.ndim - 1)), indices


class Gather(Indexing):
    """(table, indices): table[indices]."""

    name = "gather"

    def infer(self, *inputs: Value) -> list[TensorType]:
        table, indices = inputs
        return [TensorType((*indices.shape, *table.shape[1:]), table.dtype)]

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(operands[0][self._rows(*operands)])

    def bounds(self, node: Node, *operands: Range) -> Range:
        return operands[0]


class Scatter(Indexing):
    """(table, indices, rows): the table with the rows in place of table[indices]."""

    name = "scatter"
    only_moves = True
    zero_if = ZeroIf.ALL

    def infer(self, *inputs: Value) -> list[TensorType]:
        return [inputs[0].type]

    def evaluate(self, *operands: Array) -> Array:
        table, indices, rows = for_all_samples(operands)
        result = table.copy()
        result[self._rows(table, indices)] = rows
        return result

    def bounds(self, node: Node, *operands: Range) -> Range:
        return Range.of(*operands[0], *operands[2])


def checked(indices: Array, length: int) -> Array:
    """Constant indices, counted from the start."""
    if indices.size and not -length <= indices.min() <= indices.max() < length:
        raise TvmRnnError(f"an index is outside an axis of length {length}")
    return np.asarray(indices.astype(np.int64) % max(length, 1))


def saturated(indices: Value) -> Value:
    """Integers as int32. One that does not fit stays outside every axis."""
    if indices.dtype.is_wide:
        limits = indices.dtype.limits
        low = INT32_MIN if limits.low < INT32_MIN else None
        indices = clamp(indices, low, INT32_MAX if limits.high > INT32_MAX else None)
    return cast(indices, INT32)


def _as_indices(x: Value) -> Value:
    """In a type that the C reads. It checks int64 as it is, which spares a copy."""
    return x if x.dtype == INT64 and not x.is_constant else saturated(x)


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
        if not order.size:
            return constant(np.zeros(shape, x.dtype))
        if x.is_constant:
            return constant(np.take(x.array, order, axis))
        if rows := Layout.fit(order[None]):
            strides = Layout.packed(x.shape).strides
            picked = (stride * strides[axis] for stride in rows.strides)
            moved = (*strides[:axis], *picked, *strides[axis + 1 :])
            return view(x, Layout(shape, moved, rows.offset * strides[axis]))
        if len(runs := _runs(order.reshape(-1))) <= _MAX_RUNS:
            return reshape(concat([slice_axis(x, axis, run) for run in runs], axis), shape)
        indices = constant(order)
    table = move_axis(x, axis, 0)
    (y,) = apply(Gather(from_end), [table, _as_indices(indices)])
    count, axes = len(indices.shape), list(range(len(shape)))
    return transpose(y, axes[count : count + axis] + axes[:count] + axes[count + axis :])


def within(x: Value, low: int, high: int) -> Value:
    """Integers as int32. A run fails if one is outside these bounds."""
    x = saturated(x)
    inside = clamp(x, low, high)
    excess = subtract(x, inside)
    if excess.is_constant and excess.array.any():
        raise TvmRnnError(f"a length is not from {low} to {high}")
    return add(inside, gather(constant([0], INT32), excess, from_end=False))


def scatter(x: Value, indices: Value, rows: Value) -> Value:
    """`x` with `x[indices] = rows`, in order. Negative indices count from the end."""
    rows = reshape(rows, (indices.size, *x.shape[1:]))
    if not indices.size:
        return x
    if indices.is_constant:
        order = np.arange(x.shape[0])
        order[checked(indices.array, x.shape[0]).reshape(-1)] = x.shape[0] + np.arange(indices.size)
        if len(runs := _runs(order)) <= _MAX_RUNS:
            both = concat([x, rows], 0)
            return concat([slice_axis(both, 0, run) for run in runs], 0)
    positions = reshape(_as_indices(indices), [indices.size])
    return apply(Scatter(from_end=True), [x, positions, rows])[0]
