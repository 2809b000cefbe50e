"""Static and dynamic quantisation. uint8 is shifted to int8, which the kernels take."""

from collections.abc import Callable

import numpy as np

from tvm_rnn import ops
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.onnx.call import Call, converts
from tvm_rnn.frontend.onnx.convolution import convolved
from tvm_rnn.frontend.onnx.deferred import (
    Dequantised,
    DynamicPart,
    DynamicScale,
    DynamicSums,
    FourBit,
    Item,
    Product,
    tensor_of,
)
from tvm_rnn.frontend.onnx.products import multiplied
from tvm_rnn.frontend.onnx.reader import FOUR_BITS, held_as, type_name
from tvm_rnn.frontend.shapes import checked_axis, expect, require
from tvm_rnn.ir.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, DType
from tvm_rnn.ir.graph import Array, Value, constant
from tvm_rnn.ops import Quant, linear

_SHIFT = 128
_NO_MATRIX = "its weights must be a constant matrix"
_ONE = np.ones((), np.float32)


def _unsigned(x: Value) -> Value:
    return ops.convert(x, Quant(1, -_SHIFT), Quant(), UINT8)


def _signed(x: Value) -> Value:
    """uint8, less 128. This undoes `_unsigned`, so that neither is computed."""
    if x.is_constant:
        return constant(x.array.astype(np.int16) - _SHIFT, INT8)
    if isinstance(x.op, ops.View):
        return ops.view(_signed(x.node.inputs[0]), x.op.layout)
    if isinstance(x.op, ops.Convert) and x.node.inputs[0].dtype == INT8:
        return x.node.inputs[0]
    return ops.convert(x, Quant(), Quant(1, -_SHIFT), INT8)


def dequantised(stored: Value, scales: Array, zero_points: Array) -> Dequantised:
    require(stored.dtype in (INT8, UINT8, INT16, INT32), f"{stored.dtype} is not supported")
    require(np.isfinite(scales).all(), "its scale is not finite")
    zero_points = zero_points.astype(np.int32)
    if stored.dtype == UINT8:
        stored, zero_points = _signed(stored), np.asarray(zero_points - _SHIFT)
    return Dequantised(stored, scales, zero_points)


