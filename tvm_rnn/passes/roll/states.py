"""Carry once the states of a loop that are always equal.

A masked Keras layer has such a pair: its last output, and its hidden state.
"""

from collections.abc import Hashable

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Node, Value, rewriting
from tvm_rnn.ops.scan import ScanBuilder
from tvm_rnn.passes.roll.normalise import merge_duplicates


@rewriting
def merge_equal_states(_: Graph, node: Node, inputs: list[Value]) -> list[Value] | None:
    """Suppose that states which start alike stay so, and part those whose updates then differ."""
    if not isinstance(node.op, ops.Scan):
        return None
    scan = ScanBuilder.of(node, inputs)
    states = scan.states
    twins = _first_alike([s.initial.digest if s.initial.is_constant else s.initial for s in states])
    while len(set(twins)) < len(states):
        same = {state.current: states[k].current for state, k in zip(states, twins, strict=True)}
        outputs = merge_duplicates(ops.substitute(scan.step, same)).outputs
        if twins == (twins := _first_alike([*zip(twins, outputs, strict=False)])):
            scan.set_step_outputs(outputs)
            kept = sorted(set(twins))
            scan.states = [states[k] for k in kept]
            results = scan.build()
            return [results[kept.index(k)] for k in twins] + results[len(kept) :]
    return None


def _first_alike(keys: list[Hashable]) -> list[int]:
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, position) for position, key in enumerate(keys)]
