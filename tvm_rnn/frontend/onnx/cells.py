"""One step of ONNX's LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm_rnn import ops
from tvm_rnn.ir.graph import Value, constant

#: Multiplies a vector by one gate's matrix, and adds a bias if there is one.
GateProduct = Callable[[Value, Value | None], Value]


def _add(a: Value, b: Value) -> Value:
    return ops.binary("add", a, b)


def _multiply(a: Value, b: Value) -> Value:
    return ops.binary("multiply", a, b)


@dataclass(frozen=True)
class Gate:
    w: GateProduct
    r: GateProduct
    w_bias: Value
    r_bias: Value

    def sum(self, x: Value, h: Value) -> Value:
        return _add(self.w(x, _add(self.w_bias, self.r_bias)), self.r(h, None))


@dataclass(frozen=True)
class Cell:
    """One direction of a layer. Each step takes the input and the states, and gives new states."""

    gates: Sequence[Gate]
    activations: Sequence[Callable[[Value], Value]]
    clip: float | None

    def _activated(self, which: int, total: Value) -> Value:
        if self.clip is not None:
            total = ops.clamp(total, -self.clip, self.clip)
        return self.activations[which](total)

    def rnn(self, x: Value, h: Value) -> list[Value]:
        return [self._activated(0, self.gates[0].sum(x, h))]

    def gru(self, x: Value, h: Value, reset_after: bool) -> list[Value]:
        update, reset, candidate = self.gates
        z, r = (self._activated(0, gate.sum(x, h)) for gate in (update, reset))
        if reset_after:
            recurrent = _multiply(r, candidate.r(h, candidate.r_bias))
            total = _add(candidate.w(x, candidate.w_bias), recurrent)
        else:
            total = candidate.sum(x, _multiply(r, h))
        n = self._activated(1, total)
        return [_add(_multiply(ops.binary("subtract", h, n), z), n)]

    def lstm(
        self, x: Value, h: Value, c: Value, peepholes: Sequence[Value], coupled: bool
    ) -> list[Value]:
        """Gates and peepholes are in the order input, output, forget; the candidate is last."""

        def gate(index: int, cell: Value) -> Value:
            total = self.gates[index].sum(x, h)
            if not peepholes[index].is_zero:
                total = _add(total, _multiply(peepholes[index], cell))
            return self._activated(0, total)

        i = gate(0, c)
        f = ops.binary("subtract", constant(1, "float32"), i) if coupled else gate(2, c)
        c = _add(_multiply(f, c), _multiply(i, self._activated(1, self.gates[3].sum(x, h))))
        # As in ONNX Runtime, the clip does not apply to the cell state.
        return [_multiply(gate(1, c), self.activations[2](c)), c]
