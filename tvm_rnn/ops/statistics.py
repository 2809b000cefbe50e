"""Means, norms and softmaxes, from reductions and element-wise operators."""

import math
from collections.abc import Sequence

from tvm_rnn import ops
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
