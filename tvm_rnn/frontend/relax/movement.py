"""Operators that move or fill in elements of any type."""

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend.relax.fallback import IN_ANY_TYPE
from tvm_rnn.frontend.shapes import flipped, require
from tvm_rnn.ir.dtypes import INT32, INT64, UINT64
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops import windows
from tvm_rnn.relax.from_relax import ForeignCall

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@IN_ANY_TYPE.register("nn.pad")
def _pad(call: ForeignCall) -> Value:
    widths, mode = [*map(int, call.attrs.pad_width)], str(call.attrs.pad_mode)
    require(mode in _PAD_MODES, f"its mode {mode} is not one of {', '.join(_PAD_MODES)}")
    pads = list(zip(widths[::2], widths[1::2], strict=True))
    return windows.pad(call.args[0], pads, float(call.attrs.pad_value), _PAD_MODES[mode])


@IN_ANY_TYPE.register("reshape squeeze expand_dims flatten")
def _reshape(call: ForeignCall) -> Value:
    return ops.reshape(call.args[0], call.results[0].shape)


@IN_ANY_TYPE.register("permute_dims")
def _permute_dims(call: ForeignCall) -> Value:
    x, axes = call.args[0], call.attrs.axes
    return ops.transpose(x, range(len(x.shape))[::-1] if axes is None else [int(a) for a in axes])


@IN_ANY_TYPE.register("split")
def _split(call: ForeignCall) -> list[Value]:
    axis = int(call.attrs.axis)
    return ops.split(call.args[0], axis, [part.shape[axis] for part in call.results])


@IN_ANY_TYPE.register("strided_slice")
def _strided_slice(call: ForeignCall) -> Value:
    x, axes, begin, end, *strides = call.args
    for i, axis in enumerate(axes):
        x = ops.slice_axis(x, axis, slice(begin[i], end[i], strides[0][i] if strides else 1))
    return ops.reshape(x, call.results[0].shape)


@IN_ANY_TYPE.register("take")
def _take(call: ForeignCall) -> Value:
    x, indices = call.args
    indices = indices if isinstance(indices, Value) else constant(indices)
    if call.attrs.axis is None:
        x = ops.reshape(x, [x.size])
    axis, mode = int(call.attrs.axis or 0), str(call.attrs.mode)
    length = x.shape[axis]
    require(mode in ("fast", "clip", "wrap"), f"its mode {mode} is not fast, clip or wrap")
    if mode == "clip":
        indices = ops.clamp(ops.saturated(indices), 0, length - 1)
    elif mode == "wrap":  # a negative remainder counts from the end
        held = indices if indices.dtype in (INT32, UINT64) else ops.cast(indices, INT64)
        indices = ops.remainder(held, length)
    return ops.gather(x, indices, axis, from_end=mode == "wrap")


@IN_ANY_TYPE.register("zeros zeros_like", 0)
@IN_ANY_TYPE.register("ones ones_like", 1)
def _filled(number: float, call: ForeignCall) -> Value:
    return constant(np.full(call.results[0].shape, number, call.results[0].dtype))


IN_ANY_TYPE |= {
    "broadcast_to": lambda call: ops.broadcast(call.args[0], call.results[0].shape),
    "flip": lambda call: flipped(call.args[0], int(call.attrs.axis)),
    "concat": lambda call: ops.concat(call.args[0], int(call.attrs.axis or 0)),
    "stack": lambda call: ops.stack(call.args[0], int(call.attrs.axis or 0)),
}
