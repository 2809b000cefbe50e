"""One TIR function to the body of a C function, through TVM's lowering and its C printer."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import ir, s_tir, tirx
from tvm_ffi import structural_map

from tvm_rnn.code.c_text import literal
from tvm_rnn.code.statements import Block
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.dtypes import FLOAT16, FLOAT64, DType
from tvm_rnn.relax.tir.integers import with_defined_integers
from tvm_rnn.relax.tir.outline import outline_of

#: The functions of <math.h> that TVM's operators use. Each is called with the suffix f.
_LIBM = {
    *("exp", "exp2", "log", "log2", "log10", "log1p", "pow", "sqrt", "erf", "hypot"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("fabs", "floor", "ceil", "trunc", "nearbyint", "fmod", "copysign", "nextafter"),
}
#: TVM's `round` takes halves to the even neighbour, and C's does not.
_RENAMED = {"round": "nearbyint"}
#: The macro of kernels.h that keeps a compiler from fusing a conversion with a scale.
_UNFUSED = "RNN_UNFUSED"


@dataclass(frozen=True)
class Loops:
    """`body` reads and writes `p0`, `p1` and so on: the parameters, then the temporaries."""

    body: str
    temporaries: list[tuple[DType, int]]  # type and number of elements
    outline: Block


def print_loops(function: Any) -> Loops:
    lowered = _lower(_inline_stages(_without_offsets(function)))
    printer = _Printer(with_defined_integers(lowered))
    return Loops(printer.body(), printer.temporaries, outline_of(lowered.body))


def _without_offsets(function: Any) -> Any:
    """Hand-written loops, such as those of a running sum, leave their buffers' offsets open."""
    offsets = (buffer.ty.elem_offset for buffer in function.params)
    zeros = {var: tirx.const(0, str(var.ty)) for var in offsets if isinstance(var, ir.Var)}
    return structural_map(function, (ir.Var, lambda var: zeros.get(var, var)))


def _inline_stages(function: Any) -> Any:
    """A stage with one reader is computed where it is read, so that it needs no buffer."""
    schedule = s_tir.Schedule(function, error_render_level="none")
    with suppress(s_tir.ScheduleError, ValueError):  # a function may have no stages
        for stage in schedule.get_child_blocks(schedule.get_sblock("root")):
            with suppress(s_tir.ScheduleError):  # a reduction stays as it is
                if len(schedule.get_consumers(stage)) == 1:
                    schedule.compute_inline(stage)
    return schedule.mod["main"]


def _lower(function: Any) -> Any:
    staged, flat = s_tir.transform, tirx.transform
    pipeline = [
        flat.BindTarget(tvm.target.Target("c")),
        staged.CanonicalizeLoop(),
        staged.LowerInitBlock(),
        staged.PlanAndUpdateBufferAllocationLocation(),
        staged.ConvertBlocksToOpaque(),
        staged.CompactBufferAllocation(),
        staged.LowerMatchBuffer(),
        staged.LowerOpaqueBlock(),
        flat.FlattenBuffer(),
        flat.VectorizeLoop(False),
        flat.NarrowDataType(32),
        flat.StmtSimplify(),
        flat.RemoveNoOp(),
        flat.Apply(lambda f: f.with_body(structural_map(f.body, (ir.Call, _call_libm)))),
        flat.LowerIntrin(),
    ]
    mod = tvm.IRModule({"loops": function.with_attr("global_symbol", "loops")})
    return tvm.transform.Sequential(pipeline)(mod)["loops"]


def _call_libm(call: Any) -> Any:
    """TVM's own rules for C leave some functions out, and expand others with a loss of digits."""
    name = call.op.name.rpartition(".")[2]
    name = _RENAMED.get(name, name)
    if name in _LIBM and str(call.ty) == "float32":
        return tirx.call_pure_extern("float32", f"{name}f", *call.args)
    return call


