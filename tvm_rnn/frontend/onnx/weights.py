"""Choose the arithmetic of a product from what its operands are made of."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tvm_rnn.frontend.onnx.deferred import Dequantised, Item, Product, tensor_of
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.dtypes import FLOAT32, INT8
from tvm_rnn.ir.graph import Array, Value
from tvm_rnn.ops import Quant
from tvm_rnn.ops.linear import Dynamic, Integer, Linear

#: As ONNX Runtime's DynamicQuantizeLinear does it.
DYNAMIC = Dynamic(symmetric=False, per_row=False)
#: Leaves the sum of the products as much room in an int32 as the bias.
_MAX_BIAS = 2**30

#: Brings stored weights into the order that `Linear` wants.
Arrange = Callable[[Array], Array]


def layer_of(weights: Item, arrange: Arrange) -> Linear:
    """Dequantised weights stay int8, unless their parameters vary within one output."""
    if isinstance(weights, Dequantised) and weights.stored.dtype == INT8:
        stored = weights.stored
        require(stored.is_constant, "its weights must be constant")
        scales, zero_points = (
            _per_output(arrange(np.broadcast_to(each, stored.shape)))
            for each in (weights.scales, weights.zero_points)
        )
        if scales is not None and zero_points is not None:
            return Linear(arrange(stored.array), None, scales, DYNAMIC, zero_points)
    real = tensor_of(weights)
    require(real.is_constant and real.dtype == FLOAT32, "its weights must be float constants")
    return Linear(arrange(real.array))


def _per_output(parameters: Array) -> Array | None:
    rows = parameters.reshape(len(parameters), -1)
    if (rows == rows[0, 0]).all():
        return np.asarray(rows[0, 0])
    return rows[:, 0].copy() if (rows == rows[:, :1]).all() else None


def product(
    x: Item, layer: Linear, apply: Callable[[Value, Linear], Value], axes_after: int = 0
) -> Product:
    """`apply(x, layer)`, on the integers of `x` if it has any that the kernels can use."""

    def build(final: Linear) -> Value:
        if isinstance(x, Dequantised) and (integer := _on_integers(x, final)):
            return apply(x.stored, integer)
        real = tensor_of(x)
        require(real.dtype == FLOAT32, f"its input is {real.dtype}, not float")
        return apply(real, final)

    result = Product(layer, build, axes_after)
    require(result.value.size, "its result is empty")  # also reports a misfit at this node
    return result


def _on_integers(x: Dequantised, layer: Linear) -> Linear | None:
    if not (layer.mode and x.quant and x.stored.dtype == INT8) or layer.zero_points.any():
        return None
    bias = None
    if layer.bias is not None:
        steps = np.rint(layer.bias / (x.quant.scale * layer.scales.astype(np.float64)))
        if not (np.abs(steps) < _MAX_BIAS).all():
            return None
        bias = steps.astype(np.int32)
    # A QuantizeLinear after it rounds once. Twice would move one result in twenty by a step.
    return replace(layer, bias=bias, mode=Integer(x.quant, Quant(), FLOAT32, round_once=True))
