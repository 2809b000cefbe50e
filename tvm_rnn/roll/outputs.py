"""Move into a loop the requantisations that bring its steps to one scale before they are stacked."""

from __future__ import annotations

import numpy as np

from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Graph, Node, Value
from tvm_rnn.ir.layout import Layout
from tvm_rnn.ir.scan import Scan
from tvm_rnn.roll.match import UNCHANGED, Instance, merge_instances


def absorb_requantisations(graph: Graph) -> Graph:
    while changed := next(filter(None, (_absorb(graph, node) for node in graph.nodes)), None):
        graph = changed
    return graph


def _absorb(graph: Graph, join: Node) -> Graph | None:
    if join.op != "concat":
        return None
    parts = [ops.unreshaped(part) for part in join.inputs]
    converts = [part.node if part.op == "convert" else None for part in parts]
    rows = [node.inputs[0] if node else part for node, part in zip(converts, parts, strict=True)]
    sequences = {row.node.inputs[0] if row.op == "view" else None for row in rows}
    example = next(filter(None, converts), None)
    if example is None or len(sequences) > 1 or (sequence := sequences.pop()) is None:
        return None
    if sequence.op != "scan" or sequence not in Scan.sequences(sequence.node):
        return None
    scan = Scan.of(sequence.node)
    emitted = scan.emitted[Scan.sequences(sequence.node).index(sequence)]
    layouts: list[Layout] = [row.node.attrs["layout"] for row in rows]
    trips, starts = np.divmod([layout.offset for layout in layouts], emitted.size)
    whole_rows = all(layout.is_packed and layout.size == emitted.size for layout in layouts)
    if not whole_rows or starts.any() or sorted(trips) != list(range(scan.steps)):
        return None

    instances = [Instance.of(node) if node else UNCHANGED for node in converts]
    in_time_order = [instances[k] for k in np.argsort(trips)]
    operand = ops.reshape(emitted, example.output.shape)
    scan.emitted.append(merge_instances(example, [operand], in_time_order))
    *results, converted = scan.build()
    replaced: dict[Value, Value] = dict(zip(sequence.node.outputs, results, strict=True))
    moved = [
        ops.reshape(ops.view(converted, layout), part.shape)
        for layout, part in zip(layouts, join.inputs, strict=True)
    ]
    return ops.substitute(graph, {**replaced, join.output: ops.concat(moved, join.attrs["axis"])})
