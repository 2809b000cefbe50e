"""Compute a dense layer with many rows, such as a convolution, one row or line at a time."""

import math

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Node, Value, rewrite
from tvm_rnn.ir.layout import Layout
from tvm_rnn.ops.scan import ScanBuilder

#: A dense layer with more rows gets a loop of its own, so that its sums need scratch for only one.
_MAX_ROWS_AT_ONCE = 4


def loop_over_rows(graph: Graph) -> Graph:
    """Give a loop to each dense layer with many rows that has not joined one."""

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        is_cell = node.layer and node.layer.hidden
        if is_cell or not (isinstance(node.op, ops.Dense) and ops.is_rowwise(node)):
            return None
        if ops.is_addend(graph, node) or math.prod(node.output.shape[:-1]) <= _MAX_ROWS_AT_ONCE:
            return None
        x, scan, order = _rows_of(inputs[0])
        scan.emitted = node.clone([x, *inputs[1:]])
        y = ops.reshape(scan.build()[0], [node.output.shape[axis] for axis in order])
        return [ops.transpose(y, np.argsort(order).tolist())]

    return rewrite(graph, rule)


def _rows_of(x: Value) -> tuple[Value, ScanBuilder, list[int]]:
    """One trip's rows of `x` in a new loop, and the order in which the loop visits the axes."""
    *positions, width = x.shape
    order = list(range(len(x.shape)))
    # The windows of a convolution are rows only after a copy. The loop makes it line by line.
    source = ops.unreshaped(x) if ops.unreshaped(x).shape[: len(positions)] == x.shape[:-1] else x
    count = math.prod(positions)
    every_row = Layout.per_step(source.shape[len(positions) :], count)
    if not isinstance(source.op, ops.View) or source.op.layout.then(every_row):
        scan = ScanBuilder(count)
        return ops.reshape(scan.read(source, every_row), [width]), scan, order
    order.insert(0, order.pop(int(np.argmax(positions))))
    lines = ops.transpose(source, [*order[:-1], *range(len(positions), len(source.shape))])
    scan = ScanBuilder(lines.shape[0])
    return ops.reshape(scan.row(lines), (count // scan.steps, width)), scan, order
