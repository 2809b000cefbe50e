"""Weights as the file stores them, and the converter of the dense layer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.arithmetic import finish
from tvm_rnn.frontend.tflite.call import ARITHMETIC_TYPES, Call, Converter, quant_of
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Array, Value
from tvm_rnn.ir.linear import Dynamic, Integer, Linear


def linear_of(call: Call, x: Value, weights_at: int, bias_at: int | None, axis: int = 0) -> Linear:
    """The weights and bias at these inputs, for the call's first input and result.

    `axis` is the one of the weights that runs over the outputs; it is moved to the front.
    """
    values, tensor = call.fixed(weights_at, "weights"), call.tensor(weights_at)
    require(len(values.shape) >= 2 and values.size, f"its weights have the shape {values.shape}")
    require(
        values.dtype in ("int8", "float32" if x.dtype == "float32" else "int8"),
        f"{values.dtype} weights with {x.dtype} input are not supported",
    )
    weights = np.moveaxis(values.array, axis, 0)
    bias = _bias(call, bias_at, x, len(weights))
    if values.dtype == "float32":
        return Linear(weights, bias)

    scales = tensor.scales
    require(not tensor.zero_points.any(), "its weights must have the zero point 0")
    require(
        len(scales) == 1 or (len(scales) == len(weights) and tensor.quantised_axis == axis),
        "its weights must have one scale, or one per output",
    )
    require((np.isfinite(scales) & (scales >= 0)).all(), "a scale of its weights is invalid")
    layer = Linear(weights, bias, scales if len(scales) > 1 else scales.reshape(()))
    if x.dtype == "float32":
        return replace(layer, mode=Dynamic(symmetric=not call.option("AsymmetricQuantizeInputs")))
    narrow_bias = (
        bias_at is not None and call.has(bias_at) and call.tensor(bias_at).dtype == "int32"
    )
    round_once = x.dtype == "int16" and not narrow_bias
    return replace(layer, mode=Integer(call.quant(0), quant_of(call.result), x.dtype, round_once))


def _bias(call: Call, index: int | None, x: Value, rows: int) -> Array:
    """Integer biases of one model share one type, so that its steps compare equal."""
    types = {"float32": ["float32"], "int8": ["int32"], "int16": ["int64", "int32"]}[x.dtype]
    if index is None or not call.has(index):
        return np.zeros(rows, types[0])
    bias = call.value(index, types)
    require(bias.size == rows, f"its bias has {bias.size} elements, not {rows}")
    data = call.fixed(index, "bias").array.reshape(rows)
    require(bias.dtype != "int64" or np.abs(data).max() < 2**46, "its bias is out of range")
    return data.astype(types[0])


def _fully_connected(call: Call) -> Value:
    x = call.value(0, ARITHMETIC_TYPES)
    require(not call.option("WeightsFormat"), "shuffled weights are not supported")
    require(call.result.dtype == x.dtype, f"it turns {x.dtype} into {call.result.dtype}")
    layer = linear_of(call, x, 1, 2)
    _, columns = layer.weights.shape
    if call.option("KeepNumDims"):
        require(x.shape[-1:] == (columns,), f"its input {x.shape} does not end in {columns}")
    else:
        require(x.size % columns == 0, f"its input {x.shape} is not made of rows of {columns}")
        x = ops.reshape(x, (x.size // columns, columns))
    return finish(call, layer(x))


CONVERTERS: dict[str, Converter] = {"FULLY_CONNECTED": _fully_connected}
