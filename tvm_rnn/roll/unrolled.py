"""Turn unrolled steps into a loop, whatever the cell is.

The last use of a recurrent matrix lies in the last step, and the vector that it multiplies is the
result of the step before. That cuts out a template, which is then matched step by step back to the
start. Only data flow counts, so the order of the operators in the file does not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Graph, Node, Value, ancestors
from tvm_rnn.roll.chain import LARGEST_STEP, Chain, cut_template, leaves, replace_with_loop
from tvm_rnn.roll.folded import FoldedMatcher
from tvm_rnn.roll.match import Instance, Matcher, Step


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
            if chain and (rolled := replace_with_loop(graph, chain)):
                return rolled
    return None


def _last_products(graph: Graph) -> list[tuple[Node, bool]]:
    """The last use of each matrix, earlier layers first, and whether it is the only use.

    The uses before those follow, for a layer whose last step lacks what nothing reads.
    """
    depth: dict[Node | None, int] = {None: 0}
    uses: dict[object, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        depth[node] = 1 + max(depth[x.producer] for x in node.inputs) if node.inputs else 1
        if node.op == "dense":
            uses[
                node.inputs[1].digest, np.asarray(node.attrs.get("weight_scales", 1)).tobytes()
            ].append(node)
    if all(len(nodes) == 1 for nodes in uses.values()):
        return []
    ordered = [sorted(nodes, key=depth.__getitem__) for nodes in uses.values()]
    products: list[tuple[Node, bool]] = []
    for back in (1, 2):
        found = [(nodes[-back], len(nodes) == 1) for nodes in ordered if len(nodes) >= 2 * back - 1]
        products += sorted(found, key=lambda pair: depth[pair[0]])
    return products


def _computed_sources(value: Value) -> list[Value]:
    if value.op in ("view", "concat", "convert", "lookup"):
        behind = [source for x in value.node.inputs for source in _computed_sources(x)]
        return [value, *behind] if value.op in ops.ELEMENTWISE and behind else behind
    return [] if value.op in (None, "scan") else [value]


def _candidate_steps(graph: Graph, product: Node, state: Value) -> Iterator[list[Node]]:
    """The nodes between `state` and each later value that could be its successor."""
    earlier = set(ancestors([state]))
    later, seen = [product], {product}
    for node in later:
        if node.op == "scan" or len(later) > LARGEST_STEP:
            continue
        fresh = [user for user in graph.users[node.output] if user not in seen]
        later += fresh
        seen.update(fresh)
        if (node.output.shape, node.output.dtype) != (state.shape, state.dtype):
            continue
        if template := cut_template(node.output, earlier):
            yield template


def _itself(template: list[Node]) -> Step:
    values = [*leaves(template), *(node.output for node in template)]
    return Step({v: v for v in values}, {node: Instance.of(node) for node in template})


def _states_between(template: list[Node], before: Step) -> dict[Value, Value]:
    # Later nodes win, since a folded step may pass one value through several of them.
    made = {before.values[n.output]: n.output for n in template if n.output in before.values}
    return {leaf: made[leaf] for leaf in leaves(template) if leaf in made}


def _find_chain(graph: Graph, product: Node, state: Value, only_use: bool) -> Chain | None:
    candidates = list(_candidate_steps(graph, product, state))
    if only_use:
        # Two steps, the first one folded. Part of a step can match that too: try the whole first.
        for template in sorted(candidates, key=len, reverse=True):
            if chain := _folded_pair(template, state):
                return chain
        return None
    for template in candidates:
        matcher = Matcher(template)
        if before := matcher.match({template[-1].output: state}):
            return _extend(matcher, Chain(template, _states_between(template, before), []))
    return None


def _folded_pair(template: list[Node], state: Value) -> Chain | None:
    states = [leaf for leaf in leaves(template) if leaf.op in (*ops.ELEMENTWISE, "dense")]
    last = _itself(template)
    first = FoldedMatcher(template, states, last).match({template[-1].output: state})
    if first is None or set(updates := _states_between(template, first)) != set(states):
        return None
    return Chain(template, updates, [first, last])


def _extend(matcher: Matcher, chain: Chain) -> Chain:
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
