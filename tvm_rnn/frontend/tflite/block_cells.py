"""TensorFlow's one-step cells, Flex or custom. Their matrices act on x and h joined."""

from __future__ import annotations

from tvm_rnn import ops
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.call import Call, Converter
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops.linear import Linear


def _state(call: Call, index: int) -> Value:
    return ops.opaque(call.value(index, ["float32"]))


def _gate_sums(call: Call, h: Value, weights_at: int, bias_at: int, gates: int) -> list[Value]:
    """With a product for x and one for h, so that nothing is joined at run time."""
    x, units = call.value(0, ["float32"]), h.shape[-1]
    weights, bias = call.fixed(weights_at, "weights"), call.fixed(bias_at, "bias")
    width = gates * units
    require(
        (weights.shape, bias.shape) == ((x.shape[-1] + units, width), (width,)),
        f"weights of {weights.shape} and a bias of {bias.shape} do not fit its input and state",
    )
    require(weights.dtype == bias.dtype == "float32", "its weights must be float32")
    from_x = Linear(weights.array[:-units].T, bias.array)(x)
    from_h = Linear(weights.array[-units:].T)(h)
    return ops.split(ops.binary("add", from_x, from_h), -1, [units] * gates)


def _gru(call: Call) -> list[Value]:
    """Flex or custom; float32."""
    h = _state(call, 1)
    reset, update = (ops.elementwise("sigmoid", [total]) for total in _gate_sums(call, h, 2, 4, 2))
    candidate = ops.elementwise("tanh", _gate_sums(call, ops.binary("multiply", reset, h), 3, 5, 1))
    return [reset, update, candidate, blend(update, h, candidate)]


def blend(update: Value, h: Value, candidate: Value) -> Value:
    """The next state of a GRU."""
    taken = ops.binary("subtract", constant(1, "float32"), update)
    kept = ops.binary("multiply", update, h)
    return ops.binary("add", kept, ops.binary("multiply", taken, candidate))


def _lstm(call: Call) -> list[Value]:
    """Flex or custom; float32, with peepholes, forget bias and clip."""
    c, h = _state(call, 1), _state(call, 2)
    i, g, f, o = _gate_sums(call, h, 3, 7, 4)

    def gate(total: Value, cell: Value, peephole_at: int) -> Value:
        if call.option("use_peephole"):
            peephole = ops.binary("multiply", cell, call.value(peephole_at, ["float32"]))
            total = ops.binary("add", total, peephole)
        return ops.elementwise("sigmoid", [total])

    i, g = gate(i, c, 4), ops.elementwise("tanh", [g])
    f = gate(ops.binary("add", f, call.option("forget_bias", 1.0)), c, 5)
    c = ops.binary("add", ops.binary("multiply", f, c), ops.binary("multiply", i, g))
    if (clip := call.option("cell_clip", 3.0)) > 0:
        c = ops.clamp(c, -clip, clip)
    o, squashed = gate(o, c, 6), ops.elementwise("tanh", [c])
    return [i, c, f, o, g, squashed, ops.binary("multiply", o, squashed)]


CONVERTERS: dict[str, Converter] = {"GRUBlockCell": _gru, "LSTMBlockCell": _lstm}
