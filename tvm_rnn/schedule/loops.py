"""Keep sequences out of memory: join stacked loops, and store only what is read afterwards."""

from __future__ import annotations

import numpy as np

from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Graph, Node, Value, ancestors, constant
from tvm_rnn.ir.layout import Layout
from tvm_rnn.ir.scan import Scan
from tvm_rnn.roll.rowwise import loop_over_rows, push_consumers


def optimise_loops(graph: Graph) -> Graph:
    graph = push_consumers(loop_over_rows(push_consumers(graph)))
    for transform in (_fuse, _trim):
        while changed := next(
            filter(None, (transform(graph, node) for node in graph.nodes if node.op == "scan")),
            None,
        ):
            graph = changed
    return graph


def _within_trip(layout: Layout, row: Value, trip: int) -> Layout | None:
    """A view of a sequence as a view of one row, if it reads that row only."""
    local = Layout(layout.shape, layout.strides, layout.offset - trip * row.size)
    indices = local.indices()
    return local if indices.min() >= 0 and indices.max() < row.size else None


def _fuse(graph: Graph, second: Node) -> Graph | None:
    """Join a loop to an earlier one whose rows it reads in the order in which they are made."""
    for first in dict.fromkeys(x.node for x in second.inputs if x.op == "scan"):
        a, b = Scan.of(first), Scan.of(second)
        rows = dict(zip(first.outputs[len(a.states) :], a.emitted, strict=True))
        others = [state.initial for state in b.states]
        others += [outer for outer in b.captured.values() if outer not in rows]
        if a.steps != b.steps or first in ancestors(others):
            continue
        if (direct := _direct_reads(b, rows)) is None:
            continue
        b.set_step_outputs(ops.substitute(b.step, direct).outputs)
        joined = Scan(a.steps, a.states + b.states, a.captured | b.captured, a.emitted + b.emitted)
        old = [
            *first.outputs[: len(a.states)],
            *second.outputs[: len(b.states)],
            *first.outputs[len(a.states) :],
            *second.outputs[len(b.states) :],
        ]
        return ops.substitute(graph, dict(zip(old, joined.build(), strict=True)))
    return None


def _direct_reads(reader: Scan, rows: dict[Value, Value]) -> dict[Value, Value] | None:
    """For each of the loop's views of these sequences, the same view of the current row."""
    step, direct = reader.step, {}
    for inner, outer in reader.captured.items():
        if outer not in rows:
            continue
        row = rows[outer]
        if inner in step.outputs or any(user.op != "view" for user in step.users[inner]):
            return None
        for view in step.users[inner]:
            layout = view.attrs["layout"]
            local = _within_trip(layout, row, 0)
            if local is None or (reader.steps > 1 and layout.step != row.size):
                return None
            direct[view.output] = ops.view(row, local)
    return direct


def _trim(graph: Graph, node: Node) -> Graph | None:
    """Drop one sequence that is unused, or of which only the last row is used."""
    scan = Scan.of(node)
    finals, sequences = node.outputs[: len(scan.states)], node.outputs[len(scan.states) :]
    for position, (sequence, row) in enumerate(zip(sequences, scan.emitted, strict=True)):
        views = graph.users[sequence]
        if sequence in graph.outputs or any(view.op != "view" for view in views):
            continue
        layouts = [_within_trip(view.attrs["layout"], row, scan.steps - 1) for view in views]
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
