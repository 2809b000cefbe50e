"""Move operators that treat every row of a sequence alike into the loop beside them.

That gives a cell back the input product which an exporter hoisted, and it spares the memory of a
whole sequence between the operator and the loop.
"""

from __future__ import annotations

from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Graph, Node, Value, rewrite
from tvm_rnn.ir.layout import Layout
from tvm_rnn.ir.scan import Scan

#: A dense layer with more rows gets a loop of its own, so that its sums need scratch for only one.
_MOST_ROWS_AT_ONCE = 4


def _is_rowwise(node: Node) -> bool:
    """Whether the node maps each row of its first input to a row of its result."""
    if node.op in ("dense", "softmax"):
        return all(x.is_constant for x in node.inputs[1:])
    return False


def _with_width(layout: Layout, old: int, new: int) -> Layout | None:
    """The same choice of whole rows, from a tensor whose rows have another length."""
    *outer, inner = layout.strides or (0,)
    if layout.shape[-1:] != (old,) or (old > 1 and inner != 1):
        return None
    if any(n % old for n in (*outer, layout.offset, layout.step)):
        return None
    return Layout(
        (*layout.shape[:-1], new),
        (*(stride // old * new for stride in outer), 1),
        layout.offset // old * new,
        layout.step // old * new,
        layout.steps,
    )


def pull_producers(graph: Graph) -> Graph:
    """Compute a loop's input sequence one step at a time, inside the loop."""

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op != "scan":
            return None
        scan = Scan.of(node, inputs)
        old = dict(zip(scan.captured, node.inputs[len(scan.states) :], strict=True))
        for inner, outer in old.items():
            users = graph.users[outer]
            shared = len(users) > 1 and (outer.op == "dense" or any(u.op != "scan" for u in users))
            if not shared and outer not in graph.outputs and _pull(scan, inner):
                pulled.append(node)
        return scan.build() if node in pulled else None

    while True:
        pulled: list[Node] = []
        graph = rewrite(graph, rule)
        if not pulled:
            return graph


def _pull(scan: Scan, inner: Value) -> bool:
    step, outer = scan.step, scan.captured[inner]
    views = step.users[inner]
    if outer.producer is None or inner in step.outputs or any(v.op != "view" for v in views):
        return False
    computed: dict[Layout, Value] = {}
    replaced = {}
    for view in views:
        layout = view.attrs["layout"]
        if not layout.step or layout.size * scan.steps > outer.size:
            return False
        if (part := _part_inside(scan, outer.node, layout, computed)) is None:
            return False
        replaced[view.output] = part
    scan.set_step_outputs(ops.substitute(step, replaced).outputs)
    return True


def _part_inside(
    scan: Scan, node: Node, layout: Layout, computed: dict[Layout, Value]
) -> Value | None:
    """Compute inside the loop what `layout` takes from the node's result."""
    if node.op in ops.ELEMENTWISE:
        if layout not in computed:
            operands = [
                ops.reshape(x, ())
                if x.is_constant and x.size == 1
                else scan.read(ops.broadcast(x, node.output.shape), layout)
                for x in node.inputs
            ]
            (computed[layout],) = node.clone(operands, layout.shape)
        return computed[layout]
    if not _is_rowwise(node) or not layout.shape:
        return None
    x, width = node.inputs[0], node.output.shape[-1]
    start = layout.offset % width
    stop = start + layout.shape[-1]
    if stop > width or (stop - start > 1 and layout.strides[-1] != 1):
        return None
    rows = Layout(
        (*layout.shape[:-1], width),
        (*layout.strides[:-1], 1),
        layout.offset - start,
        layout.step,
        layout.steps,
    )
    if (source := _with_width(rows, width, x.shape[-1])) is None:
        return None
    if rows not in computed:
        (computed[rows],) = node.clone([scan.read(x, source), *node.inputs[1:]], rows.shape)
    return ops.slice_axis(computed[rows], -1, slice(start, stop))


def push_consumers(graph: Graph) -> Graph:
    """Apply an operator on a loop's output sequence to each step, inside the loop."""
    while moved := next(filter(None, (_push(graph, node) for node in graph.nodes)), None):
        graph = moved
    return graph


def _push(graph: Graph, node: Node) -> Graph | None:
    variable = [x for x in node.inputs if not x.is_constant]
    if node.op in ops.ELEMENTWISE:
        alike = all(x.shape[-1:] in ((), (x.size,)) for x in node.inputs if x.is_constant)
        if not alike or len(set(variable)) != 1 or variable[0].shape != node.output.shape:
            return None
    elif not _is_rowwise(node) or not variable:
        return None
    if not node.output.shape:
        return None

    # Views that only reorder whole rows can follow the operator instead of preceding it.
    source, layouts = variable[0], []
    old, new = source.shape[-1], node.output.shape[-1]
    while source.op == "view" and source.node.inputs[0].size == source.size:
        layouts.append(_with_width(source.node.attrs["layout"], old, new))
        source = source.node.inputs[0]
    if source.op != "scan" or None in layouts or source.shape[1:][-1:] != (old,):
        return None
    scan = Scan.of(source.node)
    position = source.node.outputs.index(source) - len(scan.states)
    if position < 0:
        return None

    row = scan.emitted[position]
    operands = [
        row if not x.is_constant else x if node.op == "dense" else ops.reshape(x, x.shape[-1:])
        for x in node.inputs
    ]
    scan.emitted += node.clone(operands, (*row.shape[:-1], new))
    *results, result = scan.build()
    for layout in reversed(layouts):
        assert layout is not None
        result = ops.view(result, layout)
    replaced = dict(zip(source.node.outputs, results, strict=True))
    return ops.substitute(graph, {**replaced, node.output: result})


def loop_over_rows(graph: Graph) -> Graph:
    """Give a loop to each dense layer with many rows that has not joined one."""

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if node.op != "dense" or not _is_rowwise(node) or (node.layer and node.layer.hidden):
            return None
        if any(
            user.op == "dense" and user.inputs[2] is node.output
            for user in graph.users[node.output]
        ):
            return None
        x, width = inputs[0], node.output.shape[-1]
        scan = Scan(node.output.size // width)
        if scan.steps <= _MOST_ROWS_AT_ONCE:
            return None
        row = scan.read(x, Layout.per_step(x.shape[-1:], scan.steps))
        scan.emitted = node.clone([row, *inputs[1:]], (width,))
        return [ops.reshape(scan.build()[0], node.output.shape)]

    return rewrite(graph, rule)
