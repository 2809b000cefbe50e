"""Compute wide integers in int32 wherever their ranges prove that exact.

Exporters give int64 to every index, length and count. Few of them need it, and only int32 runs in
the lanes of a pass.
"""

from tvm_rnn import ops
from tvm_rnn.ir.dtypes import INT32, Range
from tvm_rnn.ir.graph import Graph, Node, Value, apply, rewrite


class _Ranges(dict[Value, Range]):
    def __missing__(self, x: Value) -> Range:
        if x.is_constant and x.size:
            return self.setdefault(x, Range(int(x.array.min()), int(x.array.max())))
        return x.dtype.limits

    def prove(self, node: Node) -> bool:
        """Note the range of an integer result, if it is sure not to wrap."""
        if any(x.dtype.is_float for x in (*node.inputs, *node.outputs)):
            return False
        found = node.op.bounds(node, *(self[x] for x in node.inputs))
        if found and found.fits(node.output.dtype):
            self[node.output] = found
        return node.outputs[0] in self


def narrow_integers(graph: Graph) -> Graph:
    """Each narrowed result is also cast back to its type, for the users that need that."""
    if not any(map(ops.is_wide, graph.nodes)):
        return graph
    ranges, in_int32 = _Ranges(), dict[Value, Value]()

    def fits(x: Value) -> bool:
        return not x.dtype.is_float and ranges[x].fits(INT32)

    def narrowed(old: Value, new: Value) -> Value:
        return in_int32.get(old) or (
            ops.cast(new, INT32) if old.dtype.is_wide and fits(old) else new
        )

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        y = node.outputs[0]
        is_proven = ranges.prove(node)
        if not ops.is_wide(node):
            return None
        operands = list(map(narrowed, node.inputs, inputs))
        if is_proven and all(map(fits, (*node.inputs, y))):
            result = _in_int32(node, operands)
            if y.dtype.is_wide:
                in_int32[y] = result
            return [ops.cast(result, y.dtype)]
        if isinstance(node.op, ops.Cast):
            return [ops.cast(operands[0], y.dtype)]
        if isinstance(node.op, ops.Indexing):
            return node.clone([inputs[0], operands[1], *inputs[2:]])
        return None

    return rewrite(graph, rule)


def _in_int32(node: Node, operands: list[Value]) -> Value:
    op = node.op
    if isinstance(op, ops.Reduce):
        return ops.reduce(op.combine, operands, range(op.axes))
    if isinstance(op, ops.Cast):
        return ops.cast(operands[0], INT32 if op.dtype.is_wide else op.dtype)
    return (ops.rebuild(node, operands) or apply(op, operands))[0]
