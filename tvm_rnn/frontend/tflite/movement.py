"""Converters of the operators that only rearrange data. Most become views, which cost nothing."""

import math

import numpy as np

from tvm_rnn import ops
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.counters import positions, scalar, shifted
from tvm_rnn.frontend.shapes import checked_axis, one_number, require, require_count
from tvm_rnn.frontend.tflite.call import CONVERTERS, Call, converts
from tvm_rnn.frontend.tflite.scope import Rows
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ir.layout import common_shape
from tvm_rnn.limits import check_shape


@converts("RESHAPE")
def _reshape(call: Call) -> Value:
    if call.has(1) and len(call.value(1).shape) == 1:
        return shapes.reshape(call.value(0), call.integers(1, "shape"))
    return shapes.reshape(call.value(0), call.option("NewShape", None) or call.result.shape)


@converts("REVERSE_V2")
def _reverse(call: Call) -> Value:
    x = call.value(0)
    for axis in call.integers(1, "axis"):
        x = shapes.flipped(x, checked_axis(axis, len(x.shape)))
    return x


@converts("SLICE")
def _slice(call: Call) -> Value | Rows:
    x, begins, sizes = call.value(0), call.bounds(1, "begin"), call.bounds(2, "size")
    require_count(begins, len(x.shape), "numbers for its begin")
    require_count(sizes, len(x.shape), "numbers for its size")
    for axis in reversed(range(len(x.shape))):
        length, begin, size = x.shape[axis], begins[axis], sizes[axis]
        if isinstance(begin, int) and isinstance(size, int):
            end = length if size == -1 else begin + size
            require(
                0 <= begin <= end <= length, f"{begin}:{end} is outside axis {axis} of {x.shape}"
            )
            x = ops.slice_axis(x, axis, slice(begin, end))
        elif isinstance(size, int) and size >= 0:
            x = call.counters.sliced(x, axis, begin, shifted(begin, size))
        else:
            require(axis == 0, f"the length of its axis {axis} changes between trips")
            return Rows(x, begin, size)
    return x


@converts("STRIDED_SLICE")
def _strided_slice(call: Call) -> Value:
    x = call.value(0)
    begins, ends = call.bounds(1, "begin"), call.bounds(2, "end")
    strides = call.integers(3, "strides")
    require(len(begins) == len(ends) == len(strides), "its begin, end and strides differ in length")

    def flagged(mask: str, position: int) -> bool:
        return bool(call.option(f"{mask}Mask") >> position & 1)

    axis = 0
    for position, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        if flagged("Ellipsis", position):
            later = range(position + 1, len(begins))
            axis = len(x.shape) - sum(not flagged("NewAxis", p) for p in later)
        elif flagged("NewAxis", position):
            x, axis = shapes.stack([x], axis), axis + 1
        elif flagged("ShrinkAxis", position):
            index = scalar(0 if flagged("Begin", position) else begin)
            x = ops.gather(x, index, checked_axis(axis, len(x.shape)))
        else:
            require(stride, "a stride is zero")
            axis = checked_axis(axis, len(x.shape))
            start = None if flagged("Begin", position) else begin
            stop = None if flagged("End", position) else end
            if stop is not None and call.option("Offset"):
                stop = shifted(begin, stop)
            x, axis = call.counters.sliced(x, axis, start, stop, stride), axis + 1
    return x


