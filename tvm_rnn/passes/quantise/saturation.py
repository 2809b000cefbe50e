"""Find the tensors of a quantised model that some data take beyond their calibrated range."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from tvm_rnn.ir.graph import Array, Model, Value
from tvm_rnn.ops.scan import all_nodes
from tvm_rnn.passes.quantise.affine import Affine
from tvm_rnn.passes.quantise.formats import Format
from tvm_rnn.passes.quantise.samples import Samples
from tvm_rnn.passes.quantise.simulate import simulate, typical_runs

#: What `Affine.at` puts behind the operator that saturates.
_AFTERWARDS = ("view", "cast", "minimum", "maximum", "multiply")
#: A result that ends just where its range does, such as a tanh, may be rounded past it.
_SLACK = 2


def mark(stored: Value, form: Affine, target: Format, title: str) -> None:
    """Note on the operator that saturates `stored` which values it would be wrong to cut."""
    while stored.op in _AFTERWARDS:
        stored = stored.node.inputs[0]
    if target.bits and stored.op in ("saturate", "convert"):
        limit = 2 ** (stored.node.attrs.get("bits", target.bits) - 1) + _SLACK
        low, high = ((end - target.zero_point) * target.scale for end in target.limits)
        # A limit of the model's own, as in a ReLU, cuts what it should.
        ends = (
            -limit if form.low < low - _SLACK * target.scale else -np.inf,
            limit if form.high > high + _SLACK * target.scale else np.inf,
        )
        stored.node.attrs.setdefault("calibrated", (title, *ends))


def saturated_shares(model: Model, samples: Samples) -> dict[str, float]:
    """For each tensor that saturates, the share of its values that do."""
    watched: dict[Value, list[tuple[str, float, float]]] = defaultdict(list)
    for node in all_nodes(model.graph):
        if "calibrated" in node.attrs:
            watched[node.inputs[0]].append(node.attrs["calibrated"])
    beyond, seen = Counter[tuple[Value, str]](), Counter[Value]()

    def observe(_held_out: Array, value: Value, array: Array) -> None:
        seen[value] += array.size
        for title, low, high in watched.get(value, ()):
            beyond[value, title] += int(((array < low) | (array > high)).sum())

    for _ in simulate(model, samples, typical_runs(model, samples), observe):
        pass
    shares = sorted((count / seen[value], title) for (value, title), count in beyond.items())
    return {title: share for share, title in shares if share}
