"""Checked forms of the shape operations that every importer needs."""

import math
from collections.abc import Callable, Sequence, Sized
from typing import Any, TypeVar

import numpy as np

from tvm_rnn import ops
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.dtypes import INT32
from tvm_rnn.ir.graph import Array, Value, constant
from tvm_rnn.limits import MAX_AXES

T = TypeVar("T")


def require(condition: object, cause: str) -> None:
    """Refuse a node. The importer adds the file and the node to the cause."""
    if not condition:
        raise TvmRnnError(cause)


def expect(item: object, kind: type[T], cause: str) -> T:
    """`require` that something is of a class."""
    if not isinstance(item, kind):
        raise TvmRnnError(cause)
    return item


def checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def require_count(items: Sized, count: int, what: str) -> None:
    require(len(items) == count, f"it has {len(items)} {what}, not {count}")


def require_rank(x: Value, rank: int) -> None:
    require(len(x.shape) == rank, f"its input has the shape {x.shape}, not {rank} axes")


def one_number(array: Array, what: str) -> Any:
    require(array.size == 1, f"its {what} has {array.size} elements, not 1")
    return array.item()


def integers(array: Array, what: str) -> list[int]:
    require(array.dtype.kind in "iu" or not array.size, f"its {what} is {array.dtype}, not integer")
    return list(array.reshape(-1).tolist())


def _filled_in(
    sizes: Sequence[int], missing: int, total: int, combine: Callable[[list[int]], int]
) -> list[int]:
    whole = [missing if n == -1 else n for n in sizes]
    fits = combine(whole) == total and sizes.count(-1) <= 1 and min(whole, default=0) >= 0
    require(fits, f"the sizes {list(sizes)} do not make {total} elements")
    return whole


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    """One size may be -1, for all that is left."""
    axis = checked_axis(axis, len(x.shape))
    missing = x.shape[axis] - sum(n for n in sizes if n != -1)
    return ops.split(x, axis, _filled_in(sizes, missing, x.shape[axis], sum))


def reshape(x: Value, shape: Sequence[int]) -> Value:
    require(len(shape) <= MAX_AXES, f"its shape has {len(shape):,} axes; the limit is {MAX_AXES}")
    missing = x.size // max(math.prod(n for n in shape if n != -1), 1)
    return ops.reshape(x, _filled_in(shape, missing, x.size, math.prod))


def transpose(x: Value, order: Sequence[int]) -> Value:
    rank = len(x.shape)
    order = [checked_axis(axis, rank) for axis in order]
    require(sorted(order) == list(range(rank)), f"{order} is not an order of {rank} axes")
    return ops.transpose(x, order)


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    """Drop these axes, or with none given every axis of length 1."""
    dropped = {checked_axis(axis, len(x.shape)) for axis in axes}
    dropped = dropped or {axis for axis, n in enumerate(x.shape) if n == 1}
    require(all(x.shape[axis] == 1 for axis in dropped), f"cannot squeeze {axes} from {x.shape}")
    return ops.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in dropped])


def concat(parts: Sequence[Value], axis: int) -> Value:
    """It may give a join of joins, until `ops.flatten_joins` is applied to the whole graph."""
    require(parts, "it has nothing to join")
    axis = checked_axis(axis, len(parts[0].shape))
    kinds = {(p.dtype, len(p.shape), p.shape[:axis], p.shape[axis + 1 :]) for p in parts}
    if len(kinds) > 1:
        raise TvmRnnError(f"cannot join {[p.shape for p in parts]} along axis {axis}")
    return ops.concat(parts, axis, lazily=True)


def stack(parts: Sequence[Value], axis: int) -> Value:
    require(len({(p.shape, p.dtype) for p in parts}) == 1, "its inputs differ in shape or type")
    return ops.stack(parts, checked_axis(axis, len(parts[0].shape) + 1))


def flipped(x: Value, axis: int, backwards: object = True) -> Value:
    return ops.slice_axis(x, axis, slice(None, None, -1)) if backwards else x


def tile(x: Value, repeats: Sequence[int]) -> Value:
    require_count(repeats, len(x.shape), "repeats")
    require(min(repeats, default=0) >= 0, "its repeats are negative")
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = ops.reshape(x, [n for length in x.shape for n in (1, length)])
    return ops.reshape(ops.broadcast(spaced, sum(pairs, ())), [*map(math.prod, pairs)])


def pick(x: Value, axis: int, order: Array) -> Value:
    """The elements at these constant positions on an axis."""
    order, length = order.astype(np.int32), x.shape[axis]
    # Plain repetition is a view, which `gather` sees once each repeat has its own column.
    if np.array_equal(order, np.arange(length).repeat(len(order) // length)):
        order = order.reshape(length, -1)
    y = ops.gather(x, constant(order), axis)
    return ops.reshape(y, (*x.shape[:axis], order.size, *x.shape[axis + 1 :]))


def overwrite(x: Value, update: Value, starts: Sequence[int], axis: int = 0) -> Value:
    """`x` with `update` in it, from these positions on the first axes."""
    if axis == len(starts):
        return update
    sizes = [starts[axis], update.shape[axis], x.shape[axis] - starts[axis] - update.shape[axis]]
    before, middle, after = ops.split(x, axis, sizes)
    return ops.concat([before, overwrite(middle, update, starts, axis + 1), after], axis)


def as_rows(x: Value, axes: int) -> Value:
    return ops.reshape(x, (math.prod(x.shape[:axes]), *x.shape[axes:]))


def flat_positions(coordinates: Sequence[Value], lengths: Sequence[int], from_end: bool) -> Value:
    """Row-major. One with a coordinate out of range is itself out of range."""
    require_count(coordinates, len(lengths), "coordinates")
    if len(coordinates) == 1:
        return coordinates[0]
    total, checks = constant(0, INT32), []
    for each, length in zip(map(ops.saturated, coordinates), lengths, strict=True):
        each = ops.select(ops.less(each, 0), ops.add(each, length), each) if from_end else each
        inside = ops.clamp(each, 0, length - 1)
        checks.append(ops.equal(each, inside))
        total = ops.add(ops.multiply(total, length), inside)
    for valid in checks:
        if valid.is_constant:
            require(valid.array.all(), "an index is out of range")
        else:
            total = ops.select(valid, total, constant(math.prod(lengths), INT32))
    return total


def where(condition: Value, a: Value, b: Value) -> Value:
    """`select`, or only one side if the condition is the same constant everywhere."""
    chosen = ops.select(condition, a, b)
    if condition.is_constant and condition.array.all() == condition.array.any():
        return ops.broadcast(a if condition.array.all() else b, chosen.shape)
    return chosen
