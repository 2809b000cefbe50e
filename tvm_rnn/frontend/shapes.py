"""Checked forms of the shape operations that every importer needs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Value


def require(condition: object, cause: str) -> None:
    """Refuse a node. The importer adds the file and the node to the cause."""
    if not condition:
        raise TvmRnnError(cause)


def checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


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
    axis = checked_axis(axis, len(parts[0].shape))
    kinds = {(p.dtype, len(p.shape), p.shape[:axis], p.shape[axis + 1 :]) for p in parts}
    require(len(kinds) == 1, f"cannot join {[p.shape for p in parts]} along axis {axis}")
    return ops.concat(parts, axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    require(len({(p.shape, p.dtype) for p in parts}) == 1, "its inputs differ in shape or type")
    return ops.stack(parts, checked_axis(axis, len(parts[0].shape) + 1))
