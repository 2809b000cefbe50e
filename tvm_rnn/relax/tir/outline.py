"""The loops and operations of a lowered TIR function, from which its cost and size follow."""

from typing import Any

from tvm import ir, tirx
from tvm_ffi import structural_walk

from tvm_rnn.code.estimate import conversion
from tvm_rnn.code.expressions import Expr, Kind
from tvm_rnn.code.statements import If, Loop, Needs, Part, Statement
from tvm_rnn.ir.dtypes import DType

#: Guesses for what depends on the data.
_UNKNOWN_TRIPS, _UNKNOWN_SHARE = 4, 0.5
_OPERATORS = {
    "add": (tirx.Add, tirx.Sub, tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.Min, tirx.Max),
    "multiply": (tirx.Mul,),
    "divide": (tirx.Div, tirx.Mod),
}


def outline_of(statement: Any) -> list[Statement]:
    if isinstance(statement, tirx.SeqStmt):
        return [part for each in statement.seq for part in outline_of(each)]
    if isinstance(statement, tirx.For):
        trips = int(getattr(statement.extent, "value", _UNKNOWN_TRIPS))
        return [Loop("i", Expr.number(trips), outline_of(statement.body))]
    if isinstance(statement, tirx.IfThenElse):
        branches = (
            outline_of(each) if each else () for each in (statement.then_case, statement.else_case)
        )
        return [*outline_of(statement.condition), If(Expr(), _UNKNOWN_SHARE, *branches)]
    nodes: list[Any] = []
    structural_walk(statement, (ir.Expr, nodes.append))
    parts = [part for node in nodes for part in _parts(node)]
    return [*parts, Part("access", isinstance(statement, tirx.BufferStore))]


def _parts(node: Any) -> list[Statement]:
    """Of this node alone."""
    if isinstance(node, ir.TensorLoad):
        return [Part("access")]
    if isinstance(node, ir.Call) and node.op.name.endswith("call_pure_extern"):
        return [Part("float libm"), Needs([node.args[0].value])]
    if isinstance(node, tirx.Select) or (isinstance(node, ir.Call) and "if" in node.op.name):
        return [Part("branch")]
    if isinstance(node, tirx.Cast):
        kinds = Kind.of(DType.of(str(node.ty))), Kind.of(DType.of(str(node.value.ty)))
        return [Part(conversion(*kinds))] if kinds[0] != kinds[1] else []
    for operator, classes in _OPERATORS.items():
        if isinstance(node, classes):
            kind = Kind.of(DType.of(str(node.a.ty)))
            is_index = kind == Kind.INT and operator != "divide"
            return [Part("index" if is_index else f"{kind.name.lower()} {operator}")]
    return []