def _unfused(cast: Any) -> Any:
    """Mark the float side of a conversion to or from an integer."""
    source, target = str(cast.value.ty), str(cast.ty)
    if "int" in source and target == "float32":
        return tirx.call_pure_extern(target, _UNFUSED, cast)
    if source == "float32" and "int" in target:
        return tirx.Cast(target, tirx.call_pure_extern(source, _UNFUSED, cast.value))
    return cast


class _Printer:
    """TVM prints neither buffer parameters nor exact floats, so both are replaced first."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._pointers: dict[Any, Any] = {}
        self._literals: list[str] = []
        self._dtypes: set[str] = set()
        self._needs_runtime = False
        self.temporaries: list[tuple[DType, int]] = []
        for buffer in function.params:
            self._add_pointer(buffer)

    def body(self) -> str:
        rules = [
            (tirx.AllocBuffer, self._allocation),
            (tirx.AssertStmt, lambda _: tirx.Evaluate(0)),
            (ir.Call, self._call),
            (tirx.FloatImm, self._literal),
            (tirx.Cast, _unfused),
            # The printer would hold their operands in variables, and reuse those after a store.
            (tirx.Min, lambda e: tirx.Select(e.a < e.b, e.a, e.b)),
            (tirx.Max, lambda e: tirx.Select(e.a > e.b, e.a, e.b)),
        ]
        body = structural_map(self._function.body, rules)
        # Only now: an exception that passes through structural_map corrupts TVM's heap.
        if self._needs_runtime:
            raise TvmRnnError("it needs TVM's runtime")
        usual = {str(each) for each in DType if each not in (FLOAT16, FLOAT64)}
        if unusual := self._dtypes - usual:
            raise TvmRnnError(f"it computes in {min(unusual)}, which is not supported")
        function = tirx.PrimFunc(
            list(self._pointers.values()), body, ir.TupleType([]), self._function.attrs
        )
        build = tvm.get_global_func("target.build.c")
        source = build(tvm.IRModule({"loops": function}), tvm.target.Target("c")).inspect_source()
        text = str(source).partition(") {\n")[2].rpartition("}")[0].rstrip()
        text = re.sub(r"\bliteral(\d+)\(\)", lambda m: self._literals[int(m[1])], text)
        for called in re.findall(rf"\b(?!{_UNFUSED})(\w+)\(", text):
            if called.removesuffix("f") not in _LIBM or called in _LIBM:
                raise TvmRnnError(f"its C would call {called}, which is not supported")
        text = re.sub(r"\bbool\b", "_Bool", re.sub(r"\bbool\*", "uint8_t*", text))
        text = re.sub(r"(?m)^( *)for \(", r"\1RNN_STRIDED_LOOP for (", text)
        return re.sub(r"(?m)^ +", lambda indent: indent[0] * 2, text)

    def _add_pointer(self, buffer: Any) -> Any:
        self._dtypes.add(str(buffer.ty.dtype))
        name = f"p{len(self._pointers)}"
        self._pointers[buffer] = ir.Var(name, ir.PointerType(buffer.ty.dtype))
        return self._pointers[buffer]

    def _allocation(self, allocation: Any) -> Any:
        buffer = allocation.buffer
        self.temporaries.append(
            (DType.of(str(buffer.ty.dtype)), math.prod(map(int, buffer.ty.shape)))
        )
        return tirx.DeclBuffer(buffer, data=self._add_pointer(buffer))

    def _call(self, call: Any) -> Any:
        if call.op.name.endswith("buffer_data"):
            return self._pointers.get(call.args[0], call)
        self._needs_runtime |= "packed" in call.op.name
        return call

    def _literal(self, number: Any) -> Any:
        self._dtypes.add(str(number.ty))
        with np.errstate(over="ignore"):
            text = literal(float(np.float32(number.value)))
        self._literals.append(f"({text})" if text.startswith("-") else text)
        return tirx.call_pure_extern("float32", f"literal{len(self._literals) - 1}")
