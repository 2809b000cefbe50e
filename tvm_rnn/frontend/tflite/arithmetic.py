"""Converters of arithmetic, the common activations and quantisation."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from tflite import ActivationFunctionType as Activation

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import Multiplier, round_half_away
from tvm_rnn.frontend.shapes import checked_axis, require, require_count
from tvm_rnn.frontend.tflite.call import ARITHMETIC_TYPES, NUMBER_TYPES, PLAIN_TYPES, Call, converts
from tvm_rnn.ir.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, DType
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops import Quant, composites
from tvm_rnn.ops.linear import requantise

_BOUNDS = {
    Activation.NONE: (None, None),
    Activation.RELU: (0.0, None),
    Activation.RELU_N1_TO_1: (-1.0, 1.0),
    Activation.RELU6: (0.0, 6.0),
}

#: The output quantisation that the integer kernels have built in.
FIXED_OUTPUTS = {
    (ops.Sigmoid, INT8): Quant(2**-8, -128),
    (ops.Tanh, INT8): Quant(2**-7),
    (ops.Softmax, INT8): Quant(2**-8, -128),
    (ops.Sigmoid, INT16): Quant(2**-15),
    (ops.Tanh, INT16): Quant(2**-15),
    (ops.Softmax, INT16): Quant(2**-15),
}


def activate(x: Value, activation: int, quant: Quant) -> Value:
    """Apply a fused activation."""
    if activation == Activation.TANH and x.dtype == FLOAT32:
        return ops.tanh(x)
    require(activation in _BOUNDS, f"fused activation {activation} is not supported for {x.dtype}")
    return _clamp(x, _BOUNDS[activation], quant)


def _clamp(x: Value, bounds: tuple[float | None, float | None], quant: Quant) -> Value:
    def stored(bound: float | None) -> float | None:
        if bound is None or x.dtype == FLOAT32:
            return bound
        steps = np.clip(bound / quant.scale, -(2**17), 2**17).astype(np.float32)
        return int(np.clip(quant.zero_point + round_half_away(steps), *x.dtype.limits))

    return ops.clamp(x, stored(bounds[0]), stored(bounds[1]))


def finish(call: Call, x: Value) -> Value:
    quant = call.result.quant if call.quants() else Quant()
    return activate(x, call.option("FusedActivationFunction"), quant)


def operands(call: Call, dtypes: Sequence[DType], count: int = 2) -> list[Value]:
    """All inputs, of the result's type."""
    require_count(call.operator.inputs, count, "inputs")
    return [call.operand(i, dtypes) for i in range(count)]


@converts("ADD", ops.add)
@converts("SUB", ops.subtract)
@converts("MUL", ops.multiply)
@converts("MINIMUM", ops.minimum)
@converts("MAXIMUM", ops.maximum)
def _binary(op: ops.Elementwise, call: Call) -> Value:
    """float32, int8, int16x8 and integers."""
    a, _ = inputs = operands(call, NUMBER_TYPES)
    quants = call.quants(0, 1)
    if quants and isinstance(op, ops.Extreme):
        # The reference compares stored values, which is only right on one scale.
        pairs = zip(inputs, quants, strict=False)
        return op(*[ops.convert(x, q, quants[2], x.dtype) for x, q in pairs])
    require(
        a.dtype != INT16 or not any(q.zero_point for q in quants),
        "int16 tensors must have the zero point 0",
    )
    for k, (x, quant) in enumerate(zip(inputs, quants, strict=False)):
        if x.is_constant and (x.array == quant.zero_point).all():
            # Rolling knows a first step's zero state by its stored numbers.
            inputs[k], quants[k] = constant(np.zeros_like(x.array)), Quant(quant.scale)
    return finish(call, ops.with_scales(op, inputs, quants))


@converts("ADD_N")
def _add_n(call: Call) -> Value:
    """float32, int8 and integers."""
    parts = operands(call, (*PLAIN_TYPES, INT8), len(call.operator.inputs) or 1)
    if call.result.dtype != INT8:
        return reduce(ops.add, parts)
    *sources, target = call.quants(*range(len(parts)))
    require(len(set(sources)) == 1, "its inputs must share one scale and zero point")
    half = Multiplier.of(0.5)  # the reference halves each term, to keep bits in hand
    terms = [ops.rescale(centred(x, sources[0], 2**20), half) for x in parts]
    total = reduce(ops.add, terms)
    factor = Multiplier.of(2 * sources[0].scale / (2**20 * target.scale))
    return requantise(total, factor, target, INT8)


def centred(x: Value, quant: Quant, gain: int = 1) -> Value:
    """The stored values less their zero point, in int32."""
    wide = ops.subtract(ops.cast(x, INT32), quant.zero_point)
    return wide if gain == 1 else ops.multiply(wide, gain)


