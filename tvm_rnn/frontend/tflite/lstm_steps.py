"""One step of the fused LSTM operators, written in ordinary operators."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tflite import ActivationFunctionType as Activation

from tvm_rnn import ops
from tvm_rnn.frontend import cells
from tvm_rnn.frontend.cells import CANDIDATE, FORGET, INPUT, OUTPUT
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.call import Call
from tvm_rnn.frontend.tflite.sequences import gate_weights, squash
from tvm_rnn.ir.dtypes import FLOAT32, INT8, INT16, DType
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops import Quant, statistics
from tvm_rnn.ops.linear import Integer, Linear


@dataclass(frozen=True)
class Positions:
    """Where one direction's tensors start among the inputs. Each group is in the order of gates."""

    weights: int
    state: int  # h, then c
    norms: int | None = None
    auxiliary: int | None = None


#: How far after its first matrix a direction has its other tensors.
_RECURRENT, _BIASES, _PROJECTION = 4, 11, 15
_PEEPHOLES = {INPUT: 8, FORGET: 9, OUTPUT: 10}

UNIDIRECTIONAL = Positions(weights=1, state=18, norms=20)

_FLOAT_ONLY = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer norm": (20, 21, 22, 23)}
_LACKING = "has no reference kernel in TensorFlow Lite Micro; export it in float"
_NORM_EPSILON = 1e-8
_GATE_SUM = Quant(2**-12)
_GATE = Quant(2**-15)


def _clip(call: Call, option: str) -> float:
    clip = float(call.option(option))
    require(clip >= 0, f"its {option} is {clip}")
    return clip


def _vector(call: Call, index: int, size: int) -> Value:
    """Element-wise weights. Those of a hybrid operator are int8."""
    vector = call.value(index, [FLOAT32, INT8])
    require(vector.size == size, f"input {index} has {vector.size} elements, not {size}")
    return ops.convert(ops.reshape(vector, [size]), call.quant(index), Quant(), FLOAT32)


def float_step(
    call: Call, at: Positions, rows: Sequence[Value], h: Value, c: Value
) -> tuple[Value, Value]:
    """Also of the hybrid operators. `rows` holds the input, then any auxiliary input."""
    units = c.shape[-1]

    def norm_of(gate: int) -> int | None:
        return at.norms + gate if at.norms and call.has(at.norms + gate) else None

    def gate_sum(gate: int) -> Value:
        bias = None if norm_of(gate) else at.weights + _BIASES + gate
        total = gate_weights(call, rows[0], at.weights + gate, bias, units)(rows[0])
        if at.auxiliary and len(rows) > 1:
            layer = gate_weights(call, rows[1], at.auxiliary + gate, None, units)
            total = ops.add(total, layer(rows[1]))
        if call.option("DiagonalRecurrentTensors"):
            recurrent = ops.multiply(h, _vector(call, at.weights + _RECURRENT + gate, units))
        else:
            recurrent = gate_weights(call, h, at.weights + _RECURRENT + gate, None, units)(h)
        return ops.add(total, recurrent)

    def activate(gate: int, total: Value) -> Value:
        if norm := norm_of(gate):
            total = statistics.standardise(total, [-1], _NORM_EPSILON)
            total = ops.multiply(total, _vector(call, norm, units))
            total = ops.add(total, _vector(call, at.weights + _BIASES + gate, units))
        return squash(call, total) if gate == CANDIDATE else ops.sigmoid(total)

    sums = {k: gate_sum(k) for k in range(4) if k != INPUT or call.has(at.weights)}
    given = {k: at.weights + offset for k, offset in _PEEPHOLES.items() if k in sums}
    peepholes = {k: _vector(call, index, units) for k, index in given.items() if call.has(index)}
    y, c, *_ = cells.lstm(
        c, sums, peepholes, activate, partial(squash, call), _clip(call, "CellClip")
    )
    if call.has(projection := at.weights + _PROJECTION):
        y = gate_weights(call, y, projection, projection + 1, h.shape[-1])(y)
        y = cells.clipped(y, _clip(call, "ProjClip"))
    return y, c


def integer_step(call: Call, x: Value, h: Value, c: Value) -> tuple[Value, Value]:
    """Gate sums are Q3.12 and gates Q0.15, both in int16, as in TensorFlow Lite Micro."""
    at = UNIDIRECTIONAL
    for feature, positions in _FLOAT_ONLY.items():
        require(not any(map(call.has, positions)), f"an integer LSTM with {feature} {_LACKING}")
    require(call.has(at.weights), f"an integer LSTM with coupled gates {_LACKING}")
    require(
        call.option("FusedActivationFunction") == Activation.TANH,
        "an integer LSTM must have the tanh activation",
    )
    hidden, cell = call.quant(at.state), call.quant(at.state + 1)
    exponent = math.log2(cell.scale)
    require(
        abs(exponent - round(exponent)) < 1e-3 and not cell.zero_point,
        "its cell state must have a power of two as scale, and the zero point 0",
    )

    def product(vector: Value, quant: Quant, layer: Linear) -> Value:
        return replace(layer, mode=Integer(quant, _GATE_SUM, INT16, x.dtype == INT16))(vector)

    def gate(index: int, curve: ops.Curve) -> Value:
        w = gate_weights(call, x, at.weights + index, at.weights + _BIASES + index, c.shape[-1])
        r = gate_weights(call, h, at.weights + _RECURRENT + index, None, c.shape[-1])
        products = [product(x, call.quant(0), w), product(h, hidden, r)]
        total = ops.with_scales(ops.add, products, [_GATE_SUM] * 3)
        return ops.with_scales(curve, [total], [_GATE_SUM, _GATE])

    def multiply(a: Value, b: Value, quants: Sequence[Quant], dtype: DType = INT16) -> Value:
        return ops.with_scales(ops.multiply, [a, b], [_GATE, *quants], dtype)

    kept = multiply(gate(FORGET, ops.sigmoid), c, [cell, cell])
    added = multiply(gate(INPUT, ops.sigmoid), gate(CANDIDATE, ops.tanh), [_GATE, cell])
    c = ops.with_scales(ops.add, [kept, added], [cell] * 3)
    if clip := _clip(call, "CellClip"):
        limit = int(min(clip / cell.scale, 32767))
        c = ops.clamp(c, -limit, limit)
    squashed = ops.with_scales(ops.tanh, [c], [Quant(2.0 ** round(exponent)), _GATE])
    return multiply(gate(OUTPUT, ops.sigmoid), squashed, [_GATE, hidden], h.dtype), c
