"""Converters of padding, resizing, and the moves between space, channels and batch."""

import math

import numpy as np
from tflite import MirrorPadMode

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import round_half_away
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.shapes import one_number, require, require_rank
from tvm_rnn.frontend.tflite.call import ARITHMETIC_TYPES, Call, converts
from tvm_rnn.frontend.tflite.integers import Int
from tvm_rnn.ir.dtypes import FLOAT32, INT8, INT16, INT32
from tvm_rnn.ir.graph import Array, Value, constant
from tvm_rnn.limits import check_shape
from tvm_rnn.ops import windows

_ONE = 1 << 10  # integer interpolation has ten fraction bits on each axis


def _pads(call: Call, index: int, axes: int) -> list[tuple[int, int]]:
    widths = call.integers(index, "padding")
    require(len(widths) == 2 * axes and min(widths, default=0) >= 0, f"its padding is {widths}")
    return list(zip(widths[::2], widths[1::2], strict=True))


@converts("PAD PADV2")
def _pad(call: Call) -> Value:
    """Any type; constant widths and value."""
    x = call.value(0)
    value = call.fixed(2, "value").array if call.has(2) else np.array(call.result.stored_zero)
    return windows.pad(x, _pads(call, 1, len(x.shape)), one_number(value, "value"))


@converts("MIRROR_PAD")
def _mirror_pad(call: Call) -> Value:
    """Any type; constant widths."""
    x = call.value(0)
    mode = "reflect" if call.option("Mode") == MirrorPadMode.REFLECT else "symmetric"
    return windows.pad(x, _pads(call, 1, len(x.shape)), mode=mode)


def _new_size(call: Call) -> list[tuple[int, int]]:
    """Each axis of space, with its new length."""
    shape, size = call.value(0).shape, call.integers(1, "size")
    require(
        len(shape) == 4 and len(size) == 2 and min(size) > 0, f"it cannot resize {shape} to {size}"
    )
    require(0 not in shape, "its input is empty")
    check_shape((shape[0], *size, shape[3]))
    return list(enumerate(size, 1))


