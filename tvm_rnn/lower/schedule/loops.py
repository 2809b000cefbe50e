"""Keep sequences out of memory: join stacked loops, and store only what is read afterwards."""

from __future__ import annotations

import itertools

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Node, Value, ancestors, constant, first_change
from tvm_rnn.lower.schedule.consumers import push_consumers
from tvm_rnn.lower.schedule.rows import loop_over_rows
from tvm_rnn.ops.scan import ScanBuilder, all_nodes
from tvm_rnn.passes.roll.rowwise import pull_producers

#: Each move and each join rebuilds the graph. This bounds the nodes rebuilt in all, which only a
#: model of a thousand operators or more can reach.
_MAX_REBUILT = 1_000_000


def optimise_loops(graph: Graph) -> Graph:
    turns = itertools.repeat(True, _MAX_REBUILT // max(len([*all_nodes(graph)]), 1))
    graph = loop_over_rows(pull_producers(push_consumers(graph, turns)))
    graph = push_consumers(graph, turns)
    while next(turns, False) and (fused := first_change(graph, _fuse)):
        graph = push_consumers(fused, turns)  # an operator on both loops' results can now move too
    graph = _without_unused_rows(graph)
    while trimmed := first_change(graph, _trim):
        graph = trimmed
    return graph


def _fuse(graph: Graph, second: Node) -> Graph | None:
    """Join a loop to an earlier one whose rows it reads in the order in which they are made."""
    if not isinstance(second.op, ops.Scan):
        return None
    for first in dict.fromkeys(x.node for x in second.inputs if isinstance(x.op, ops.Scan)):
        a, b = ScanBuilder.of(first), ScanBuilder.of(second)
        rows = ScanBuilder.rows_of(first)
        others = [state.initial for state in b.states]
        others += [outer for outer in b.captured.values() if outer not in rows]
        if a.steps != b.steps or first in ancestors(others):
            continue
        if not b.read_directly(rows):
            continue
        joined = ScanBuilder(
            a.steps, a.states + b.states, a.captured | b.captured, a.emitted + b.emitted
        )
        old = [
            *first.outputs[: len(a.states)],
            *second.outputs[: len(b.states)],
            *first.outputs[len(a.states) :],
            *second.outputs[len(b.states) :],
        ]
        return ops.substitute(graph, dict(zip(old, joined.build(), strict=True)))
    return None


def _without_unused_rows(graph: Graph) -> Graph:
    """Each operator that moved into a loop left a sequence behind. This drops all in one walk."""
    outputs, replaced = set(graph.outputs), dict[Value, Value]()
    for node in graph.nodes:
        inputs = [replaced.get(x, x) for x in node.inputs]
        old = node.outputs
        if isinstance(node.op, ops.Scan):
            rows = {
                y: row
                for y, row in ScanBuilder.rows_of(node).items()
                if graph.users[y] or y in outputs
            }
            scan = ScanBuilder.of(node, inputs)
            scan.emitted = list(rows.values())
            old, new = [*old[: len(scan.states)], *rows], scan.build()
        else:
            new = old if inputs == node.inputs else ops.rebuild(node, inputs) or node.clone(inputs)
        replaced.update(zip(old, new, strict=True))
    return Graph(graph.inputs, [replaced.get(y, y) for y in graph.outputs])


def _trim(graph: Graph, node: Node) -> Graph | None:
    """Drop one sequence that is unused, or of which only the last row is used."""
    if not isinstance(node.op, ops.Scan):
        return None
    scan = ScanBuilder.of(node)
    finals, sequences = node.outputs[: len(scan.states)], node.outputs[len(scan.states) :]
    for position, (sequence, row) in enumerate(zip(sequences, scan.emitted, strict=True)):
        views = graph.users[sequence]
        if sequence in graph.outputs or any(not isinstance(view.op, ops.View) for view in views):
            continue
        layouts = [ops.View.of(view).layout.within(row.size, scan.steps - 1) for view in views]
        if None in layouts:
            continue
        del scan.emitted[position], sequences[position]
        updates = [state.update for state in scan.states]
        if views and row not in updates:
            scan.add_state(constant(np.zeros(row.shape, row.dtype))).update = row
            updates.append(row)
        results = scan.build()
        replaced = dict(zip(finals, results, strict=False))
        replaced.update(zip(sequences, results[len(scan.states) :], strict=True))
        for view, layout in zip(views, layouts, strict=True):
            assert layout is not None
            replaced[view.output] = ops.view(results[updates.index(row)], layout)
        return ops.substitute(graph, replaced)
    return None
