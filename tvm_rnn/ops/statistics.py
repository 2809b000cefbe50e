"""Means, norms and softmaxes, from reductions and element-wise operators."""

import math
from collections.abc import Sequence

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.dtypes import INT32, INT64, UINT64
from tvm_rnn.ir.graph import Value, constant


def keeping_axes(reduced: Value, x: Value, axes: Sequence[int]) -> Value:
    """A reduction of `x`, with a length of 1 in place of each dropped axis."""
    dropped = {axis % len(x.shape) for axis in axes}
    return ops.reshape(reduced, [1 if axis in dropped else n for axis, n in enumerate(x.shape)])


def mean(inputs: Sequence[Value], axes: Sequence[int]) -> Value:
    """Of one tensor, or of the product of two of one shape. The axes are kept."""
    count = math.prod(inputs[0].shape[axis] for axis in axes)
    average = ops.multiply(ops.reduce(ops.add, inputs, axes), 1 / count)
    return keeping_axes(average, inputs[0], axes)


def integer_mean(x: Value, axes: Sequence[int]) -> Value:
    """Truncated, and without those axes. As in the runtimes, a sum of int32 does not wrap."""
    x64 = ops.cast(x, UINT64 if x.dtype == UINT64 else INT64)
    if x.is_constant:
        total = constant(x64.array.sum(tuple(axes)))
    else:
        total = ops.reduce(ops.add, [x64], axes) if axes else x64
    return ops.cast(ops.divide(total, math.prod(x.shape[a] for a in axes)), x.dtype)


def position_of(x: Value, extreme: Value, axis: int, last: bool = False) -> Value:
    """Where `x` first or last equals its reduction `extreme`, in int32. Both keep the axis.

    As in the runtimes, a NaN gives 0.
    """
    length = x.shape[axis]
    positions = constant(np.arange(length).reshape(-1, *[1] * len(x.shape[axis + 1 :])), INT32)
    neutral, combine = (0, ops.maximum) if last else (length - 1, ops.minimum)
    found = ops.select(ops.equal(x, extreme), positions, constant(neutral, INT32))
    if found.is_constant:
        chosen = constant(combine.compute.reduce(found.array, axis, keepdims=True))
    else:
        chosen = keeping_axes(ops.reduce(combine, [found], [axis]), x, [axis])
    if last or not x.dtype.is_float:
        return chosen
    return ops.select(ops.equal(extreme, extreme), chosen, constant(0, INT32))


def standardise(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """`(x - mean) / sqrt(variance + epsilon)`: a layer norm without its gain and bias."""
    centred = ops.subtract(x, mean([x], axes))
    variance = ops.add(mean([centred, centred], axes), epsilon)
    return ops.multiply(centred, reciprocal(ops.sqrt(variance)))


def reciprocal(x: Value) -> Value:
    return ops.divide(constant(1, x.dtype), x)


def softmax(x: Value, axis: int) -> Value:
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    return ops.transpose(ops.softmax(ops.transpose(x, order), 1.0), order)


def log_softmax(x: Value, axis: int) -> Value:
    shifted = ops.subtract(x, keeping_axes(ops.reduce(ops.maximum, [x], [axis]), x, [axis]))
    total = ops.reduce(ops.add, [ops.exp(shifted)], [axis])
    return ops.subtract(shifted, keeping_axes(ops.log(total), x, [axis]))