def _spans(call: Call, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if call.option("AlignCorners") and new > 1 else (old, new)


def _centres(call: Call, old: int, new: int) -> Array:
    """Where the new elements lie among the old ones, in float32 as in the reference."""
    source, target = map(np.float32, _spans(call, old, new))
    offset = np.float32(0.5 if call.option("HalfPixelCenters") else 0)
    return np.asarray((np.arange(new, dtype=np.float32) + offset) * (source / target))


def _pick(x: Value, axis: int, order: Array) -> Value:
    return shapes.pick(x, axis, np.clip(order, 0, x.shape[axis] - 1))


@converts("RESIZE_NEAREST_NEIGHBOR")
def _resize_nearest(call: Call) -> Value:
    """Any type; a constant size."""
    x = call.value(0)
    nearest = round_half_away if call.option("AlignCorners") else np.floor
    for axis, new in _new_size(call):
        x = _pick(x, axis, nearest(_centres(call, x.shape[axis], new)))
    return x


def _neighbours(call: Call, old: int, new: int) -> tuple[Array, Array, Array]:
    """The two old elements around each new one, and the weight of the second."""
    half_pixel = call.option("HalfPixelCenters")
    if call.result.dtype == FLOAT32:
        places = _centres(call, old, new) - np.float32(0.5 * half_pixel)
        lower = np.maximum(np.floor(places), 0)
        return lower, np.ceil(places), places - lower
    source, target = _spans(call, old, new)
    step = (_ONE * source + target // 2) // target
    places = np.arange(new) * step + (step // 2 - _ONE // 2) * half_pixel
    lower = np.maximum(places // _ONE, 0)
    return lower, -(-places // _ONE), places - lower * _ONE


@converts("RESIZE_BILINEAR")
def _resize_bilinear(call: Call) -> Value:
    """float32, int8 and int16x8; a constant size."""
    x = call.operand(0, ARITHMETIC_TYPES)
    both = call.option("AlignCorners") and call.option("HalfPixelCenters")
    require(not both, "align_corners and half_pixel_centers exclude each other")
    if x.dtype == FLOAT32:
        return _interpolated(call, x)
    if x.dtype == INT8:
        return Int(_interpolated(call, x)).over_rounding(_ONE**2).saturated(INT8)
    # The sums of int16 need 36 bits, so its high and low bytes are interpolated apart.
    whole = Int(ops.cast(x, INT32))
    parts = whole >> 8, whole - (whole >> 8) * 256
    high, low = (Int(_interpolated(call, part.value)) for part in parts)
    floor = high + (low >> 8)
    truncated = floor.if_below(0, high + (low + 255 >> 8), floor)
    return truncated.over_rounding(_ONE**2 // 256).saturated(INT16)


def _interpolated(call: Call, x: Value) -> Value:
    """Integers come out in int32, times `_ONE` for each axis."""
    dtype, one = (FLOAT32, 1) if x.dtype == FLOAT32 else (INT32, _ONE)
    for axis, new in _new_size(call):
        lower, upper, share = _neighbours(call, x.shape[axis], new)
        share = share.reshape(-1, *[1] * (3 - axis))
        terms = [
            ops.multiply(ops.cast(_pick(x, axis, order), dtype), constant(weight, dtype))
            for order, weight in ((lower, one - share), (upper, share))
        ]
        x = ops.add(*terms)
    return x


@converts("DEPTH_TO_SPACE", True)
@converts("SPACE_TO_DEPTH", False)
def _move_blocks(to_space: bool, call: Call) -> Value:
    x, block = call.value(0), call.option("BlockSize")
    require(block > 0, f"its block size is {block}")
    require_rank(x, 4)
    batch, height, width, _ = x.shape
    if to_space:
        split, space = (height, width, block, block), (height * block, width * block)
    else:
        require(not height % block and not width % block, f"{x.shape} is not made of its blocks")
        space = (height // block, width // block)
        split = (space[0], block, space[1], block)
    x = ops.transpose(shapes.reshape(x, (batch, *split, -1)), (0, 1, 3, 2, 4, 5))
    return shapes.reshape(x, (batch, *space, -1))


def _blocks(call: Call) -> list[int]:
    blocks = call.integers(1, "block shape")
    fits = 0 < len(blocks) < len(call.value(0).shape) and min(blocks) > 0
    require(fits, f"its block shape is {blocks}")
    return blocks


@converts("SPACE_TO_BATCH_ND")
def _space_to_batch(call: Call) -> Value:
    blocks = _blocks(call)
    rank = len(blocks)
    x = windows.pad(call.value(0), [(0, 0), *_pads(call, 2, rank)], call.result.stored_zero)
    space = [n // block for n, block in zip(x.shape[1:], blocks, strict=False)]
    rest = x.shape[rank + 1 :]
    split = [n for pair in zip(space, blocks, strict=True) for n in pair]
    x = shapes.reshape(x, (x.shape[0], *split, math.prod(rest)))
    x = ops.transpose(x, [*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2)])
    return shapes.reshape(x, (-1, *space, *rest))


@converts("BATCH_TO_SPACE_ND")
def _batch_to_space(call: Call) -> Value:
    x, blocks = call.value(0), _blocks(call)
    rank = len(blocks)
    space, rest = x.shape[1 : rank + 1], x.shape[rank + 1 :]
    x = shapes.reshape(x, (*blocks, -1, *space, math.prod(rest)))
    interleaved = [axis for k in range(rank) for axis in (rank + 1 + k, k)]
    x = ops.transpose(x, [rank, *interleaved, 2 * rank + 1])
    x = shapes.reshape(x, (-1, *(n * block for n, block in zip(space, blocks, strict=True)), *rest))
    return windows.pad(x, [(0, 0), *((-before, -after) for before, after in _pads(call, 2, rank))])
