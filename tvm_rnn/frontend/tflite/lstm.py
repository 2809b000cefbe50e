"""The fused LSTM becomes a loop over ordinary operators, like every other form of the layer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tflite import ActivationFunctionType as Activation

from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.arithmetic import activate
from tvm_rnn.frontend.tflite.call import ARITHMETIC_TYPES, Call, Converter, quant_of
from tvm_rnn.frontend.tflite.dense import linear_of
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Value
from tvm_rnn.ir.linear import Integer, Linear
from tvm_rnn.ir.ops import Quant
from tvm_rnn.ir.scan import Scan

# Positions among the operator's inputs. Each group of four is in the order of the gates below.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _HIDDEN_STATE, _CELL_STATE = 1, 5, 12, 18, 19
_INPUT, _FORGET, _CANDIDATE, _OUTPUT = range(4)
_UNSUPPORTED = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer norm": (20, 21, 22, 23)}

_GATE_SUM = Quant(2**-12)
_GATE = Quant(2**-15)


def _sequence_lstm(call: Call) -> Value:
    for feature, positions in _UNSUPPORTED.items():
        require(not any(map(call.has, positions)), f"an LSTM with {feature} is not supported")
    require(call.has(_INPUT_WEIGHTS), "an LSTM with coupled gates is not supported")
    require(not call.option("DiagonalRecurrentTensors"), "diagonal weights are not supported")
    x = call.value(0, ARITHMETIC_TYPES)
    require(len(x.shape) == 3 and x.size, f"its input has the shape {x.shape}, not three axes")
    order = (0, 1, 2) if call.option("TimeMajor") else (1, 0, 2)
    x = ops.transpose(x, order)
    steps, batch, _ = x.shape
    hidden = len(linear_of(call, x, _INPUT_WEIGHTS, None).weights)

    scan = Scan(steps)
    cell_type = "float32" if x.dtype == "float32" else "int16"
    states = [call.value(_HIDDEN_STATE, [x.dtype]), call.value(_CELL_STATE, [cell_type])]
    require(all(s.size == batch * hidden for s in states), f"its state is not {batch} x {hidden}")
    h, c = (scan.add_state(ops.reshape(state, (batch, hidden))) for state in states)
    step = _float_step if x.dtype == "float32" else _integer_step
    h.update, c.update = step(call, scan.row(x), h.current, c.current)
    scan.emitted = [
        ops.convert(h.update, call.quant(_HIDDEN_STATE), quant_of(call.result), x.dtype)
    ]

    *finals, sequence = scan.build()
    for position, old, new in zip((_HIDDEN_STATE, _CELL_STATE), states, finals, strict=True):
        if call.tensor(position).is_variable:
            call.scope.values[call.tensor(position)] = ops.reshape(new, old.shape)
    return ops.transpose(sequence, order)


def _gate_weights(call: Call, gate: int, x: Value, h: Value) -> tuple[Linear, Linear]:
    hidden = h.shape[-1]
    w = linear_of(call, x, _INPUT_WEIGHTS + gate, _BIASES + gate)
    r = linear_of(call, h, _RECURRENT_WEIGHTS + gate, None)
    require(
        (w.weights.shape, r.weights.shape) == ((hidden, x.shape[-1]), (hidden, hidden)),
        f"weights of {w.weights.shape} and {r.weights.shape} do not fit its input and state",
    )
    return w, r


def _cell_clip(call: Call) -> float:
    clip = float(call.option("CellClip"))
    require(clip >= 0, f"its cell clip is {clip}")
    return clip


def _float_step(call: Call, x: Value, h: Value, c: Value) -> tuple[Value, Value]:
    def gate_sum(gate: int) -> Value:
        w, r = _gate_weights(call, gate, x, h)
        return ops.elementwise("add", [w(x), r(h)])

    def squash(value: Value) -> Value:
        return activate(value, call.option("FusedActivationFunction"), Quant())

    i, f, o = (ops.elementwise("sigmoid", [gate_sum(g)]) for g in (_INPUT, _FORGET, _OUTPUT))
    kept = ops.elementwise("multiply", [f, c])
    c = ops.elementwise(
        "add", [kept, ops.elementwise("multiply", [i, squash(gate_sum(_CANDIDATE))])]
    )
    if clip := _cell_clip(call):
        c = ops.clamp(c, -clip, clip)
    return ops.elementwise("multiply", [o, squash(c)]), c


def _integer_step(call: Call, x: Value, h: Value, c: Value) -> tuple[Value, Value]:
    """Gate sums are Q3.12 and gates Q0.15, both in int16, as in TensorFlow Lite Micro."""
    require(
        call.option("FusedActivationFunction") == Activation.TANH,
        "an integer LSTM must have the tanh activation",
    )
    hidden, cell = call.quant(_HIDDEN_STATE), call.quant(_CELL_STATE)
    exponent = math.log2(cell.scale)
    require(
        abs(exponent - round(exponent)) < 1e-3 and not cell.zero_point,
        "its cell state must have a power of two as scale, and the zero point 0",
    )

    def product(vector: Value, quant: Quant, layer: Linear) -> Value:
        return replace(layer, mode=Integer(quant, _GATE_SUM, "int16", x.dtype == "int16"))(vector)

    def gate(index: int, curve: str) -> Value:
        w, r = _gate_weights(call, index, x, h)
        products = [product(x, call.quant(0), w), product(h, hidden, r)]
        total = ops.elementwise("add", products, [_GATE_SUM] * 3)
        return ops.elementwise(curve, [total], [_GATE_SUM, _GATE])

    def multiply(a: Value, b: Value, quants: Sequence[Quant], dtype: str = "int16") -> Value:
        return ops.elementwise("multiply", [a, b], [_GATE, *quants], dtype)

    kept = multiply(gate(_FORGET, "sigmoid"), c, [cell, cell])
    added = multiply(gate(_INPUT, "sigmoid"), gate(_CANDIDATE, "tanh"), [_GATE, cell])
    c = ops.elementwise("add", [kept, added], [cell] * 3)
    if clip := _cell_clip(call):
        limit = int(min(clip / cell.scale, 32767))
        c = ops.clamp(c, -limit, limit)
    squashed = ops.elementwise("tanh", [c], [Quant(2.0 ** round(exponent)), _GATE])
    return multiply(gate(_OUTPUT, "sigmoid"), squashed, [_GATE, hidden], h.dtype), c


CONVERTERS: dict[str, Converter] = {"UNIDIRECTIONAL_SEQUENCE_LSTM": _sequence_lstm}
