"""Turn unrolled steps into a loop, whatever the cell is.

The last use of a recurrent matrix lies in the last step, and the vector that it multiplies is the
result of the step before. That cuts out a template, which is then matched step by step back to the
start. Only data flow counts, so the order of the operators in the file does not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Graph, Node, Value, ancestors
from tvm_rnn.ir.scan import Scan
from tvm_rnn.roll.folded import FoldedMatcher
from tvm_rnn.roll.match import Instance, Matcher, Step, merge_instances, same_value

#: No cell has more operators. The limit also bounds the matcher's recursion.
_LARGEST_STEP = 256


@dataclass
class _Chain:
    template: list[Node]
    updates: dict[Value, Value]  # in the template, each state and its next value
    steps: list[Step]  # in time order; the last is the template itself


def roll_unrolled(graph: Graph) -> Graph:
    while rolled := _roll_first_chain(graph):
        graph = rolled
    return graph


def _roll_first_chain(graph: Graph) -> Graph | None:
    tried: set[Value] = set()
    for product, only_use in _last_products(graph):
        for state in _computed_sources(product.inputs[0]):
            if state in tried:
                continue
            tried.add(state)
            chain = _find_chain(graph, product, state, only_use)
            if chain and (rolled := _replace(graph, chain)):
                return rolled
    return None


def _last_products(graph: Graph) -> list[tuple[Node, bool]]:
    """The last use of each matrix, earlier layers first, and whether it is the only use."""
    depth: dict[Node | None, int] = {None: 0}
    uses: dict[object, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        depth[node] = 1 + max(depth[x.producer] for x in node.inputs) if node.inputs else 1
        if node.op == "dense":
            uses[node.inputs[1].digest].append(node)
    if all(len(nodes) == 1 for nodes in uses.values()):
        return []
    last = [(max(nodes, key=depth.__getitem__), len(nodes) == 1) for nodes in uses.values()]
    return sorted(last, key=lambda pair: depth[pair[0]])


def _computed_sources(value: Value) -> list[Value]:
    if value.op in ("view", "concat", "convert"):
        return [source for x in value.node.inputs for source in _computed_sources(x)]
    return [] if value.op in (None, "scan") else [value]


def _leaves(template: list[Node]) -> list[Value]:
    members = set(template)
    inputs = (x for node in template for x in node.inputs)
    return list(dict.fromkeys(x for x in inputs if not x.is_constant and x.producer not in members))


def _candidate_steps(graph: Graph, product: Node, state: Value) -> Iterator[list[Node]]:
    """The nodes between `state` and each later value that could be its successor."""
    earlier = set(ancestors([state]))
    later, seen = [product], {product}
    for node in later:
        if node.op == "scan" or len(later) > _LARGEST_STEP:
            continue
        fresh = [user for user in graph.users[node.output] if user not in seen]
        later += fresh
        seen.update(fresh)
        if (node.output.shape, node.output.dtype) != (state.shape, state.dtype):
            continue
        nodes = ancestors([node.output], stop=earlier)
        members = set(nodes)
        # A part of an outer tensor is the step's input, and not one of its operators.
        template = [
            n
            for n in nodes
            if n.op != "view"
            or n.inputs[0].producer in members
            or n.output.size == n.inputs[0].size
        ]
        if len(template) <= _LARGEST_STEP and all(n.op != "scan" for n in template):
            yield template


def _itself(template: list[Node]) -> Step:
    values = [*_leaves(template), *(node.output for node in template)]
    return Step({v: v for v in values}, {node: Instance.of(node) for node in template})


def _states_between(template: list[Node], before: Step) -> dict[Value, Value]:
    # Later nodes win, since a folded step may pass one value through several of them.
    made = {before.values[n.output]: n.output for n in template if n.output in before.values}
    return {leaf: made[leaf] for leaf in _leaves(template) if leaf in made}


def _find_chain(graph: Graph, product: Node, state: Value, only_use: bool) -> _Chain | None:
    candidates = list(_candidate_steps(graph, product, state))
    if only_use:
        # Two steps, the first one folded. Part of a step can match that too, so try the whole first.
        for template in sorted(candidates, key=len, reverse=True):
            if chain := _folded_pair(template, state):
                return chain
        return None
    for template in candidates:
        matcher = Matcher(template)
        if before := matcher.match({template[-1].output: state}):
            return _extend(matcher, _Chain(template, _states_between(template, before), []))
    return None


def _folded_pair(template: list[Node], state: Value) -> _Chain | None:
    states = [leaf for leaf in _leaves(template) if leaf.op in (*ops.ELEMENTWISE, "dense")]
    last = _itself(template)
    first = FoldedMatcher(template, states, last).match({template[-1].output: state})
    if first is None or set(updates := _states_between(template, first)) != set(states):
        return None
    return _Chain(template, updates, [first, last])


def _extend(matcher: Matcher, chain: _Chain) -> _Chain:
    """Walk back from the last step for as long as there are steps."""

    def roots(later: Step) -> dict[Value, Value]:
        return {update: later.values[state] for state, update in chain.updates.items()}

    steps = [_itself(chain.template)]
    while step := matcher.match(roots(steps[-1])):
        steps.append(step)
    folded = FoldedMatcher(chain.template, list(chain.updates), steps[-1])
    if step := folded.match(roots(steps[-1])):
        steps.append(step)
    chain.steps = steps[::-1]
    return chain


def _replace(graph: Graph, chain: _Chain) -> Graph | None:
    """The graph with a loop in place of the chain, unless the loop would feed its own inputs."""
    template, steps = chain.template, chain.steps
    made = [[step.values.get(node.output) for step in steps] for node in template]
    replaced_nodes = {v.producer for values in made for v in values if v and v.producer}

    scan, inner = Scan(len(steps)), dict[Value, Value]()
    states = {leaf: scan.add_state(steps[0].values[leaf]) for leaf in chain.updates}
    for leaf in _leaves(template):
        values = [step.values[leaf] for step in steps]
        if leaf in states:
            inner[leaf] = states[leaf].current
        elif all(same_value(leaf, value) for value in values):
            inner[leaf] = scan.capture(leaf)
        else:
            inner[leaf] = scan.row(ops.stack(values))
    outer = [*scan.captured.values(), *(state.initial for state in scan.states)]
    if len(steps) < 2 or replaced_nodes.intersection(ancestors(outer)):
        return None
    for node in template:
        operands = [None if x.is_constant else inner[x] for x in node.inputs]
        inner[node.output] = merge_instances(node, operands, [s.instances[node] for s in steps])
    for leaf, state in states.items():
        state.update = inner[chain.updates[leaf]]

    # Whatever the rest of the graph reads becomes a sequence. Scheduling drops what it can of these.
    rows: dict[Value, tuple[int, int]] = {}
    for node, values in reversed(list(zip(template, made, strict=True))):
        needed = {
            value: (len(scan.emitted), t)
            for t, value in enumerate(values)
            if value is not None
            and value.producer
            and value not in rows
            and (value in graph.outputs or not replaced_nodes.issuperset(graph.users[value]))
        }
        if needed:
            rows.update(needed)
            scan.emitted.append(inner[node.output])
    sequences = scan.build()[len(states) :]
    return ops.substitute(graph, {v: ops.take(sequences[k], 0, t) for v, (k, t) in rows.items()})
