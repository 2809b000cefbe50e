"""Group the nodes into the layers that are reported and profiled."""

from __future__ import annotations

import re

from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Graph, Layer, Node, Value, ancestors


def label_layers(graph: Graph) -> None:
    """Give a layer to every node that computes. Those of recognised cells already have one."""
    for node in graph.nodes:
        if node.op == "scan":
            _label_loop(node)
        elif node.layer is None and node.op not in ("view", "concat"):
            kind = "elementwise" if node.op in ops.ELEMENTWISE else node.attrs.get("role", node.op)
            node.layer = _inherited(node) or Layer(re.sub(r"[^a-z0-9]+", "_", kind.lower()))


def _inherited(node: Node) -> Layer | None:
    """An activation or a bias belongs to the layer before it, unless that is a cell."""
    if node.op == "dense":
        sources = node.inputs[2:]
    elif node.op in ops.ELEMENTWISE:
        sources = node.inputs[::-1]
    else:
        return None
    producers = (x.node.inputs[0].producer if x.op == "view" else x.producer for x in sources)
    layers = (p.layer for p in producers if p and p.op in (*ops.ELEMENTWISE, "dense", "reduce"))
    return next((layer for layer in layers if layer and not layer.hidden), None)


def _label_loop(loop: Node) -> None:
    step = loop.attrs["step"]
    if loop.attrs["states"] and not any(node.layer for node in step.nodes):
        hidden = max(state.shape[-1:] or (1,) for state in step.inputs[: loop.attrs["states"]])[0]
        cell = Layer("custom", hidden=hidden)
        for node in step.nodes:
            node.layer = cell
    label_layers(step)
    for node in step.nodes:
        if node.layer and node.layer.hidden:
            node.layer.steps = loop.attrs["steps"]
    for cell in dict.fromkeys(node.layer for node in step.nodes):
        if cell and cell.hidden:
            _adopt_first_steps(loop, cell)


def _adopt_first_steps(loop: Node, cell: Layer) -> None:
    """Count as the cell's own any steps before the loop that differ too much to be part of it."""
    vectors: dict[object, set[Value]] = {
        node.inputs[1].digest: set()
        for node in loop.attrs["step"].nodes
        if node.op == "dense" and node.layer is cell
    }
    initial = loop.inputs[: loop.attrs["states"]]
    adopted: set[Node | None] = set()
    for node in ancestors(initial, stop={n for n in ancestors(initial) if n.op == "scan"}):
        if node.op == "dense" and node.inputs[1].digest in vectors:
            vectors[node.inputs[1].digest].add(node.inputs[0])
        elif not any(x.producer in adopted for x in node.inputs) or node.op == "dense":
            continue
        adopted.add(node)
        node.layer = cell
    cell.steps += max(map(len, vectors.values()), default=0)
