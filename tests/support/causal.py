"""Causal layers beyond the GRU and LSTM. Each maps a sequence to one of `hidden` features."""

from dataclasses import dataclass

import numpy as np

from tests.support.writers import Writer, writer_of

_ORDER = 3  # of a state space


def zeros(g, x, *shape):
    return np.zeros((x.shape[1 - g.axis], *shape), np.float32)


def projections(g, x, *widths):
    layers = [g.linear(x.shape[-1], width) for width in widths]
    return lambda x: [layer(x) for layer in layers]


def silu(g, x):
    return x * g.apply("sigmoid", x)


def min_gru(g, x, hidden):
    gate, candidate = g.linear(x.shape[-1], hidden), g.linear(x.shape[-1], hidden)

    def step(h, z, new):
        h = (1 - z) * h + z * new
        return h, h

    def project(x):
        return [g.apply("sigmoid", gate(x)), candidate(x)]

    return g.recur(step, [zeros(g, x, hidden)], x, project)


def min_lstm(g, x, hidden):
    """With a learned initial state."""

    def step(h, f, i, new):
        f, i = g.apply("sigmoid", f), g.apply("sigmoid", i)
        h = f / (f + i) * h + i / (f + i) * new
        return h, h

    first = zeros(g, x, hidden) + g.random(hidden)
    return g.recur(step, [first], x, projections(g, x, *[hidden] * 3))


def s4d_real(g, x, hidden):
    a, b, c = g.random(hidden, _ORDER, low=0.5, high=0.95), *g.random(2, hidden, _ORDER)

    def step(h, u):
        h = a * h + b * g.expand(u, -1)
        return g.sum(h * c, -1), h

    return g.recur(step, [zeros(g, x, hidden, _ORDER)], x, projections(g, x, hidden))


def _rotation(g, *shape):
    radius, angle = g.random(*shape, low=0.6, high=0.95), g.random(*shape)
    return radius * np.cos(angle), radius * np.sin(angle)


def s4d(g, x, hidden):
    """Only the real part takes the input, so the imaginary one starts a step later."""
    (cos, sin), (c_re, c_im), skip = (
        _rotation(g, hidden, _ORDER),
        g.random(2, hidden, _ORDER),
        g.random(hidden),
    )

    def step(re, im, u):
        re, im = cos * re - sin * im + g.expand(u, -1), cos * im + sin * re
        return g.sum(re * c_re - im * c_im, -1) + skip * u, re, im

    return g.recur(step, [zeros(g, x, hidden, _ORDER)] * 2, x, projections(g, x, hidden))


def lru(g, x, hidden):
    (cos, sin), readout = _rotation(g, hidden), g.linear(2 * hidden, hidden)

    def step(re, im, u, v):
        re, im = cos * re - sin * im + u, cos * im + sin * re + v
        return readout(g.concat([re, im], -1)), re, im

    return g.recur(step, [zeros(g, x, hidden)] * 2, x, projections(g, x, hidden, hidden))


def mamba(g, x, hidden):
    u, gate = projections(g, x, hidden, hidden)(x)
    u = silu(g, g.causal_conv(u, g.random(4, hidden)))
    a = g.random(hidden, _ORDER, low=-2, high=-0.2)
    selection = projections(g, u, hidden, _ORDER, _ORDER)

    def project(u):
        delta, b, c = selection(u)
        delta = g.expand(g.apply("log", 1 + g.apply("exp", delta)), -1)
        return [g.apply("exp", delta * a), delta * g.expand(b, -2) * g.expand(u, -1), c]

    def step(h, decay, new, c):
        h = decay * h + new
        return g.sum(h * g.expand(c, -2), -1), h

    return (g.recur(step, [zeros(g, x, hidden, _ORDER)], u, project) + u) * silu(g, gate)


def rwkv(g, x, hidden):
    """Version 4: a token shift, and a weighted mean that is kept stable by a running maximum."""
    mix, before = g.random(x.shape[-1], low=0), g.delayed(x, 1)
    x = x * mix + before * (1 - mix)
    bonus, decay = g.random(hidden), g.random(hidden, high=-0.1)

    def weighted(top, bottom, peak, k, v):
        largest = g.apply("max", peak, k)
        old, new = g.apply("exp", peak - largest), g.apply("exp", k - largest)
        return old * top + new * v, old * bottom + new, largest

    def step(top, bottom, peak, r, k, v):
        above, below, _ = weighted(top, bottom, peak, bonus + k, v)
        y = g.apply("sigmoid", r) * (above / below)
        return y, *weighted(top, bottom, peak + decay, k, v)

    states = [zeros(g, x, hidden), zeros(g, x, hidden), zeros(g, x, hidden) - 8]
    return g.recur(step, states, x, projections(g, x, *[hidden] * 3))


def token_shift(g, x, hidden):
    """The input of the step before is a state of the loop."""
    mix, key = g.random(x.shape[-1], low=0), g.linear(x.shape[-1], hidden)
    decay = g.random(hidden, low=0.5, high=0.9)

    def step(before, h, row):
        h = decay * h + key(before + (row - before) * mix)
        return g.apply("tanh", h), row, h

    return g.recur(step, [zeros(g, x, x.shape[-1]), zeros(g, x, hidden)], x)


