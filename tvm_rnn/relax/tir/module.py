"""The Relax function of a `foreign` node to C: its loops, its constants, and the calls between."""

import math
from collections import Counter
from functools import lru_cache, partial
from typing import Any

import numpy as np
import tvm
from tvm import ir, relax

from tvm_rnn.code.foreign import with_marked_loops
from tvm_rnn.code.statements import Function, Part, Statement, Table
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.graph import Array
from tvm_rnn.ops.foreign import CFunction, c_definition, legalise, tensor_type, tvm_failures
from tvm_rnn.relax.tir.function import print_loops

#: Stands for the function's name, which is not known yet.
_NAME = "@"


@lru_cache(maxsize=256)
def compile_foreign(module_json: str) -> CFunction:
    """Raises TvmRnnError with the cause if TVM's C would need its runtime, a heap or doubles."""
    passes = relax.transform
    fuse = [passes.AnnotateTIROpPattern(), passes.FuseOps(), passes.FuseTIR()]
    try:
        with tvm_failures():
            writer = _Writer(tvm.transform.Sequential(fuse)(legalise(module_json)))
            text = writer.text()
    except TvmRnnError as error:
        bound = _bindings(ir.load_json(module_json)["main"]).values()
        names = dict.fromkeys(call.op.name for call in bound if isinstance(call, ir.Call))
        raise TvmRnnError(f"cannot compile {', '.join(names)}: {error}.") from error

    def define(name: str) -> Function:
        printed = partial(with_marked_loops, text.replace(_NAME, name))
        tables = [Table.of(key.replace(_NAME, name), x) for key, x in writer.tables.items()]
        return Function(name, [], writer.outline, tables, printed)

    return CFunction(define, tuple(writer.scratch.items()))


def _bindings(function: Any) -> dict[Any, Any]:
    return {b.var: b.value for block in function.body.blocks for b in block.bindings}


class _Writer:
    def __init__(self, mod: tvm.IRModule) -> None:
        self._mod, self._main = mod, mod["main"]
        self._definitions: list[str] = []
        self._calls: list[str] = []
        self.outline: list[Statement] = [Part("function")]
        self.tables: dict[str, Array] = {}
        #: A C pointer for each tensor, and a list of them for each tuple.
        self._places: dict[Any, Any] = {p: f"x{i}" for i, p in enumerate(self._main.params)}
        self._bound = _bindings(self._main)
        self._result = self._main.body.body
        while isinstance(self._bound.get(self._result), ir.Var):
            self._result = self._bound[self._result]
        self._held: Counter[DType] = Counter()
        #: Elements in the one scratch buffer of each type.
        self.scratch: Counter[DType] = Counter()

    def text(self) -> str:
        for var, value in self._bound.items():
            is_call = isinstance(value, ir.Call)
            self._places[var] = self._call(var, value) if is_call else self._place(value)
        shape, dtype = tensor_type(self._main.ret_ty)
        if (source := self._place(self._result)) != "y":
            self._calls.append(f"    memcpy(y, {source}, {math.prod(shape)} * sizeof *y);")
        read = {self._places[param]: tensor_type(param.ty).dtype for param in self._main.params}
        written = {"y": dtype, **{f"scratch_{each}": each for each in self.scratch}}
        entry = c_definition(_NAME, read, written, "\n".join(self._calls))
        return "\n".join([*self._definitions, entry])

    def _place(self, expr: Any) -> Any:
        if isinstance(expr, relax.Tuple):
            return [self._place(field) for field in expr.fields]
        if isinstance(expr, relax.TupleGetItem):
            return self._place(expr.tuple_value)[expr.index]
        if expr not in self._places:
            self._places[expr] = self._constant(expr.value.numpy())
        return self._places[expr]

    def _constant(self, array: Any) -> str:
        name = f"{_NAME}_table{len(self.tables)}"
        self.tables[name] = array if array.size else np.zeros(1, array.dtype)
        return name

    def _reserve(self, held: Counter[DType], dtype: DType, count: int) -> str:
        place = f"scratch_{dtype} + {held[dtype]}"
        held[dtype] += max(count, 1)
        self.scratch |= held
        return place

    def _call(self, var: Any, call: Any) -> Any:
        function, inputs = self._mod[call.args[0]], self._place(call.args[1])
        is_tuple = isinstance(var.ty, ir.TupleType)
        if var.same_as(self._result):
            results = ["y"]
        else:
            types = map(tensor_type, var.ty.fields if is_tuple else [var.ty])
            results = [self._reserve(self._held, ty, math.prod(shape)) for shape, ty in types]
        loops = print_loops(function)
        held = self._held.copy()  # the next call may reuse the temporaries
        temporaries = [self._reserve(held, *each) for each in loops.temporaries]
        dtypes = [DType.of(p.ty.dtype) for p in function.params]
        dtypes += [dtype for dtype, _ in loops.temporaries]
        params = [(f"p{i}", dtype) for i, dtype in enumerate(dtypes)]
        read, written = dict(params[: len(inputs)]), dict(params[len(inputs) :])
        name = f"{_NAME}_part{len(self._calls)}"
        self._definitions.append(c_definition(name, read, written, loops.body))
        self._calls.append(f"    {name}({', '.join([*inputs, *results, *temporaries])});")
        self.outline += [
            Part("call"),
            Part("function"),
            Part("argument", len(params)),
            *loops.outline,
        ]
        return results if is_tuple else results[0]