@converts("SQUARED_DIFFERENCE")
def _squared_difference(call: Call) -> Value:
    """float32, int8, int16x8 and integers."""
    a, b = operands(call, NUMBER_TYPES)
    quants = call.quants(0, 1)
    if not quants:
        difference = ops.subtract(a, b)
        return ops.multiply(difference, difference)
    *sources, target = quants
    gain, common = 2**7 if a.dtype == INT8 else 1, 2 * max(q.scale for q in sources)
    aligned = [
        ops.rescale(centred(x, quant, gain), Multiplier.of(quant.scale / common))
        for x, quant in zip((a, b), sources, strict=True)
    ]
    difference = ops.subtract(*aligned)
    factor = Multiplier.of(common**2 / (gain**2 * target.scale))
    return requantise(ops.multiply(difference, difference), factor, target, a.dtype)


@converts("NEG", composites.negative)
@converts("SIGN", composites.sign)
@converts("SQUARE", lambda x: ops.multiply(x, x))
def _of_plain_number(function: Callable[[Value], Value], call: Call) -> Value:
    """float32 and integers."""
    return function(*operands(call, PLAIN_TYPES, 1))


def require_output(call: Call, expected: Quant) -> None:
    found = call.result.quant
    require(
        math.isclose(found.scale, expected.scale, rel_tol=2e-3)
        and found.zero_point == expected.zero_point,
        f"its output must have the scale {expected.scale} and the zero point {expected.zero_point}",
    )


@converts("LOGISTIC", ops.sigmoid)
@converts("TANH", ops.tanh)
def _curve(op: ops.Elementwise, call: Call) -> Value:
    """float32, int8 and int16x8."""
    x = call.operand()
    if x.dtype != FLOAT32:
        require_output(call, FIXED_OUTPUTS[type(op), x.dtype])
        require(x.dtype == INT8 or not call.quant(0).zero_point, "its zero point must be 0")
    return ops.with_scales(op, [x], call.quants(0))


@converts("RELU", (0.0, None))
@converts("RELU6", (0.0, 6.0))
@converts("RELU_N1_TO_1", (-1.0, 1.0))
@converts("RELU_0_TO_1", (0.0, 1.0))
def _relu(bounds: tuple[float, float | None], call: Call) -> Value:
    """float32, int8 and int16x8."""
    x = call.operand()
    source, target = call.quants(0) or (Quant(), Quant())
    return _clamp(ops.convert(x, source, target, x.dtype), bounds, target)


@converts("SOFTMAX")
def _softmax(call: Call) -> Value:
    """float32, int8, int8 to int16, and int16x8."""
    x, dtype = call.value(0, ARITHMETIC_TYPES), call.result.dtype
    beta = call.option("Beta", 1.0)
    require(0 < beta < math.inf, f"beta is {beta}, but must be positive")
    require(x.shape, "its input must not be a scalar")
    if (x.dtype, dtype) == (INT8, INT16):
        require_output(call, Quant(2**-16, -32768))
    else:
        require(dtype == x.dtype, f"it turns {x.dtype} into {dtype}")
        if dtype != FLOAT32:
            require_output(call, FIXED_OUTPUTS[ops.Softmax, dtype])
    return ops.softmax(x, beta, call.quants(0), dtype)


@converts("DENSIFY")
def _densify(call: Call) -> Value:
    """Of a constant. The kernels skip its zeros where that pays."""
    return call.fixed(0, "input")  # the reader has put the zeros back


@converts("QUANTIZE DEQUANTIZE")
def _convert(call: Call) -> Value:
    """Between float32, int8, uint8 and int16; float16 and per-channel constants to float32."""
    x, tensor, dtype = call.value(0), call.tensor(0), call.result.dtype
    if (x.dtype, dtype) == (FLOAT16, FLOAT32):
        return ops.cast(x, dtype)
    if x.is_constant and len(tensor.scales) > 1 and dtype == FLOAT32:
        channels = x.shape[checked_axis(tensor.quantised_axis, len(x.shape))]
        require_count(tensor.scales, channels, "scales")
        require(len(tensor.zero_points) in (1, channels), "its zero points do not fit its scales")
        per_channel = np.moveaxis(x.array, tensor.quantised_axis, -1).astype(np.float64)
        real = (per_channel - tensor.zero_points) * tensor.scales
        return constant(np.moveaxis(real, -1, tensor.quantised_axis), FLOAT32)
    types = (*ARITHMETIC_TYPES, UINT8)
    require(dtype in types, f"its output is {dtype}; supported: {', '.join(map(str, types))}")
    x = x if x.is_constant and dtype == FLOAT32 else call.value(0, types)
    return ops.convert(x, call.quant(0), call.result.quant, dtype)
