"""One C function for each softmax, with the tables that its type needs."""

from __future__ import annotations

from typing import Any

from tvm_rnn.arithmetic import curves, tables
from tvm_rnn.code.templates import render
from tvm_rnn.ir.graph import Node


def emit_softmax(name: str, node: Node) -> str:
    """A function `name(x, y)` over one row."""
    x, beta, scale = node.inputs[0], node.attrs["beta"], node.attrs["input_scale"]
    context: dict[str, Any] = {"name": name, "width": x.shape[-1], "output": node.output.dtype}
    if x.dtype == "float32":
        context["beta"] = float(beta)
    elif x.dtype == "int8":
        context["exponentials"] = tables.int8_softmax_exponentials(beta, scale)
    else:
        factor = curves.softmax_factor(scale, beta)
        context.update(mantissa=int(factor.mantissa), exponent=int(factor.shift))
    return render(f"portable/softmax_{x.dtype}.c.j2", **context)
