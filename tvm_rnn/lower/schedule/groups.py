"""Decide which nodes run together, and in which order."""

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Node


def is_pass_node(node: Node) -> bool:
    return isinstance(node.op, ops.Dense | ops.Reduce | ops.Elementwise)


def _pass_key(node: Node) -> object:
    """What the nodes of one pass have in common."""
    return node.output.shape, node.layer, ops.is_wide(node)


def _fuses(node: Node, user: Node) -> bool:
    """Whether `user` needs only the element of `node` at its own position."""
    return (
        is_pass_node(node)
        and is_pass_node(user)
        and not isinstance(user.op, ops.Reduce)
        and (not isinstance(user.op, ops.Dense) or user.inputs[0] is not node.output)
        and _pass_key(node) == _pass_key(user)
    )


def group_nodes(graph: Graph) -> list[list[Node]]:
    """The element-wise passes and the other nodes, in running order. Views are left out.

    Every node runs as late as it can, which puts it in the pass that uses it and so keeps its
    result out of memory.
    """
    lead: dict[Node, int] = {}  # how many groups must follow
    for node in reversed(graph.nodes):
        users = [user for value in node.outputs for user in graph.users[value]]
        gaps = (
            lead[user] + (not isinstance(node.op, ops.View) and not _fuses(node, user))
            for user in users
        )
        lead[node] = max(gaps, default=0)
    groups: dict[object, list[Node]] = {}
    for node in graph.nodes:
        if not isinstance(node.op, ops.View):
            key = (lead[node], _pass_key(node)) if is_pass_node(node) else node
            groups.setdefault(key, []).append(node)
    return sorted(groups.values(), key=lambda group: -lead[group[0]])
