"""One step of each recurrent cell, in the operators that Keras and the converter write for it.

`step(x, state)` returns the next state, a tuple that starts with h. A state of None is the zero
state, whose products the converter folds away.
"""

from functools import partial

import numpy as np


def random_matrix(rng, rows, columns):
    """Rows differ in size, as trained ones do, so that per-channel scales differ too."""
    return rng.normal(size=(rows, columns)) * rng.uniform(0.5, 1.2, (rows, 1)) / np.sqrt(columns)


def random_bias(rng, size):
    return rng.normal(scale=0.3, size=size)


class Cell:
    gates = 1
    states = ("h",)
    ends_in_tanh = False

    def __init__(self, graph, rng, inputs, hidden, options):
        rows = self.gates * hidden
        self.graph, self.options = graph, options
        self.kernel = graph.constant(random_matrix(rng, rows, inputs))
        self.recurrent = graph.constant(random_matrix(rng, rows, hidden))
        self.bias = graph.constant(random_bias(rng, rows)) if options.bias else None
        self.add = partial(graph.binary, "ADD")
        self.mul = partial(graph.binary, "MUL")
        self.sigmoid = partial(graph.unary, "LOGISTIC")
        self.tanh = partial(graph.unary, "TANH")


class Rnn(Cell):
    @property
    def ends_in_tanh(self):
        return self.options.activation == "tanh"

    def step(self, x, state):
        fused = "NONE" if self.ends_in_tanh else "RELU"
        if state is None:
            h = self.graph.dense(x, self.kernel, self.bias, fused)
        else:
            from_x = self.graph.dense(x, self.kernel, self.bias)
            h = self.add(from_x, self.graph.dense(state[0], self.recurrent), fused)
        return (self.tanh(h) if self.ends_in_tanh else h,)


class Lstm(Cell):
    gates = 4
    states = ("h", "c")

    def step(self, x, state):
        graph = self.graph
        if state is None:
            # A copy, because a bias is quantised otherwise than an operand of ADD.
            gates = graph.dense(x, self.kernel, self.bias and graph.constant(self.bias.data))
        else:
            gates = self.add(graph.dense(x, self.kernel), graph.dense(state[0], self.recurrent))
            gates = self.add(gates, self.bias) if self.bias else gates
        i, f, g, o = graph.split(gates, 4)
        c = self.mul(self.sigmoid(i), self.tanh(g))
        if state is not None:
            c = self.add(self.mul(self.sigmoid(f), state[1]), c)
        return self.mul(self.sigmoid(o), self.tanh(c)), c


class Gru(Cell):
    gates = 3

    def __init__(self, graph, rng, inputs, hidden, options):
        super().__init__(graph, rng, inputs, hidden, options)
        self.one = graph.constant(1.0)
        self.splitter = {2: "SPLIT_V", 3: "STRIDED_SLICE"}[options.keras]
        self.recurrent_bias = None
        if not options.reset_after:
            gates, candidate = np.split(self.recurrent.data, [2 * hidden])
            self.recurrent, self.candidate = graph.constant(gates), graph.constant(candidate)
        elif options.bias:
            self.recurrent_bias = graph.constant(random_bias(rng, 3 * hidden))

    def step(self, x, state):
        graph = self.graph
        xz, xr, xn = graph.split(graph.dense(x, self.kernel, self.bias), 3)
        if state is None and self.recurrent_bias is None:
            return (self._blend(self.sigmoid(xz), xn, None),)

        h = state[0] if state else None
        if h is None:
            parts = np.split(np.tile(self.recurrent_bias.data, (x.shape[0], 1)), 3, axis=1)
            from_h = [graph.constant(part) for part in parts]
        else:
            product = graph.dense(h, self.recurrent, self.recurrent_bias)
            from_h = graph.split(product, 3 if self.options.reset_after else 2, self.splitter)
        z = self.sigmoid(self.add(xz, from_h[0]))
        r = self.sigmoid(self.add(xr, from_h[1]))
        if self.options.reset_after:
            hn = self.mul(r, from_h[2])
        else:
            hn = graph.dense(self.mul(r, h), self.candidate)
        return (self._blend(z, self.add(xn, hn), h),)

    def _blend(self, z, candidate, h):
        new = self.mul(self.graph.binary("SUB", self.one, z), self.tanh(candidate))
        return new if h is None else self.add(self.mul(z, h), new)


CELLS = {"gru": Gru, "lstm": Lstm, "rnn": Rnn}
