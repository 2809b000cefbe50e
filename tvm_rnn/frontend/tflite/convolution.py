"""Converters of convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace

from tflite import Padding

from tvm_rnn import ops
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.arithmetic import finish
from tvm_rnn.frontend.tflite.call import Call, converts
from tvm_rnn.frontend.tflite.dense import linear_of
from tvm_rnn.frontend.tflite.integers import Int
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops import windows
from tvm_rnn.ops.linear import Dynamic, Linear
from tvm_rnn.ops.windows import Window


def _image(call: Call, index: int = 0) -> Value:
    x = call.operand(index)
    require(len(x.shape) == 4 and x.size, f"its input has the shape {x.shape}, not four axes")
    return x


def _window(call: Call, size: Sequence[int], space: Sequence[int]) -> Window:
    strides = [call.option(f"Stride{axis}") for axis in "HW"]
    dilations = [call.option(f"Dilation{axis}Factor", 1) for axis in "HW"]
    window = Window(size, strides, dilations, [(0, 0)] * 2)
    return window.same(space) if call.option("Padding") == Padding.SAME else window


def _filter(call: Call, x: Value, bias_at: int, axis: int = 0, x_at: int = 0) -> Linear:
    layer = linear_of(call, x, 1, bias_at, axis, x_at)
    require(layer.weights.ndim == 4, f"its weights have the shape {call.value(1).shape}")
    if isinstance(layer.mode, Dynamic):
        # LiteRT has no option here: weights with one scale get symmetric inputs.
        return replace(layer, mode=Dynamic(symmetric=not layer.scales.ndim))
    return layer


def _convolve(call: Call, x: Value, layer: Linear) -> Value:
    window = _window(call, layer.weights.shape[1:3], x.shape[1:3])
    return finish(call, windows.convolve(x, layer, window))


@converts("CONV_2D")
def _conv(call: Call) -> Value:
    """float32, hybrid, int8 and int16x8; grouped and dilated; constant weights."""
    x = _image(call)
    return _convolve(call, x, _filter(call, x, 2))


@converts("DEPTHWISE_CONV_2D")
def _depthwise(call: Call) -> Value:
    """float32, hybrid, int8 and int16x8; constant weights."""
    x = _image(call)
    layer = _filter(call, x, 2, axis=3)
    require(layer.weights.shape[1] == 1, f"its weights have the shape {call.value(1).shape}")
    return _convolve(call, x, replace(layer, weights=layer.weights.transpose(0, 2, 3, 1)))


@converts("TRANSPOSE_CONV")
def _transposed(call: Call) -> Value:
    """float32, hybrid, int8 and int16x8; constant weights."""
    x = _image(call, 2)
    layer = _filter(call, x, 3, x_at=2)
    shape = call.integers(0, "output shape")
    require(len(shape) == 4, f"its output shape is {shape}")
    space = shape[1:3]
    # The padding is that of the convolution from the output back to the input.
    window = _window(call, layer.weights.shape[1:3], space)
    axes = zip(x.shape[1:3], window.strides, window.size, window.pads, space, strict=True)
    pads = [
        (before, (length - 1) * stride + size - before - wanted)
        for length, stride, size, (before, _), wanted in axes
    ]
    return finish(call, windows.convolve_transposed(x, layer, replace(window, pads=pads)))


@converts("MAX_POOL_2D", ops.maximum)
@converts("AVERAGE_POOL_2D", ops.add)
def _pool(combine: ops.Elementwise, call: Call) -> Value:
    """float32, int8 and int16x8."""
    x, size = _image(call), [call.option("FilterHeight"), call.option("FilterWidth")]
    window = _window(call, size, x.shape[1:3])
    y = windows.pool(combine, x, window)
    if combine is ops.maximum:
        return finish(call, y)
    counts = windows.window_counts(x, window)
    if x.dtype == FLOAT32:
        return finish(call, ops.multiply(y, constant(1 / counts, FLOAT32)))
    return finish(call, Int(y).over_rounding(Int.of(counts)).saturated(x.dtype))
