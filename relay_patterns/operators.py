"""The `rnn.*` Relax operators, which the pattern tables are written in.

Relax's own arithmetic is float. These operators also have integer forms: an integer call carries
`scales` and `zero_points`, one per operand and then one for the result. In the step function of a
scan those attributes may have the trip as an extra first axis. Every call but a scan states its
result in `shape` and `dtype`.
"""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relax

OPERATORS = {
    "dense": "(x, weights, addend): x @ weights.T + addend. A float addend may be another dense.",
    "add": "(a, b): a + b",
    "subtract": "(a, b): a - b",
    "multiply": "(a, b): a * b",
    "divide": "(a, b): a / b",
    "remainder": "(a, b): what a / b, rounded towards zero, leaves of a",
    "minimum": "(a, b): the smaller stored value",
    "maximum": "(a, b): the larger stored value",
    "sigmoid": "(x): 1 / (1 + exp(-x))",
    "tanh": "(x): tanh(x)",
    "sqrt": "(x): the square root",
    "exp": "(x): e to the x",
    "expm1": "(x): exp(x) - 1",
    "log": "(x): the natural logarithm",
    "log1p": "(x): log(1 + x)",
    "erfc": "(x): 1 - erf(x)",
    "round_half": "(x): the nearest number that float16 holds",
    "abs": "(x): the magnitude",
    "less": "(a, b): a < b",
    "less_equal": "(a, b): a <= b",
    "equal": "(a, b): a == b",
    "select": "(condition, a, b): a where the condition holds, and b elsewhere",
    "cast": "(x): the same number in another type",
    "rescale": "(x, mantissa, shift): an int32 times mantissa * 2**(shift - 31), rounded",
    "multiply_high": "(a, b, c): a * b / 2**32 + c in int32, rounded",
    "saturate": "(x): an int32 limited to the range of a signed integer of so many bits",
    "lookup": "(x): table[x + 128]",
    "opaque": "(x): x, but not a constant",
    "reduce": "(a, [b]): the sum, max or min of a, or the sum of a * b, over the first axes",
    "gather": "(table, indices): table[indices]; a run fails if an index is out of range",
    "scatter": "(table, indices, rows): the table with rows in place of table[indices]",
    "foreign": "(*inputs): a Relax function, in JSON, that TVM's own C generator compiles",
    "convert": "(x): the same real values in another type or quantisation",
    "softmax": "(x): softmax of beta * x over the last axis",
    "view": "(x): the elements at offset + index . strides, plus step on each trip of a scan",
    "concat": "(*parts): the parts joined along axis",
    "stepwise": "(table): row t of a constant, on trip t of a scan",
    "scan": "(step, *states, *captured): a loop; gives the final states, then stacked outputs",
}


def _stated_type(call: Any, _builder: Any) -> Any:
    return relax.TensorType(list(call.attrs["shape"]), str(call.attrs["dtype"]))


def _scan_type(call: Any, _builder: Any) -> Any:
    results, states = list(call.args[0].ty.ret.fields), call.attrs["states"]
    stacked = [
        relax.TensorType([call.attrs["steps"], *row.shape.values], row.dtype)
        for row in results[states:]
    ]
    return tvm.ir.TupleType(results[:states] + stacked)


def register_operators() -> None:
    for name in OPERATORS:
        infer = _scan_type if name == "scan" else _stated_type
        tvm.ir.register_op_attr(f"rnn.{name}", "FInferType", infer)
        tvm.ir.register_op_attr(f"rnn.{name}", "FPurity", True)
