"""Decide which nodes run together, and in which order."""

from __future__ import annotations

from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Graph, Node


def is_pass_node(node: Node) -> bool:
    if node.op == "cast":
        return "int64" not in (node.inputs[0].dtype, node.output.dtype)
    return node.op in ("dense", "reduce") or node.op in ops.ELEMENTWISE


def _fuses(node: Node, user: Node) -> bool:
    """Whether `user` needs only the element of `node` at its own position."""
    return (
        is_pass_node(node)
        and is_pass_node(user)
        and user.op != "reduce"
        and (user.op != "dense" or user.inputs[0] is not node.output)
        and (node.output.shape, node.layer) == (user.output.shape, user.layer)
    )


def group_nodes(graph: Graph) -> list[list[Node]]:
    """The element-wise passes and the other nodes, in running order. Views are left out.

    Every node runs as late as it can, which puts it in the pass that uses it and so keeps its
    result out of memory.
    """
    lead: dict[Node, int] = {}  # how many groups must follow
    for node in reversed(graph.nodes):
        users = [user for value in node.outputs for user in graph.users[value]]
        gaps = (lead[user] + (node.op != "view" and not _fuses(node, user)) for user in users)
        lead[node] = max(gaps, default=0)
    groups: dict[object, list[Node]] = {}
    for node in graph.nodes:
        if node.op != "view":
            key = (lead[node], node.output.shape, node.layer) if is_pass_node(node) else node
            groups.setdefault(key, []).append(node)
    return sorted(groups.values(), key=lambda group: -lead[group[0]])
