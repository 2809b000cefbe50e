"""Find the tensors of a quantised model that some data take beyond their calibrated range."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Array, Model, Value
from tvm_rnn.ops.scan import all_nodes
from tvm_rnn.passes.quantise.affine import Affine
from tvm_rnn.passes.quantise.formats import Format
from tvm_rnn.passes.quantise.samples import Samples
from tvm_rnn.passes.quantise.simulate import simulate, typical_runs

#: What `Affine.at` puts behind the operator that saturates.
_AFTERWARDS = ops.View | ops.Cast | ops.Extreme | ops.Multiply
#: A result that ends just where its range does, such as a tanh, may be rounded past it.
_SLACK = 2


def mark(stored: Value, form: Affine, target: Format, title: str) -> None:
    """Note on the operator that saturates `stored` which values it would be wrong to cut."""
    while isinstance(stored.op, _AFTERWARDS):
        stored = stored.node.inputs[0]
    if target.bits and isinstance(stored.op, ops.Saturating) and not stored.op.calibrated:
        bits = stored.op.bits if isinstance(stored.op, ops.Saturate) else target.bits
        limit = 2 ** (bits - 1) + _SLACK
        low, high = ((end - target.zero_point) * target.scale for end in target.limits)
        # A limit of the model's own, as in a ReLU, cuts what it should.
        ends = (
            -limit if form.low < low - _SLACK * target.scale else -np.inf,
            limit if form.high > high + _SLACK * target.scale else np.inf,
        )
        stored.node.op = replace(stored.op, calibrated=ops.Calibrated(title, *ends))


def saturated_shares(model: Model, samples: Samples) -> dict[str, float]:
    """For each tensor that saturates, the share of its values that do."""
    watched: dict[Value, list[ops.Calibrated]] = defaultdict(list)
    for node in all_nodes(model.graph):
        if isinstance(node.op, ops.Saturating) and node.op.calibrated:
            watched[node.inputs[0]].append(node.op.calibrated)
    beyond, seen = Counter[tuple[Value, str]](), Counter[Value]()

    def observe(_held_out: Array, value: Value, array: Array) -> None:
        seen[value] += array.size
        for title, low, high in watched.get(value, ()):
            beyond[value, title] += int(((array < low) | (array > high)).sum())

    for _ in simulate(model, samples, typical_runs(model, samples), observe):
        pass
    shares = sorted((count / seen[value], title) for (value, title), count in beyond.items())
    return {title: share for share, title in shares if share}
