"""Converters such as the one to float16 append nodes, and leave it to the runtime to sort them."""

from collections.abc import Iterator

import onnx


def in_running_order(graph: onnx.GraphProto) -> list[tuple[int, onnx.NodeProto]]:
    """With their numbers. A node moves only to get before a user, and a cycle is left to fail."""
    nodes = graph.node[:]
    makers = {name: k for k, node in reversed(list(enumerate(nodes))) for name in node.output[:]}
    makers.pop("", None)
    ordered, seen = [], set()
    stack = [(-1, iter(range(len(nodes))))]
    while stack:
        current, needed = stack[-1]
        if (number := next((k for k in needed if k not in seen), None)) is None:
            ordered.append(current)
            stack.pop()
        else:
            seen.add(number)
            stack.append((number, (makers[x] for x in _read(nodes[number]) if x in makers)))
    return [(number, nodes[number]) for number in ordered[:-1]]


def _read(node: onnx.NodeProto) -> Iterator[str]:
    """Also what its bodies take from around them."""
    yield from node.input[:]
    for body in (attribute.g for attribute in node.attribute[:] if attribute.HasField("g")):
        own = {each.name for each in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output[:])
        yield from (each.name for each in body.output if each.name not in own)
        yield from (name for inner in body.node for name in _read(inner) if name not in own)
