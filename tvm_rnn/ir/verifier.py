"""Check what every pass may assume of a graph. The tests do so after each pass."""

from tvm_rnn.ir.graph import Graph, Model, Node, Value


class InvalidGraphError(AssertionError):
    """A fault of the compiler, never of the user's model."""


def verify(model: Model) -> None:
    graph = model.graph
    old, new = graph.inputs[len(model.inputs) :], graph.outputs[len(model.outputs) :]
    kept = [(state.shape, state.dtype) for state in model.initial_state]
    held = [[(x.shape, x.dtype.dtype) for x in side] for side in (old, new)]
    _require(held == [kept, kept], "the model", "its states change their types")
    verify_graph(graph)


def verify_graph(graph: Graph, trips: int = 1) -> None:
    """`trips` is that of the loop whose step the graph is."""
    given = set(graph.inputs)
    _require(len(given) == len(graph.inputs), "a graph", "it takes an input twice")
    _require(not any(x.producer or x.is_constant for x in given), "a graph", "it makes an input")
    for x in {*graph.outputs, *(x for node in graph.nodes for x in node.inputs)} - given:
        _verify_value(x, trips)
    for node in graph.nodes:
        _verify_node(node, trips)


def _verify_value(x: Value, trips: int) -> None:
    if x.is_constant:
        fits = x.array.shape in (x.shape, (trips, *x.shape)) and x.array.dtype == x.dtype.dtype
        _require(fits, x, f"it holds {x.array.dtype}{list(x.array.shape)}")
    else:
        _require(x.producer and x in x.node.outputs, x, "it is neither given nor computed")


def _verify_node(node: Node, trips: int) -> None:
    op, where = node.op, f"{node.op} of {node.inputs}"
    _require(op.accepts(*node.inputs), where, "it is not defined for these operands")
    inferred, stated = op.infer(*node.inputs), [y.type for y in node.outputs]
    _require(inferred == stated, where, f"it gives {inferred}, not {stated}")
    _require(op.trips <= {1, trips}, where, f"it is made for {op.trips} trips, not for {trips}")
    for graph, count in op.subgraphs(trips):
        verify_graph(graph, count)


def _require(condition: object, where: object, fault: str) -> None:
    if not condition:
        raise InvalidGraphError(f"{where}: {fault}")
