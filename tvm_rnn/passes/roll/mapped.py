"""Roll what an exporter applies to each step's result before it stacks them.

That is a time-distributed layer, or requantisations to one scale. It becomes a loop without state,
which scheduling joins to the loop that feeds it.
"""

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Node, ancestors, first_change
from tvm_rnn.passes.roll.chain import Chain, cut_template, leaves, loop_of
from tvm_rnn.passes.roll.match import Matcher, Step


def roll_mapped(graph: Graph) -> Graph:
    while rolled := first_change(graph, _roll):
        graph = rolled
    return graph


def _roll(graph: Graph, join: Node) -> Graph | None:
    if not isinstance(join.op, ops.Concat):
        return None
    parts = [ops.unreshaped(part) for part in join.inputs]
    if len({part.size for part in parts}) > 1:
        return None
    shared = set(ancestors(parts[:1])).intersection(ancestors(parts[-1:]))
    # Some steps may lack a requantisation, so the longest is the template.
    templates = [cut_template(part, shared) for part in parts]
    template = max(templates, key=len)
    if not template or all(isinstance(node.op, ops.View) for node in template):
        return None
    matcher, result = Matcher(template), template[-1].output
    if result.size != parts[0].size:
        return None
    matches: dict[int, Step] = {}
    for t in sorted(range(len(parts)), key=lambda t: len(templates[t])):  # the quickest to fail
        if (step := matcher.match({result: ops.reshape(parts[t], result.shape)})) is None:
            return None
        matches[t] = step
    steps = [matches[t] for t in range(len(parts))]
    inputs = [ops.stack([step.values[leaf] for step in steps]) for leaf in leaves(template)]
    if any(isinstance(sequence.op, ops.Concat) for sequence in inputs):
        return None  # gathering the inputs would cost more than the loop saves
    scan, inner = loop_of(Chain(template, {}, steps))
    scan.emitted.append(inner[result])
    (sequence,) = scan.build()
    rows = [ops.reshape(ops.take(sequence, 0, t), part.shape) for t, part in enumerate(join.inputs)]
    return ops.substitute(graph, {join.output: ops.concat(rows, join.op.axis)})
