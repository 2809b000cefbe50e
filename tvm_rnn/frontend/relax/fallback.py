"""Operators with no `rnn.*` form, which are left to TVM's own C generator."""

from collections.abc import Iterator, Sequence
from typing import Any

import tvm

from tvm_rnn.frontend.converters import Converters
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops.foreign import foreign
from tvm_rnn.relax.from_relax import Converter, ForeignCall

#: TVM's loops for these trust their indices, so a wrong one would touch other memory.
_UNCHECKED = {
    *("gather_elements", "gather_nd", "scatter_elements", "scatter_nd", "index_tensor"),
    *("index_put", "dynamic_strided_slice", "nn.nll_loss", "reverse_sequence"),
}
NUMBERS = (FLOAT32, *(each for each in DType if not each.is_float and each is not BOOL))
#: The operators that run on our own kernels, by the types in which they do. TVM compiles the rest.
IN_FLOAT, IN_NUMBERS, IN_NUMBERS_OR_BOOL, IN_ANY_TYPE = (Converters[Converter]() for _ in range(4))


def tensors_in(args: Sequence[Any]) -> Iterator[Value]:
    for arg in args:
        if isinstance(arg, Value):
            yield arg
        elif isinstance(arg, list):
            yield from tensors_in(arg)


def through_tvm(call: ForeignCall) -> Value | list[Value]:
    """Make the same call again in a function of its own, which TVM's C generator compiles."""
    require(call.name not in _UNCHECKED, "its indices cannot be checked; use take")
    require(not call.name.startswith("call_"), "it calls code from outside Relax")
    tensors = list(tensors_in(call.args))
    is_other_float = any(x.dtype in (FLOAT16, FLOAT64) for x in tensors + call.results)
    require(not is_other_float, "the only float type supported is float32")

    def body(_builder: Any, operands: list[Any]) -> Any:
        def rebuilt(arg: Any, expr: Any) -> Any:
            if isinstance(arg, Value):
                return operands[tensors.index(arg)]
            if isinstance(arg, list) and any(tensors_in(arg)):
                return tvm.relax.Tuple([rebuilt(field, None) for field in arg])
            return tvm.relax.ShapeExpr(arg) if isinstance(arg, tuple) else expr

        args = [rebuilt(*pair) for pair in zip(call.args, call.expr.args, strict=True)]
        return tvm.relax.Call(call.expr.op, args, call.attrs, call.expr.ty_args)

    results = foreign(call.name.rpartition(".")[2], tensors, body)
    return results if isinstance(call.expr.ty, tvm.ir.TupleType) else results[0]