def qrnn(g, x, hidden):
    x = g.concat([g.delayed(x, 1), x], -1)
    gates = g.linear(x.shape[-1], 3 * hidden)

    def project(x):
        y = gates(x)
        z, f, o = (g.slice(y, -1, k * hidden, (k + 1) * hidden) for k in range(3))
        return [g.apply("tanh", z), g.apply("sigmoid", f), g.apply("sigmoid", o)]

    def step(c, z, f, o):
        c = f * c + (1 - f) * z
        return o * c, c

    return g.recur(step, [zeros(g, x, hidden)], x, project)


def sru(g, x, hidden):
    peep_f, peep_r = g.random(2, hidden)

    def step(c, new, f, r, skip):
        f, r = g.apply("sigmoid", f + peep_f * c), g.apply("sigmoid", r + peep_r * c)
        c = f * c + (1 - f) * new
        return r * c + (1 - r) * skip, c

    return g.recur(step, [zeros(g, x, hidden)], x, projections(g, x, *[hidden] * 4))


def linear_attention(g, x, hidden):
    def step(memory, total, q, k, v):
        q, k = g.apply("sigmoid", q), g.apply("sigmoid", k)
        memory, total = memory + g.expand(k, -1) * g.expand(v, -2), total + k
        y = g.sum(g.expand(q, -1) * memory, -2) / g.expand(g.sum(q * total, -1), -1)
        return y, memory, total

    states = [zeros(g, x, _ORDER, hidden), zeros(g, x, _ORDER)]
    return g.recur(step, states, x, projections(g, x, _ORDER, _ORDER, hidden))


def delta_rule(g, x, hidden):
    def step(memory, q, k, v):
        k = g.expand(g.apply("tanh", k) * 0.5, -1)
        memory = 0.9 * memory + k * g.expand(v - g.sum(memory * k, -2), -2)
        return g.sum(g.expand(q, -1) * memory, -2), memory

    states = [zeros(g, x, _ORDER, hidden)]
    return g.recur(step, states, x, projections(g, x, _ORDER, _ORDER, hidden))


def _average(h, u):
    h = 0.8 * h + 0.2 * u
    return h, h


def ema(g, x, hidden):
    return g.recur(_average, [zeros(g, x, hidden)], x, projections(g, x, hidden))


def ema_from_first(g, x, hidden):
    """It starts at its first input, as in PCEN."""
    (x,) = projections(g, x, hidden)(x)
    return x - g.recur(_average, [g.take(x, 0)], x) * 0.5


def resonator(g, x, hidden):
    """Its state of two steps ago is only handed on."""
    cos, sin = _rotation(g, hidden)

    def step(last, older, u):
        y = cos * last - (cos * cos + sin * sin) / 2 * older + g.apply("sin", u)
        return y, y, last

    return g.recur(step, [zeros(g, x, hidden)] * 2, x, projections(g, x, hidden))


def running_sum(g, x, hidden):
    def step(total, u):
        total = total + u
        return total, total

    return g.recur(step, [zeros(g, x, hidden)], x, projections(g, x, hidden))


def cumsum(g, x, hidden):
    """A weighted mean of the steps so far, and a sum over the features that is no recurrence."""
    k, v = projections(g, x, hidden, hidden)(x)
    k = g.cumsum(g.apply("sigmoid", k), 2)
    return g.cumsum(k * v, g.axis, exclusive=1) / g.cumsum(k, g.axis)


def elman(g, x, hidden):
    feedback = g.linear(hidden, hidden)

    def step(h, u):
        h = g.apply("tanh", u + feedback(h))
        return h, h

    return g.recur(step, [zeros(g, x, hidden)], x, projections(g, x, hidden))


_ALL = (min_gru, min_lstm, s4d_real, s4d, lru, mamba, rwkv, token_shift, qrnn, sru)
_ALL += (linear_attention, delta_rule, ema, ema_from_first, resonator, running_sum, cumsum, elman)
LAYERS = {layer.__name__: layer for layer in _ALL}


def _block(g, layer, x):
    """With a layer norm in front, and a gate and a residual behind."""
    width = x.shape[-1]
    centred = x - g.expand(g.sum(x, -1), -1) * (1 / width)
    spread = g.apply("sqrt", g.expand(g.sum(centred * centred, -1), -1) * (1 / width) + 0.1)
    y = layer(g, centred / spread * g.random(width), width)
    return x + y * silu(g, g.linear(width, width)(x))


@dataclass
class Causal:
    """A model that `causal_model` wrote."""

    writer: Writer
    content: bytes
    shape: tuple

    def reference(self, x):
        return self.writer.reference(self.content, [x])


def causal_model(
    layers, form, *, steps=8, batch=1, width=4, hidden=5, axis=1, hoisted=True, last=False
):
    """`layers` names one layer, or several for a stack of blocks. `steps` changes no weight."""
    g = writer_of(form, axis, hoisted)
    shape = (batch, steps, width) if axis else (steps, batch, width)
    x, names = g.input("x", shape), layers.split()
    if len(names) == 1:
        x = LAYERS[layers](g, x, hidden)
    else:
        x = g.linear(width, hidden)(x)
        for name in names:
            x = _block(g, LAYERS[name], x)
    y = g.linear(hidden, 3)(g.take(x, -1) if last else x)
    return Causal(g, g.content([y]), shape)