@converts("SPLIT")
def _split(call: Call) -> list[Value]:
    x, count = call.value(1), len(call.operator.outputs)
    axis = checked_axis(call.integer(0, "axis"), len(x.shape))
    require(
        count and x.shape[axis] % count == 0, f"{x.shape[axis]} does not divide into {count} parts"
    )
    return ops.split(x, axis, [x.shape[axis] // count] * count)


@converts("SPLIT_V")
def _split_v(call: Call) -> list[Value]:
    return shapes.split(call.value(0), call.integer(2, "axis"), call.integers(1, "sizes"))


@converts("UNPACK")
def _unpack(call: Call) -> list[Value]:
    x = call.value(0)
    axis = checked_axis(call.option("Axis"), len(x.shape))
    require(x.shape[axis] == len(call.operator.outputs), f"it cannot unpack {x.shape}")
    return [ops.take(x, axis, index) for index in range(x.shape[axis])]


def _parts(call: Call) -> list[Value]:
    """The inputs of a join, each on the scale of the result."""
    parts = [call.value(i, [call.result.dtype]) for i in range(len(call.operator.inputs))]
    if not call.result.is_quantised:
        return parts
    return [ops.convert(x, call.quant(i), call.result.quant, x.dtype) for i, x in enumerate(parts)]


def _replace_rows(call: Call, head: Rows) -> Value:
    """Without tensor lists, a loop writes a row of its result as `[x[:t], row, x[t + 1:]]`."""
    x, rows, tail = head.source, call.operand(1, [head.source.dtype]), call.item(2)
    if not (
        isinstance(tail, Rows)
        and (len(call.operator.inputs), tail.source, head.start, tail.count) == (3, x, 0, -1)
        and checked_axis(call.option("Axis"), len(x.shape)) == 0
        and (len(rows.shape), rows.shape[1:]) == (len(x.shape), x.shape[1:])
        and len(set(call.quants(0, 1, 2))) <= 1
    ):
        raise TvmRnnError("the shapes of its inputs change between trips")
    start, count = scalar(head.count), rows.shape[0]
    is_adjacent = ops.equal(scalar(tail.start), ops.add(start, count))
    call.counters.assumptions += [ops.less(scalar(-1), start), is_adjacent]
    return ops.scatter(x, positions(start, count), rows)


@converts("CONCATENATION")
def _concatenation(call: Call) -> Value:
    require(not call.option("FusedActivationFunction"), "a fused activation is not supported")
    if isinstance(head := call.item(0), Rows):
        return _replace_rows(call, head)
    return shapes.concat(_parts(call), call.option("Axis"))


@converts("FILL")
def _fill(call: Call) -> Value:
    shape = tuple(call.integers(0, "shape"))
    require(min(shape, default=0) >= 0, f"it cannot fill the shape {shape}")
    return ops.broadcast(shapes.reshape(call.value(1), ()), shape)


@converts("ZEROS_LIKE")
def _zeros_like(call: Call) -> Value:
    x = call.value(0)
    return constant(np.full(x.shape, call.result.stored_zero, x.dtype))


@converts("RANGE")
def _range(call: Call) -> Value:
    """Constant bounds."""
    start, limit, delta = (one_number(call.fixed(i, "bounds").array, "bound") for i in range(3))
    require(delta and (limit - start) * delta >= 0, f"{start} never reaches {limit} by {delta}")
    ratio = np.asarray(limit - start, call.result.dtype) / np.asarray(delta, call.result.dtype)
    require(math.isfinite(ratio), f"{start} never reaches {limit} by {delta}")
    check_shape([math.ceil(ratio)])
    return constant(start + delta * np.arange(math.ceil(ratio)), call.result.dtype)


@converts("BROADCAST_ARGS")
def _broadcast_args(call: Call) -> Value:
    given = [call.integers(i, "shapes") for i in range(2)]
    return constant(common_shape(*given), call.result.dtype)


CONVERTERS |= {
    "SQUEEZE": lambda call: shapes.squeeze(call.value(0), call.option("SqueezeDims", [])),
    "EXPAND_DIMS": lambda call: shapes.stack([call.value(0)], call.integer(1, "axis")),
    "TRANSPOSE": lambda call: shapes.transpose(call.value(0), call.integers(1, "permutation")),
    "PACK": lambda call: shapes.stack(_parts(call), call.option("Axis")),
    "TILE": lambda call: shapes.tile(call.value(0), call.integers(1, "multiples")),
    "BROADCAST_TO": lambda call: ops.broadcast(call.value(0), tuple(call.integers(1, "shape"))),
    "SHAPE": lambda call: constant(call.value(0).shape, call.result.dtype),
    "RANK": lambda call: constant(len(call.value(0).shape), call.result.dtype),
}
