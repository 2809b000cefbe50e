"""The LSTM: c' = clip(f * c + i * g) and h' = o * act(c')."""

from __future__ import annotations

from tvm.relax.dpl import wildcard

from relay_patterns.parts import (
    CellPattern,
    Match,
    activation,
    clipped,
    either_order,
    gate,
    gate_sum,
)

_GATES = ("input", "forget", "candidate", "output")


def pattern() -> CellPattern:
    i, f, g, o = gate(), gate(), activation(gate_sum()), gate()
    c = either_order("add", either_order("multiply", i, g), either_order("multiply", f, wildcard()))
    h = either_order("multiply", o, activation(clipped(c) | c))
    return CellPattern("lstm", h, dict(zip(_GATES, (i, f, g, o), strict=True)), _objection)


def _objection(match: Match) -> str | None:
    vectors = match.vectors(match["output"])
    for name in _GATES:
        if not all(match.multiplies(match[name], vector) for vector in vectors):
            return f"the {name} gate reads other vectors than the output gate"
    return None
