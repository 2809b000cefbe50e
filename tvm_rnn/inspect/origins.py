"""Find a node of the compiler's graph again in the model file.

Rolling and normalising leave no names on the nodes, but their constants are still the file's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tvm_rnn.frontend.problems import printable
from tvm_rnn.inspect.exported import Operator
from tvm_rnn.ir.graph import Array, Node
from tvm_rnn.ops import Dense

_CONTROL_FLOW = ("while", "loop", "scan", "if")
#: A shorter run of values could be in another constant by chance.
_MIN_BYTES = 8


def describe_node(node: Node, operators: Sequence[Operator]) -> str:
    """By its name in the file, or else by the nearest operator before it that has one."""
    for near in _nearest_first(node):
        rows = (x.array for x in near.inputs if x.is_constant)
        holders = [op for row in rows for op in operators if _holds(op, row)]
        if holders:
            op = min(holders, key=lambda op: op.kind.lower() in _CONTROL_FLOW)
            named = f"{printable(op.kind)} {op.name!r}"
            if op.kind.lower() in _CONTROL_FLOW:
                return f"the {node.op.name} inside {named}"
            return named if near is node else f"the {node.op.name} after {named}"
    return f"the {node.op.name}"


def _nearest_first(node: Node) -> Iterator[Node]:
    for near in (waiting := [node]):
        yield near
        before = (x.node for x in near.inputs if x.producer and x.node not in waiting)
        # A product is the worst guide, since the file may have one for all the gates.
        waiting += sorted(before, key=lambda node: isinstance(node.op, Dense))


def _holds(op: Operator, constant: Array) -> bool:
    """A gate's matrix may be a part of the file's, or of its transpose."""
    row = (
        constant.reshape(-1, constant.shape[-1])[0] if constant.size and constant.ndim else constant
    )
    if row.nbytes < _MIN_BYTES or len(np.unique(row)) < 2:
        return False
    whole = (x for x in op.constants if x.dtype == row.dtype and x.size >= row.size)
    return any(row.tobytes() in form.tobytes() for x in whole for form in (x, x.T))