def _spread(call: Call, position: int, x: Value, axis: int, block: int = 0) -> Array:
    """A scale or a zero point, shaped to broadcast to `x`. An absent one is zero."""
    if not call.has(position):
        return np.zeros((), np.int32)
    item = call.item(position)
    given = (
        item.numbers if isinstance(item, FourBit) else call.array(position, "scale and zero point")
    )
    if given.size == 1:
        return given.reshape(())
    axis = checked_axis(axis, len(x.shape))
    if block:
        return np.take(given, np.arange(x.shape[axis]) // block, axis)
    require(given.shape == (x.shape[axis],), f"its {given.size} scales do not fit {x.shape}")
    return given.reshape(-1, *[1] * len(x.shape[axis + 1 :]))


def _operand(call: Call, first: int, axis: int, block: int = 0) -> Dequantised:
    """From three inputs in a row: the integers, their scale and their zero point."""
    item = call.item(first)
    x, shift = (
        (item.stored, 8 * item.is_unsigned) if isinstance(item, FourBit) else (tensor_of(item), 0)
    )
    scales, zero_points = (_spread(call, first + k, x, axis, block) for k in (1, 2))
    return dequantised(x, scales, np.asarray(zero_points - shift))


@converts("DequantizeLinear com.microsoft.DequantizeLinear")
def _dequantize(call: Call) -> Item:
    """Weights stay int8 or int4 if they have one scale, or one per output."""
    call.without_effect("output_dtype")  # short floats are computed in float32
    return _operand(call, 0, call.option("axis", 1), call.option("block_size", 0))


def _quantised(x: Value, scales: Array, zero_points: Array, dtype: DType) -> Value:
    folds = x.is_constant and not dtype.is_float
    require(dtype in (INT8, UINT8, INT16) or folds, f"{dtype} is not supported")
    require((scales > 0).all() and np.isfinite(scales).all(), "its scale is not positive")
    if x.is_constant:
        steps = np.rint(x.array / scales).astype(np.float64) + zero_points
        return constant(np.clip(steps, *dtype.limits), dtype)
    if dtype == UINT8:
        shifted = np.asarray(zero_points.astype(np.int32) - _SHIFT)
        return _unsigned(_quantised(x, scales, shifted, INT8))
    if not scales.ndim and not zero_points.ndim:
        return ops.convert(x, Quant(), Quant(float(scales), int(zero_points)), dtype)
    x = ops.divide(x, constant(scales))
    return ops.convert(ops.add(x, constant(zero_points, FLOAT32)), Quant(), Quant(), dtype)


@converts("QuantizeLinear com.microsoft.QuantizeLinear")
def _quantize(call: Call) -> Item:
    """To int8, uint8 or int16; constants also to int4 and uint4."""
    call.without_effect("saturate", "precision")  # they concern other floats than float32
    x, axis, block = call.real(0), call.option("axis", 1), call.option("block_size", 0)
    stated = call.option("output_dtype", 0)
    name = type_name(stated) if stated else str(UINT8)
    if call.has(2) and isinstance(zero_point := call.item(2), FourBit):
        name = FOUR_BITS[zero_point.is_unsigned]
    elif call.has(2):
        name = str(call.value(2).dtype)
    scales, zero_points = (_spread(call, k, x, axis, block) for k in (1, 2))
    if name not in FOUR_BITS:
        return _quantised(x, scales, zero_points, held_as(name))
    require(x.is_constant, f"only weights can be {name}. Quantise activations to 8 or 16 bits")
    return FourBit.of(_quantised(x, scales, zero_points, INT8).array, name == "uint4")


def _requantised(call: Call, y: Item) -> Value:
    """The result of a QLinear operator, whose inputs 6 and 7 are its scale and zero point."""
    scale, zero_point = (call.array(k, "scale and zero point").reshape(()) for k in (6, 7))
    return _quantised(tensor_of(y), scale, zero_point, DType.of(zero_point.dtype))


@converts("QLinearMatMul")
def _qlinear_matmul(call: Call) -> Value:
    return _requantised(call, multiplied(_operand(call, 0, -2), _operand(call, 3, -1)))


@converts("QLinearConv")
def _qlinear_conv(call: Call) -> Value:
    x, kernel = _operand(call, 0, 1), _operand(call, 3, 0)
    y = convolved(call, x, kernel)
    if call.has(8):
        y = y.plus(call.array(8, "bias") * x.scales * kernel.scales.reshape(-1))
    return _requantised(call, y)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(call: Call) -> tuple[Item, ...]:
    """Only in front of MatMulInteger or ConvInteger, as ONNX Runtime's quantiser writes it."""
    x = call.real(0)
    return DynamicPart(x), DynamicScale(x), DynamicPart(x)


def _dynamic_source(call: Call, integers: int, zero_point: int) -> Value:
    parts = [call.item(k) if call.has(k) else None for k in (integers, zero_point)]
    sources = {part.source if isinstance(part, DynamicPart) else None for part in parts}
    source = sources.pop()
    if source is None or sources:
        raise TvmRnnError("its input and zero point must come from one DynamicQuantizeLinear")
    return source


def _dynamic_sums(call: Call, axis: int, multiply: Callable[[Value, Item], Item]) -> Item:
    x, stored = _dynamic_source(call, 0, 2), call.value(1)
    kernel = dequantised(stored, _ONE, _spread(call, 3, stored, axis))
    return DynamicSums(x, expect(multiply(x, kernel), Product, _NO_MATRIX))


@converts("MatMulInteger")
def _matmul_integer(call: Call) -> Item:
    if isinstance(call.item(0), DynamicPart):
        return _dynamic_sums(call, -1, multiplied)
    a, b = (
        dequantised(call.value(k), _ONE, _spread(call, k + 2, call.value(k), k - 2)) for k in (0, 1)
    )
    require(a.quant and b.quant, "each input must have one zero point")
    return linear.matmul(a.stored, b.stored, [int(a.zero_points), int(b.zero_points)])


@converts("ConvInteger")
def _conv_integer(call: Call) -> Item:
    """Only after DynamicQuantizeLinear."""
    return _dynamic_sums(call, 0, lambda x, kernel: convolved(call, x, kernel))


def scaled(a: Item, b: Item) -> Item | None:
    """`a * b`, if that is a step from dynamically quantised sums back to real numbers."""
    if isinstance(a, DynamicScale) and isinstance(b, Value) and b.is_constant:
        return DynamicScale(a.source, np.asarray(a.factor * b.array))
    if isinstance(a, DynamicSums) and isinstance(b, DynamicScale) and a.source is b.source:
        factor = a.product.per_output(constant(b.factor))
        if factor is not None:
            return a.product.times(factor if b.factor.size > 1 else np.asarray(factor[0]))
    return None


def _fused_product(call: Call, x: Value, scale: int, zero_point: int, bias: int) -> Item:
    stored = call.value(1)
    kernel = dequantised(stored, *(_spread(call, k, stored, -1) for k in (scale, zero_point)))
    y = expect(multiplied(x, kernel), Product, _NO_MATRIX)
    return y.plus(call.array(bias, "bias")) if call.has(bias) else y


@converts("com.microsoft.MatMulIntegerToFloat")
def _matmul_integer_to_float(call: Call) -> Item:
    """Only after DynamicQuantizeLinear."""
    x, scale = _dynamic_source(call, 0, 4), call.item(2)
    require(
        isinstance(scale, DynamicScale) and scale.source is x and (scale.factor == 1).all(),
        "its input and scale must come from one DynamicQuantizeLinear",
    )
    return _fused_product(call, x, 3, 5, 6)


@converts("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(call: Call) -> Item:
    return _fused_product(call, call.real(0), 2, 3, 4)
