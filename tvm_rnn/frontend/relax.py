"""Import a module that a user built from Relax's own float operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tvm

from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir import linear, ops, statistics
from tvm_rnn.ir.from_relax import ForeignCall, from_relax
from tvm_rnn.ir.graph import Model, Value, constant

_ELEMENTWISE = (
    *("add", "subtract", "multiply", "divide", "minimum", "maximum"),
    *("sigmoid", "tanh", "sqrt", "exp", "log", "abs"),
)


def read_module(mod: tvm.IRModule) -> Model:
    """Read a module of `rnn.*` operators, Relax's own, or both."""
    return from_relax(mod, {f"relax.{name}": convert for name, convert in CONVERTERS.items()})


def _floats(call: ForeignCall) -> list[Value]:
    values = [arg if isinstance(arg, Value) else constant(arg, "float32") for arg in call.args]
    require(all(v.dtype == "float32" for v in values + call.results), "only float32 is supported")
    return values


def _elementwise(op: str, call: ForeignCall) -> Value:
    return ops.elementwise(op, _floats(call))


def _with_scalar(op: str, scalar: float, call: ForeignCall) -> Value:
    return ops.elementwise(op, [*_floats(call), constant(scalar, "float32")])


def _clip(call: ForeignCall) -> Value:
    x, low, high = _floats(call)
    return ops.elementwise("minimum", [ops.elementwise("maximum", [x, low]), high])


def _matmul(call: ForeignCall) -> Value:
    return linear.matmul(*_floats(call))


def _softmax(call: ForeignCall) -> Value:
    return statistics.softmax(_floats(call)[0], int(call.attrs.axis))


def _reshape(call: ForeignCall) -> Value:
    return ops.reshape(call.args[0], call.results[0].shape)


def _permute_dims(call: ForeignCall) -> Value:
    x, axes = call.args[0], call.attrs.axes
    return ops.transpose(x, range(len(x.shape))[::-1] if axes is None else [int(a) for a in axes])


def _broadcast_to(call: ForeignCall) -> Value:
    return ops.broadcast(call.args[0], call.results[0].shape)


def _flip(call: ForeignCall) -> Value:
    return ops.slice_axis(call.args[0], int(call.attrs.axis), slice(None, None, -1))


def _split(call: ForeignCall) -> Value | list[Value]:
    axis = int(call.attrs.axis)
    return ops.split(call.args[0], axis, [part.shape[axis] for part in call.results])


def _strided_slice(call: ForeignCall) -> Value:
    x, axes, begin, end, *strides = call.args
    for i, axis in enumerate(axes):
        x = ops.slice_axis(x, axis, slice(begin[i], end[i], strides[0][i] if strides else 1))
    return ops.reshape(x, call.results[0].shape)


def _take(call: ForeignCall) -> Value:
    x, indices = call.args
    require(not isinstance(indices, Value) or indices.is_constant, "its indices must be constant")
    if call.attrs.axis is None:
        x = ops.reshape(x, [x.size])
    axis = int(call.attrs.axis or 0)
    chosen = np.ravel(indices.array if isinstance(indices, Value) else indices).tolist()
    require(all(0 <= i < x.shape[axis] for i in chosen), "an index is out of range")
    rows = [ops.slice_axis(x, axis, slice(i, i + 1)) for i in chosen]
    return ops.reshape(ops.concat(rows, axis), call.results[0].shape)


def _concat(call: ForeignCall) -> Value:
    return ops.concat(call.args[0], int(call.attrs.axis or 0))


def _stack(call: ForeignCall) -> Value:
    return ops.stack(call.args[0], int(call.attrs.axis or 0))


def _filled(number: float, call: ForeignCall) -> Value:
    return constant(np.full(call.results[0].shape, number, call.results[0].dtype))


CONVERTERS: dict[str, Callable[[ForeignCall], Any]] = {
    **{op: partial(_elementwise, op) for op in _ELEMENTWISE},
    "negative": partial(_with_scalar, "multiply", -1),
    "nn.relu": partial(_with_scalar, "maximum", 0),
    "clip": _clip,
    "matmul": _matmul,
    "nn.softmax": _softmax,
    **dict.fromkeys(("reshape", "squeeze", "expand_dims", "flatten"), _reshape),
    "permute_dims": _permute_dims,
    "broadcast_to": _broadcast_to,
    "flip": _flip,
    "split": _split,
    "strided_slice": _strided_slice,
    "take": _take,
    "concat": _concat,
    "stack": _stack,
    **dict.fromkeys(("zeros", "zeros_like"), partial(_filled, 0)),
    **dict.fromkeys(("ones", "ones_like"), partial(_filled, 1)),
}
