"""One float step of an LSTM and of a GRU, for the recurrent operators of every format."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tvm_rnn import ops
from tvm_rnn.ir.graph import Value, constant

Activation = Callable[[Value], Value]

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)


class LstmStep(NamedTuple):
    h: Value
    c: Value
    gates: Sequence[Value]
    squashed: Value  # the activation of `c`


class GruStep(NamedTuple):
    h: Value
    update: Value
    reset: Value
    candidate: Value


def lstm(
    c: Value,
    sums: Mapping[int, Value],
    peepholes: Mapping[int, Value],
    activate: Callable[[int, Value], Value],
    squash: Activation,
    clip: float,
) -> LstmStep:
    """`sums` has each gate's products and bias. One that it lacks is coupled to the other."""

    def gate(index: int, cell: Value) -> Value:
        total = sums[index]
        if index in peepholes:
            total = ops.add(total, ops.multiply(cell, peepholes[index]))
        return activate(index, total)

    gates = {k: gate(k, c) for k in sums if k != OUTPUT}
    one, g = constant(1, c.dtype), gates[CANDIDATE]
    i = gates.get(INPUT) or ops.subtract(one, gates[FORGET])
    f = gates.get(FORGET) or ops.subtract(one, i)
    c = clipped(ops.add(ops.multiply(f, c), ops.multiply(i, g)), clip)
    o, squashed = gate(OUTPUT, c), squash(c)
    return LstmStep(ops.multiply(o, squashed), c, (i, f, g, o), squashed)


def gru(
    h: Value,
    from_x: Sequence[Value],
    from_h: Sequence[Callable[[Value], Value]],
    reset_after: bool,
    sigmoid: Activation = ops.sigmoid,
    tanh: Activation = ops.tanh,
) -> GruStep:
    """The products of the input, and the recurrent layers, are for: update, reset, candidate."""
    z, r = (sigmoid(ops.add(from_x[k], from_h[k](h))) for k in (0, 1))
    recurrent = ops.multiply(r, from_h[2](h)) if reset_after else from_h[2](ops.multiply(r, h))
    n = tanh(ops.add(from_x[2], recurrent))
    return GruStep(ops.add(ops.multiply(ops.subtract(h, n), z), n), z, r, n)


def clipped(x: Value, limit: float) -> Value:
    """A limit that is not positive means none."""
    return ops.clamp(x, -limit, limit) if limit > 0 else x
