"""Cells that the compiler has no pattern for, and an LSTM to compare with, as unrolled ONNX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.generated import CLASSES, HIDDEN, INPUTS, STEPS
from model_generators.onnx.net import Net

#: From the names of an input row and of the states, h first, to those of the next states.
Step = Callable[[str, list[str]], list[str]]


def _weights(net: Any, *shape: int) -> str:
    return str(net.constant(net.random(*shape, scale=shape[-1] ** -0.5)))


def _products(net: Any, gates: int) -> Callable[[str, str], str]:
    rows = gates * HIDDEN
    w, r, bias = _weights(net, rows, INPUTS), _weights(net, rows, HIDDEN), _weights(net, rows)
    return lambda x, h: net.Add(net.Gemm(x, w, bias, transB=1), net.Gemm(h, r, transB=1))


def _lstm(net: Any) -> Step:
    products = _products(net, 4)

    def step(x: str, states: list[str]) -> list[str]:
        h, c = states
        i, f, g, o = net.Split(products(x, h), axis=1, num_outputs=4, outputs=4)
        c = net.Add(net.Mul(net.Sigmoid(f), c), net.Mul(net.Sigmoid(i), net.Tanh(g)))
        return [net.Mul(net.Sigmoid(o), net.Tanh(c)), c]

    return step


def _peephole_lstm(net: Any) -> Step:
    """Each gate also sees the cell state."""
    products = _products(net, 4)
    to_i, to_f, to_o = (_weights(net, HIDDEN) for _ in range(3))

    def gate(total: str, peephole: str, c: str) -> str:
        return str(net.Sigmoid(net.Add(total, net.Mul(peephole, c))))

    def step(x: str, states: list[str]) -> list[str]:
        h, c = states
        i, f, g, o = net.Split(products(x, h), axis=1, num_outputs=4, outputs=4)
        c = net.Add(net.Mul(gate(f, to_f, c), c), net.Mul(gate(i, to_i, c), net.Tanh(g)))
        return [net.Mul(gate(o, to_o, c), net.Tanh(c)), c]

    return step


def _fastgrnn(net: Any) -> Step:
    """The gate and the candidate share one pair of products, and differ by a bias."""
    products, gate_bias = _products(net, 1), _weights(net, HIDDEN)
    one, zeta, nu = map(net.constant, (1.0, 0.8, 0.1))

    def step(x: str, states: list[str]) -> list[str]:
        (h,) = states
        total = products(x, h)
        z = net.Sigmoid(net.Add(total, gate_bias))
        share = net.Add(net.Mul(zeta, net.Sub(one, z)), nu)
        return [net.Add(net.Mul(z, h), net.Mul(share, net.Tanh(total)))]

    return step


BASELINE = "LSTM"
#: By title: what makes the step, and the number of states.
CELLS: dict[str, tuple[Callable[[Any], Step], int]] = {
    BASELINE: (_lstm, 2),
    "Peephole LSTM": (_peephole_lstm, 2),
    "FastGRNN": (_fastgrnn, 1),
}


def network(title: str) -> Any:
    """A `Net` that runs the cell from a zero state, with a dense head on its last output."""
    make_step, count = CELLS[title]
    net = Net()
    x, step = net.input((STEPS, 1, INPUTS), name="x"), make_step(net)
    states = [net.constant(np.zeros((1, HIDDEN), np.float32)) for _ in range(count)]
    for time in range(STEPS):
        states = step(net.Gather(x, time), states)
    head = _weights(net, CLASSES, HIDDEN), _weights(net, CLASSES)
    net.output(net.Gemm(states[0], *head, transB=1))
    return net
