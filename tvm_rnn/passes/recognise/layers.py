"""Group the nodes into the layers that are reported and profiled."""

import re
from collections import Counter, defaultdict

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Layer, Node, Value, ancestors, descendants
from tvm_rnn.ops.scan import all_nodes


def label_layers(graph: Graph) -> Graph:
    """Give a named layer to every node that computes. Recognised cells already have a layer."""
    _label(graph)
    seen: Counter[str] = Counter()
    members: dict[Layer, list[Node]] = defaultdict(list)
    for node in all_nodes(graph):
        if node.layer:
            members[node.layer].append(node)
    for layer, nodes in members.items():
        layer.name_in_file = layer.name_in_file or _name_in_file(nodes)
        layer.name = f"{layer.kind}{'_' * layer.kind[-1].isdigit()}{seen[layer.kind]}"
        seen[layer.kind] += 1
    return graph


def _name_in_file(nodes: list[Node]) -> str | None:
    """The longest path that most of its operators share, or else the name of its first product."""
    nodes = sorted(nodes, key=lambda node: not isinstance(node.op, ops.Dense))
    names = list(dict.fromkeys(node.origin.name for node in nodes if node.origin))
    paths = Counter(name[: end.start()] for name in names for end in re.finditer("/|$", name))
    shared = (path for path, count in paths.items() if 2 * count > len(names))
    return max(shared, key=len, default="") or next(filter(None, names), None)


def _label(graph: Graph) -> None:
    for node in graph.nodes:
        if isinstance(node.op, ops.Scan):
            _label_loop(graph, node)
        elif node.layer is None and not isinstance(node.op, ops.Rearrangement):
            kind = "elementwise" if isinstance(node.op, ops.Elementwise) else node.op.caption
            node.layer = _inherited(node) or Layer(re.sub(r"[^a-z0-9]+", "_", kind.lower()))


def _inherited(node: Node) -> Layer | None:
    """An activation or a bias belongs to the layer before it, unless that is a cell."""
    if isinstance(node.op, ops.Dense):
        sources = node.inputs[2:]
    elif isinstance(node.op, ops.Elementwise):
        sources = node.inputs[::-1]
    else:
        return None
    sources = [x.node.inputs[0] if isinstance(x.op, ops.View) else x for x in sources]
    extensible = ops.Elementwise | ops.Dense | ops.Reduce
    layers = (x.node.layer for x in sources if isinstance(x.op, extensible))
    return next((layer for layer in layers if layer and not layer.hidden), None)


def _label_loop(graph: Graph, loop: Node) -> None:
    scan = ops.Scan.of(loop)
    step = scan.step
    if scan.states and not any(node.layer for node in step.nodes):
        hidden = max(state.shape[-1:] or (1,) for state in step.inputs[: scan.states])[0]
        cell = Layer("custom", hidden=hidden)
        for node in step.nodes:
            node.layer = cell
    _label(step)
    loops = {node for node in graph.nodes if isinstance(node.op, ops.Scan)}
    before = ancestors(loop.inputs[: scan.states], stop=loops)
    after = list(descendants((node for node in graph.nodes if node not in loops), loop.outputs))
    for layer in dict.fromkeys(node.layer for node in step.nodes):
        if layer and layer.hidden:
            layer.steps = scan.steps
            for side in (before, after):
                _adopt_steps(graph, layer, step, side)


def _adopt_steps(graph: Graph, cell: Layer, step: Graph, nodes: list[Node]) -> None:
    """Count as the cell's own any steps among `nodes`, which differ too much to be in its loop."""
    vectors: dict[object, set[Value]] = {
        ops.matrix_key(node): set()
        for node in step.nodes
        if isinstance(node.op, ops.Dense) and node.layer is cell
    }
    adopted: set[Node | None] = set()
    for node in nodes:
        follows = any(x.producer in adopted for x in node.inputs)
        if isinstance(node.op, ops.Dense) and ops.matrix_key(node) in vectors:
            vectors[ops.matrix_key(node)].add(node.inputs[0])
            adopted.add(node)
        elif isinstance(node.op, ops.Elementwise) and follows:
            adopted.add(node)
    named = {node.layer for node in adopted if node and node.layer and node.layer.hidden}
    for node in graph.nodes:
        if node in adopted or node.layer in named:
            node.layer = cell
    cell.steps += max(map(len, vectors.values()), default=0)
