"""Checked forms of the shape operations that every importer needs."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from typing import Any

from tvm_rnn import ops
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Array, Value
from tvm_rnn.limits import MAX_AXES


def require(condition: object, cause: str) -> None:
    """Refuse a node. The importer adds the file and the node to the cause."""
    if not condition:
        raise TvmRnnError(cause)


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


def fill_in(sizes: Sequence[int], total: int, combine: str) -> list[int]:
    """Replace one -1 so that the `sizes` have this total, by "product" or by "sum"."""
    known = [n for n in sizes if n != -1]
    if combine == "product":
        missing = total // max(math.prod(known), 1)
        whole = [missing if n == -1 else n for n in sizes]
        fits = math.prod(whole) == total
    else:
        whole = [total - sum(known) if n == -1 else n for n in sizes]
        fits = sum(whole) == total
    require(
        fits and len(sizes) - len(known) <= 1 and all(n >= 0 for n in whole),
        f"the sizes {list(sizes)} do not make {total} elements",
    )
    return whole


def reshape(x: Value, shape: Sequence[int]) -> Value:
    require(len(shape) <= MAX_AXES, f"its shape has {len(shape):,} axes; the limit is {MAX_AXES}")
    return ops.reshape(x, fill_in(shape, x.size, "product"))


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
