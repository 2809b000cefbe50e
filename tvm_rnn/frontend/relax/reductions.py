"""Reductions, norms and softmaxes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend.reductions import mean, reduced
from tvm_rnn.frontend.relax.fallback import IN_FLOAT, IN_NUMBERS
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops import statistics
from tvm_rnn.relax.from_relax import ForeignCall


def _variance(x: Value, axes: Sequence[int]) -> Value:
    if not axes:
        return ops.multiply(x, 0)
    centred = ops.subtract(x, statistics.mean([x], axes))
    return statistics.mean([centred, centred], axes)


@IN_FLOAT.register("mean", mean)
@IN_FLOAT.register("variance", _variance)
@IN_NUMBERS.register("sum", partial(reduced, ops.add))
@IN_NUMBERS.register("max", partial(reduced, ops.maximum))
@IN_NUMBERS.register("min", partial(reduced, ops.minimum))
def _reduce(reduction: Callable[[Value, list[int]], Value], call: ForeignCall) -> Value:
    x, axes = call.args[0], call.attrs.axis
    axes = list(range(len(x.shape))) if axes is None else [*map(int, axes)]
    return ops.reshape(reduction(x, axes), call.results[0].shape)


def _along(parameter: Value, x: Value, axes: Sequence[int]) -> Value:
    """A tensor with one entry for each position on some axes of `x`, shaped to broadcast."""
    kept = [axis % len(x.shape) for axis in axes]
    ordered = ops.transpose(parameter, np.argsort(kept).tolist())
    return ops.reshape(ordered, [n if axis in kept else 1 for axis, n in enumerate(x.shape)])


def _gain_and_bias(y: Value, gain: Value, bias: Value, attrs: Any) -> Value:
    y = ops.multiply(y, gain) if attrs.scale else y
    return ops.add(y, bias) if attrs.center else y


@IN_FLOAT.register("nn.layer_norm")
def _layer_norm(call: ForeignCall) -> Value:
    x, axes = call.args[0], [*map(int, call.attrs.axes)]
    gain, bias = (_along(parameter, x, axes) for parameter in call.args[1:])
    y = statistics.standardise(x, axes, float(call.attrs.epsilon))
    return _gain_and_bias(y, gain, bias, call.attrs)


@IN_FLOAT.register("nn.batch_norm")
def _batch_norm(call: ForeignCall) -> list[Value]:
    require(not call.attrs.training, "it is in training mode; pass training=False")
    x, axes = call.args[0], [int(call.attrs.axis)]
    gain, bias, centre, variance = (_along(parameter, x, axes) for parameter in call.args[1:])
    deviation = ops.sqrt(ops.add(variance, float(call.attrs.epsilon)))
    y = ops.multiply(ops.subtract(x, centre), statistics.reciprocal(deviation))
    return [_gain_and_bias(y, gain, bias, call.attrs), *call.args[3:]]


@IN_FLOAT.register("nn.softmax", statistics.softmax)
@IN_FLOAT.register("nn.log_softmax", statistics.log_softmax)
def _softmax(function: Callable[[Value, int], Value], call: ForeignCall) -> Value:
    return function(call.args[0], int(call.attrs.axis))
