"""The `rnn.*` Relax operators, which the pattern tables are written in.

Relax's own arithmetic is float. These operators also have integer forms: an integer call carries
`scales` and `zero_points`, one per operand and then one for the result. In the step function of a
scan those attributes may have the trip as an extra first axis. Every call but a scan states its
result in `shape` and `dtype`.
"""

from typing import Any

import tvm
from tvm import relax

#: The operators that TVM has been told of. `tvm_rnn.ops` defines what they mean.
_declared: set[str] = set()


def _stated_type(call: Any, _builder: Any) -> Any:
    return relax.TensorType(list(call.attrs["shape"]), str(call.attrs["dtype"]))


def _scan_type(call: Any, _builder: Any) -> Any:
    results, states = list(call.args[0].ty.ret.fields), call.attrs["states"]
    stacked = [
        relax.TensorType([call.attrs["steps"], *row.shape.values], row.dtype)
        for row in results[states:]
    ]
    return tvm.ir.TupleType(results[:states] + stacked)


def declare(name: str) -> str:
    """An operator's name in Relax, where its first use registers it."""
    if name not in _declared:
        _declared.add(name)
        infer = _scan_type if name == "scan" else _stated_type
        tvm.ir.register_op_attr(f"rnn.{name}", "FInferType", infer)
        tvm.ir.register_op_attr(f"rnn.{name}", "FPurity", True)
    return f"rnn.{name}"
