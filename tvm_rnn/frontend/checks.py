"""What must hold for an imported model as a whole, in every format."""

from collections import defaultdict

from tvm_rnn import limits, ops
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.dtypes import FLOAT16
from tvm_rnn.ir.graph import Graph, Model, Node, Value
from tvm_rnn.ops.casts import Opaque


def check_model(model: Model) -> None:
    graph = model.graph
    require(model.outputs, "the model has no outputs. Export it again.")
    limits.check_total(len(model.inputs + model.outputs), limits.MAX_PORTS, "inputs and outputs")
    for side, values in ((model.inputs, graph.inputs), (model.outputs, graph.outputs)):
        for port, value in zip(side, values, strict=False):
            require(value.size, f"tensor {port.name!r} is empty. Export the model without it.")
    ports = graph.inputs[: len(model.inputs)] + graph.outputs[: len(model.outputs)]
    size = sum(value.size * value.dtype.itemsize for value in ports)
    limits.check_total(size, limits.MAX_PORT_BYTES, "bytes of inputs and outputs")
    axes = max(len(x.shape) for x in ports)
    limits.check_total(axes, limits.MAX_PORT_AXES, "axes in an input or output")
    operands = {x for node in ops.all_nodes(graph) for x in node.inputs}.union(graph.outputs)
    sizes = {x.digest: x.array.nbytes for x in operands if x.is_constant}
    total = sum(sizes.values()) + sum(state.nbytes for state in model.initial_state)
    limits.check_total(total, limits.MAX_CONSTANT_BYTES, "bytes of constants")
    limits.check_total(_longest_moves(graph), limits.MAX_MOVES, "rearrangements in a row")
    shared = _count_shared_matrices(graph)
    limits.check_total(shared, limits.MAX_SHARED_MATRICES, "matrices that unrolled steps share")


def check_float16(graph: Graph) -> None:
    """It is a type to store in, which no pass computes in."""
    for node in ops.all_nodes(graph):
        if not (node.op.only_moves or isinstance(node.op, ops.Scan | ops.Indexing | Opaque)):
            require(
                all(x.dtype != FLOAT16 for x in (*node.inputs, *node.outputs)),
                f"{node.op.name} of float16 tensors is not supported. Export them as float32.",
            )


def _count_shared_matrices(graph: Graph) -> int:
    vectors: dict[object, set[Value]] = defaultdict(set)
    for node in graph.nodes:
        if isinstance(node.op, ops.Dense):
            vectors[ops.matrix_key(node)].add(node.inputs[0])
    return sum(len(each) > 1 for each in vectors.values())


def _longest_moves(graph: Graph) -> int:
    lengths: dict[Node | None, int] = {}
    for node in ops.all_nodes(graph):
        if isinstance(node.op, ops.Rearrangement | ops.Convert | ops.Lookup):
            lengths[node] = 1 + max(lengths.get(x.producer, 0) for x in node.inputs)
    return max(lengths.values(), default=0)
