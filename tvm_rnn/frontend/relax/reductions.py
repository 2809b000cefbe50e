"""Reductions, norms and softmaxes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend.reductions import mean, reduced
from tvm_rnn.frontend.relax.fallback import NUMBERS, if_float, if_typed
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops import statistics
from tvm_rnn.relax.from_relax import Converter, ForeignCall


def _reduce(reduction: Callable[[Value, list[int]], Value], call: ForeignCall) -> Value:
    x, axes = call.args[0], call.attrs.axis
    axes = list(range(len(x.shape))) if axes is None else [*map(int, axes)]
    return ops.reshape(reduction(x, axes), call.results[0].shape)


def _variance(x: Value, axes: Sequence[int]) -> Value:
    if not axes:
        return ops.multiply(x, 0)
    centred = ops.subtract(x, statistics.mean([x], axes))
    return statistics.mean([centred, centred], axes)


def _along(parameter: Value, x: Value, axes: Sequence[int]) -> Value:
    """A tensor with one entry for each position on some axes of `x`, shaped to broadcast."""
    kept = [axis % len(x.shape) for axis in axes]
    ordered = ops.transpose(parameter, np.argsort(kept).tolist())
    return ops.reshape(ordered, [n if axis in kept else 1 for axis, n in enumerate(x.shape)])


def _gain_and_bias(y: Value, gain: Value, bias: Value, attrs: Any) -> Value:
    y = ops.multiply(y, gain) if attrs.scale else y
    return ops.add(y, bias) if attrs.center else y


def _layer_norm(call: ForeignCall) -> Value:
    x, axes = call.args[0], [*map(int, call.attrs.axes)]
    gain, bias = (_along(parameter, x, axes) for parameter in call.args[1:])
    y = statistics.standardise(x, axes, float(call.attrs.epsilon))
    return _gain_and_bias(y, gain, bias, call.attrs)


def _batch_norm(call: ForeignCall) -> list[Value]:
    require(not call.attrs.training, "it is in training mode; pass training=False")
    x, axes = call.args[0], [int(call.attrs.axis)]
    gain, bias, centre, variance = (_along(parameter, x, axes) for parameter in call.args[1:])
    deviation = ops.sqrt(ops.add(variance, float(call.attrs.epsilon)))
    y = ops.multiply(ops.subtract(x, centre), statistics.reciprocal(deviation))
    return [_gain_and_bias(y, gain, bias, call.attrs), *call.args[3:]]


_FLOAT: dict[str, Converter] = {
    "mean": partial(_reduce, mean),
    "variance": partial(_reduce, _variance),
    "nn.softmax": lambda call: statistics.softmax(call.args[0], int(call.attrs.axis)),
    "nn.log_softmax": lambda call: statistics.log_softmax(call.args[0], int(call.attrs.axis)),
    "nn.layer_norm": _layer_norm,
    "nn.batch_norm": _batch_norm,
}

CONVERTERS = {
    **{name: if_float(convert) for name, convert in _FLOAT.items()},
    "sum": if_typed(NUMBERS, partial(_reduce, partial(reduced, ops.add))),
    "max": if_typed(NUMBERS, partial(_reduce, partial(reduced, ops.maximum))),
    "min": if_typed(NUMBERS, partial(_reduce, partial(reduced, ops.minimum))),
}
