"""One C function for each softmax, with the tables that its type needs."""

from typing import Any

from tvm_rnn import ops
from tvm_rnn.arithmetic import curves, tables
from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.statements import Function, Loop, Needs, Part, Table
from tvm_rnn.code.templates import render
from tvm_rnn.ir.dtypes import FLOAT32, INT8, INT32
from tvm_rnn.ir.graph import Node

#: Over the row: for its largest element, for the sum, and for the shares.
_SWEEPS = 3


def emit_softmax(name: str, node: Node) -> Function:
    """A function `name(x, y)` over one row."""
    x, op = node.inputs[0], ops.Softmax.of(node)
    beta, scale = op.beta, op.input_scale
    context: dict[str, Any] = {"name": name, "width": x.shape[-1], "bits": op.dtype.bits}
    template, own = f"softmax_{x.dtype}", []
    if x.dtype is FLOAT32:
        context["beta"] = float(beta)
    elif x.dtype is INT8:
        exponentials = tables.int8_softmax_exponentials(beta, scale)
        own.append(Table.of(f"{name}_exp", exponentials.astype(INT32)))
    else:
        factor = curves.softmax_factor(scale, beta)
        context.update(mantissa=int(factor.mantissa), exponent=int(factor.shift))

    def text(inner_loop: str) -> str:
        return render(f"portable/{template}.c.j2", inner_loop=inner_loop, **context)

    sweep = Loop("i", Expr.number(x.shape[-1]), [], overhead=f"{template} sweep")
    return Function(name, [], [Needs([template]), Part(template), *[sweep] * _SWEEPS], own, text)
