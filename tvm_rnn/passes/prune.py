"""Drop the states and sequences that no output depends on."""

from collections.abc import Sequence
from dataclasses import replace

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Model, Node, Value, first_change
from tvm_rnn.ops.scan import ScanBuilder


def prune(model: Model) -> Model:
    """Both in the loops, and between runs."""
    ports, results = len(model.inputs), len(model.outputs)
    inputs, outputs = model.graph.inputs, model.graph.outputs
    live: list[int] = []
    while True:
        graph = _prune_loops(
            Graph(inputs, outputs[:results] + [outputs[results + i] for i in live])
        )
        needed = [i for i, x in enumerate(inputs[ports:]) if _is_used(graph, x)]
        if needed == live:
            break
        live = needed
    graph = Graph(inputs[:ports] + [inputs[ports + i] for i in live], graph.outputs)
    return replace(model, graph=graph, initial_state=[model.initial_state[i] for i in live])


def _is_used(graph: Graph, value: Value) -> bool:
    return bool(graph.users[value]) or value in graph.outputs


def _prune_loops(graph: Graph) -> Graph:
    while pruned := first_change(graph, _prune_loop):
        graph = pruned
    return graph


def _prune_loop(graph: Graph, node: Node) -> Graph | None:
    if not isinstance(node.op, ops.Scan):
        return None
    scan, step = ScanBuilder.of(node), node.op.step
    live = _closure(step, len(scan.states), [_is_used(graph, y) for y in node.outputs])
    if len(live) == len(node.outputs):
        return None
    scan.emitted = [step.outputs[i] for i in live if i >= len(scan.states)]
    scan.states = [scan.states[i] for i in live if i < len(scan.states)]
    kept = [node.outputs[i] for i in live]
    return ops.substitute(graph, dict(zip(kept, scan.build(), strict=True)))


def _closure(step: Graph, states: int, used: Sequence[bool]) -> list[int]:
    """The results that are used, and the states from which they are computed."""
    live = {i for i, is_used in enumerate(used) if is_used}
    while True:
        part = Graph(step.inputs, [step.outputs[i] for i in live])
        read = {i for i in range(states) if _is_used(part, step.inputs[i])}
        if read <= live:
            return sorted(live)
        live |= read
