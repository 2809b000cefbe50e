"""Reductions, and the normalisations that are made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.onnx.call import Call, Converter
from tvm_rnn.frontend.onnx.deferred import Item, Product
from tvm_rnn.frontend.shapes import checked_axis, require
from tvm_rnn.ir.dtypes import FLOAT32, INT64
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.limits import MAX_SCHEDULED
from tvm_rnn.ops import statistics

#: Reduces a tensor over some axes, which it keeps with a length of 1.
Reduction = Callable[[Value, Sequence[int]], Value]


def _reduced(combine: ops.Elementwise, x: Value, axes: Sequence[int]) -> Value:
    require(x.size or combine is ops.add, "its input is empty")
    if x.is_constant:
        return constant(combine.compute.reduce(x.array, tuple(axes), keepdims=True), x.dtype)
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    return statistics.keeping_axes(ops.cast(ops.reduce(combine, [x], axes), x.dtype), x, axes)


def _sum(x: Value, axes: Sequence[int]) -> Value:
    return _reduced(ops.add, x, axes)


def _max(x: Value, axes: Sequence[int]) -> Value:
    return _reduced(ops.maximum, x, axes)


def _mean(x: Value, axes: Sequence[int]) -> Value:
    if not x.dtype.is_float:
        return statistics.keeping_axes(statistics.integer_mean(x, axes), x, axes)
    total, count = _sum(x, axes), math.prod(x.shape[axis] for axis in axes)
    if count == 1:
        return total
    if x.dtype == FLOAT32 and not x.is_constant:
        return ops.multiply(total, 1 / count)
    return ops.divide(total, count)


def _product(x: Value, axes: Sequence[int]) -> Value:
    if x.is_constant:
        return constant(np.prod(x.array, tuple(axes), keepdims=True), x.dtype)
    for axis in axes:
        require(0 < x.shape[axis] <= MAX_SCHEDULED, f"it has {x.shape[axis]:,} run-time factors")
        x, *others = ops.split(x, axis, [1] * x.shape[axis])
        for other in others:
            x = ops.multiply(x, other)
    return x


def _sum_of_squares(x: Value, axes: Sequence[int]) -> Value:
    if x.is_constant or not axes:
        return _sum(ops.multiply(x, x), axes)
    return statistics.keeping_axes(ops.cast(ops.reduce(ops.add, [x, x], axes), x.dtype), x, axes)


def _real(op: ops.Elementwise, x: Value) -> Value:
    require(x.dtype.is_float, f"its input is {x.dtype}, not float")
    return op(x)


def _l1(x: Value, axes: Sequence[int]) -> Value:
    return _sum(ops.absolute(x), axes)


def _l2(x: Value, axes: Sequence[int]) -> Value:
    return _real(ops.sqrt, _sum_of_squares(x, axes))


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    require(x.dtype.is_float, f"its input is {x.dtype}, not float")
    largest = float(np.finfo(x.dtype).max)
    peak = ops.clamp(_max(x, axes), -largest, largest)  # infinity less itself would be NaN
    return ops.add(_real(ops.log, _sum(_real(ops.exp, ops.subtract(x, peak)), axes)), peak)


def _finished(call: Call, reduced: Value, axes: Sequence[int]) -> Value:
    return reduced if call.flag("keepdims", True) or not axes else shapes.squeeze(reduced, axes)


def _reduce(reduction: Reduction) -> Converter:
    def convert(call: Call) -> Value:
        x = call.value(0)
        axes = sorted({checked_axis(axis, len(x.shape)) for axis in call.numbers("axes", 1)})
        if not call.flag("noop_with_empty_axes"):
            axes = axes or list(range(len(x.shape)))
        return _finished(call, reduction(x, axes), axes)

    return convert


def _global_pool(reduction: Reduction) -> Converter:
    return lambda call: reduction(call.real(0), range(2, len(call.real(0).shape)))


def _position_of(combine: ops.Elementwise) -> Converter:
    def convert(call: Call) -> Value:
        x = call.value(0)
        axis, last = call.axis(x, 0), call.flag("select_last_index")
        chosen = statistics.position_of(x, _reduced(combine, x, [axis]), axis, last)
        return _finished(call, ops.cast(chosen, INT64), [axis])

    return convert


def _channels(x: Value) -> int:
    return x.shape[checked_axis(1, len(x.shape))]


def _by_channel(parameter: Value, x: Value) -> Value:
    return shapes.reshape(parameter, (_channels(x), *[1] * len(x.shape[2:])))


def _batch_norm(call: Call) -> Item:
    """Inference mode only. It is folded into a convolution before it."""
    call.choice("training_mode", [0])
    call.choice("spatial", [1])
    call.without_effect("momentum")
    x, (gain, bias, mean, variance) = call.real(0), (call.real(k) for k in range(1, 5))
    deviation = _real(ops.sqrt, ops.add(variance, call.option("epsilon", 1e-5)))
    factor = ops.divide(gain, deviation)
    term = ops.subtract(bias, ops.multiply(mean, factor))
    product = call.item(0)
    if isinstance(product, Product) and term.is_constant and term.shape == x.shape[1:2]:
        outputs_are_channels = product.axes_after == len(x.shape) - 2
        if outputs_are_channels and not product.layer.mode:
            return product.times(factor.array).plus(term.array)
    return ops.add(ops.multiply(x, _by_channel(factor, x)), _by_channel(term, x))


def _epsilon(call: Call) -> float:
    call.without_effect("stash_type")  # the statistics are always float32
    return call.option("epsilon", 1e-5)


def _layer_norm(call: Call) -> Value:
    """Without the outputs for training."""
    x = call.real(0)
    y = statistics.standardise(x, range(call.axis(x, -1), len(x.shape)), _epsilon(call))
    y = ops.multiply(y, call.real(1))
    return ops.add(y, call.real(2)) if call.has(2) else y


def _rms_norm(call: Call) -> Value:
    x = call.real(0)
    power = statistics.mean([x, x], range(call.axis(x, -1), len(x.shape)))
    factor = statistics.reciprocal(_real(ops.sqrt, ops.add(power, _epsilon(call))))
    return ops.multiply(ops.multiply(x, factor), call.real(1))


def _norm_by_groups(call: Call, groups: int) -> Value:
    x = call.real(0)
    require(_channels(x) and groups > 0, "it has no channels or no groups")
    y = statistics.standardise(shapes.reshape(x, (x.shape[0], groups, -1)), [2], _epsilon(call))
    gain, bias = call.real(1), call.real(2)
    # Before opset 21, GroupNormalization had these per group, not per channel.
    y = shapes.reshape(y, (x.shape[0], gain.size, -1))
    y = ops.add(ops.multiply(y, _by_channel(gain, y)), _by_channel(bias, y))
    return ops.reshape(y, x.shape)


def _lp_norm(call: Call) -> Value:
    x = call.real(0)
    norm = (_l2 if call.choice("p", (2, 1)) == 2 else _l1)(x, [call.axis(x, -1)])
    return ops.divide(x, ops.clamp(norm, float(np.finfo(np.float32).tiny), None))


CONVERTERS: dict[str, Converter] = {
    "ReduceSum": _reduce(_sum),
    "ReduceMean": _reduce(_mean),
    "ReduceMax": _reduce(_max),
    "ReduceMin": _reduce(lambda x, axes: _reduced(ops.minimum, x, axes)),
    "ReduceProd": _reduce(_product),
    "ReduceSumSquare": _reduce(_sum_of_squares),
    "ReduceL1": _reduce(_l1),
    "ReduceL2": _reduce(_l2),
    "ReduceLogSum": _reduce(lambda x, axes: _real(ops.log, _sum(x, axes))),
    "ReduceLogSumExp": _reduce(_log_sum_exp),
    "ArgMax": _position_of(ops.maximum),
    "ArgMin": _position_of(ops.minimum),
    "GlobalAveragePool": _global_pool(_mean),
    "GlobalMaxPool": _global_pool(_max),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "InstanceNormalization": lambda call: _norm_by_groups(call, _channels(call.real(0))),
    "GroupNormalization": lambda call: _norm_by_groups(call, call.required("num_groups", int)),
    "LpNormalization": _lp_norm,
}
