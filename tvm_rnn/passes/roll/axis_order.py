"""Compute in the order in which the data lie, and move transposes behind the computation.

A channels-first model then stays channels-last between its convolutions, and its activations can
join their passes.
"""

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Node, Value, rewriting


@rewriting
def sink_transposes(graph: Graph, node: Node, inputs: list[Value]) -> list[Value] | None:
    is_join = isinstance(node.op, ops.Concat) and not _feeds_windows(graph, node.output)
    is_elementwise = isinstance(node.op, ops.Elementwise) and not isinstance(node.op, ops.Rescale)
    variable = [x for x in inputs if not x.is_constant]
    if not (is_join or is_elementwise) or not variable or (node.layer and node.layer.hidden):
        return ops.rebuild(node, inputs)
    rank = len(node.output.shape)
    padded = [ops.reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in inputs]
    order = _stored_order(padded[inputs.index(max(variable, key=lambda x: x.size))])
    if order is None:
        return ops.rebuild(node, inputs)
    operands = [ops.transpose(x, order) for x in padded]
    if isinstance(node.op, ops.Concat):
        result = ops.concat(operands, order.index(node.op.axis))
    else:
        (result,) = node.clone(operands)
    return [ops.transpose(result, np.argsort(order).tolist())]


def _feeds_windows(graph: Graph, value: Value) -> bool:
    """Whether this is the padded input of a convolution, which wants its channels side by side."""
    for user in graph.users[value]:
        if isinstance(user.op, ops.Concat) and _feeds_windows(graph, user.output):
            return True
        is_view = isinstance(user.op, ops.View)
        if is_view and (user.output.size > value.size or len(user.output.shape) > len(value.shape)):
            return True
    return False


def _stored_order(x: Value) -> list[int] | None:
    """The axes from the outermost in memory to the innermost, if that is not their own order."""
    if not isinstance(x.op, ops.View):
        return None
    strides = x.op.layout.strides
    real = [axis for axis, length in enumerate(x.shape) if length > 1]
    stored = sorted(real, key=lambda axis: -abs(strides[axis]))
    if stored == real or not all(strides[axis] for axis in real):
        return None
    return [axis for axis in range(len(x.shape)) if axis not in real] + stored
