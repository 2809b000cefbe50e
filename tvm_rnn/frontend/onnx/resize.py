"""Resizing, one axis at a time, with the positions to read worked out at compile time."""

from collections.abc import Callable

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.onnx.call import Call, converts
from tvm_rnn.frontend.shapes import checked_axis, require, require_count
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Array, Value, constant
from tvm_rnn.limits import MAX_ELEMENTS, check_shape

#: Where output `i` lies in the input, given the scale and the old and new lengths.
_POSITIONS: dict[str, Callable[[Array, float, int, int], Array]] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (
        (old - new / scale) / 2 + (i + 0.5) / scale - 0.5
    ),
    "pytorch_half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5 if new > 1 else i,
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + 0.5) / scale,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _interpolated(x: Value, axis: int, positions: Array) -> Value:
    require(x.dtype == FLOAT32, f"it cannot interpolate {x.dtype}")
    low, high = (shapes.pick(x, axis, rounded(positions)) for rounded in (np.floor, np.ceil))
    share = constant((positions % 1).reshape(-1, *[1] * len(x.shape[axis + 1 :])), FLOAT32)
    return ops.add(low, ops.multiply(ops.subtract(high, low), share))


def _resized(
    call: Call, scales: list[float], sizes: list[int], transform: str, rounding: str
) -> Value:
    x, mode = call.value(0), call.choice("mode", ("nearest", "linear"))
    rank = len(x.shape)
    axes = [checked_axis(axis, rank) for axis in call.numbers("axes", default=range(rank))]
    lengths = [x.shape[axis] for axis in axes]
    require(x.size and axes, "its input is empty or a scalar")
    require_count(sizes or scales, len(axes), "sizes or scales")
    require(sizes or all(0 < s <= MAX_ELEMENTS for s in scales), f"its scales are {scales}")
    if sizes:
        scales = [new / old for new, old in zip(sizes, lengths, strict=True)]
    else:
        sizes = [
            int(np.float32(s) * np.float32(old)) for s, old in zip(scales, lengths, strict=True)
        ]
    require(min(sizes) > 0, "its result is empty")
    check_shape(sizes)
    for axis, scale, old, new in zip(axes, scales, lengths, sizes, strict=True):
        if scale == 1:
            continue
        # In float32, so that ties fall as they do in ONNX Runtime.
        at = _POSITIONS[transform](np.arange(new, dtype=np.float32), scale, old, new)
        at = np.clip(at, 0, old - 1)
        x = (
            _interpolated(x, axis, at)
            if mode == "linear"
            else shapes.pick(x, axis, _ROUNDINGS[rounding](at))
        )
    return x


@converts("Upsample")
def _upsample(call: Call) -> Value:
    """Nearest or linear."""
    return _resized(call, call.numbers("scales", 1), [], "asymmetric", "floor")


@converts("Resize")
def _resize(call: Call) -> Value:
    """Nearest or linear, without antialiasing or a region of interest."""
    require(call.opset >= 11, "it needs opset 11 or later")
    call.choice("antialias", [0])
    call.choice("keep_aspect_ratio_policy", ["stretch"])
    # These belong to the modes that are refused.
    call.without_effect(1, "cubic_coeff_a", "exclude_outside", "extrapolation_value")
    transform = call.choice("coordinate_transformation_mode", _POSITIONS)
    rounding = call.choice("nearest_mode", _ROUNDINGS)
    return _resized(call, call.numbers("scales", 2), call.numbers("sizes", 3), transform, rounding)
