"""The LSTM: c' = clip(f * c + i * g) and h' = o * act(c')."""

from tvm.relax.dpl import wildcard

from relay_patterns.parts import (
    CellPattern,
    Match,
    Pattern,
    activation,
    clipped,
    constant,
    either_order,
    gate,
    gate_sum,
    op,
    stateless_sum,
)


def patterns() -> list[CellPattern]:
    return [recurrent(), _single_step()]


def recurrent() -> CellPattern:
    i, f, g, o = gate(), gate(), activation(gate_sum()), gate()
    c = either_order("add", either_order("multiply", i, g), either_order("multiply", f, wildcard()))
    return _row(i, f, g, o, clipped(c) | c)


def _single_step() -> CellPattern:
    """With a zero state folded in: h = o * act(i * g)."""
    i, f, o = (op("sigmoid", stateless_sum()) for _ in range(3))
    g = activation(stateless_sum())
    c = either_order("multiply", i, g)
    return _row(i, f, g, o, either_order("add", c, either_order("multiply", f, constant())) | c)


def _row(i: Pattern, f: Pattern, g: Pattern, o: Pattern, c: Pattern) -> CellPattern:
    h = either_order("multiply", o, activation(c))
    gates = {"input_gate": i, "forget_gate": f, "candidate": g, "output_gate": o}
    return CellPattern("lstm", h, gates, {"cell_state": c, "hidden_state": h}, _objection)


def _objection(match: Match) -> str | None:
    vectors = match.vectors(match["output_gate"])
    for name in ("input_gate", "forget_gate", "candidate"):
        if name in match and not all(match.multiplies(match[name], vector) for vector in vectors):
            return f"the {name.replace('_', ' ')} reads other vectors than the output gate"
    return None
