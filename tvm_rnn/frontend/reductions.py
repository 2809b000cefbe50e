"""Reductions of plain numbers, for every format. Each keeps its axes, and folds a constant."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.dtypes import FLOAT32, INT32, INT64, UINT64
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.limits import MAX_SCHEDULED
from tvm_rnn.ops import statistics


def reduced(combine: ops.Elementwise, x: Value, axes: Sequence[int]) -> Value:
    """By `add`, `multiply`, `maximum` or `minimum`."""
    require(x.size or not isinstance(combine, ops.Extreme), "its input is empty")
    if x.is_constant:
        return constant(combine.compute.reduce(x.array, tuple(axes), keepdims=True), x.dtype)
    if combine is ops.multiply:
        for axis in axes:
            length = x.shape[axis]
            require(0 < length <= MAX_SCHEDULED, f"it has {length:,} run-time factors")
            x = reduce(ops.multiply, ops.split(x, axis, [1] * length))
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    return statistics.keeping_axes(ops.cast(ops.reduce(combine, [x], axes), x.dtype), x, axes)


def mean(x: Value, axes: Sequence[int]) -> Value:
    count = math.prod(x.shape[axis] for axis in axes)
    if not x.dtype.is_float:  # truncated; as in the runtimes, a sum of int32 does not wrap
        total = reduced(ops.add, ops.cast(x, UINT64 if x.dtype == UINT64 else INT64), axes)
        average = ops.cast(ops.divide(ops.unreshaped(total), count), x.dtype)
        return ops.reshape(average, total.shape)
    if count > 1 and x.dtype is FLOAT32 and not x.is_constant:
        return statistics.mean([x], axes)
    return x if count == 1 else ops.divide(reduced(ops.add, x, axes), count)


def position(combine: ops.Elementwise, x: Value, axis: int, last: bool = False) -> Value:
    """Of the first or the last extreme, in int32. As in the runtimes, a NaN gives 0."""
    extreme, length = reduced(combine, x, [axis]), x.shape[axis]
    positions = constant(np.arange(length).reshape(-1, *[1] * len(x.shape[axis + 1 :])), INT32)
    neutral, choose = (0, ops.maximum) if last else (length - 1, ops.minimum)
    found = ops.select(ops.equal(x, extreme), positions, constant(neutral, INT32))
    chosen = reduced(choose, found, [axis])
    if last or not x.dtype.is_float:
        return chosen
    return ops.select(ops.equal(extreme, extreme), chosen, constant(0, INT32))
