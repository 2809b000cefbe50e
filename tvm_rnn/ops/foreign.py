"""Operators that have no `rnn.*` form. TVM compiles them, or a custom cell brings their C."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import tvm
from tvm import relax, topi

from tvm_rnn.code.statements import Function
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.graph import Array, Graph, Value, apply, constant, rewrite
from tvm_rnn.ir.interpreter import Frame, evaluate, for_all_samples
from tvm_rnn.ir.layout import Shape
from tvm_rnn.ir.operator import Op, TensorType

Body = Callable[[Any, list[Any]], Any]
#: Pointer parameters: the type of the elements, by name.
Pointers = Mapping[str, DType]


@dataclass(frozen=True)
class CFunction:
    """C for a `Foreign` operator.

    `define(name)` gives a static function of that name. It takes a pointer to each input, each
    result and each scratch buffer, in that order; all are packed.
    """

    define: Callable[[str], Function]
    scratch: tuple[tuple[DType, int], ...] = ()  # type and number of elements


class Foreign(Op):
    """(*inputs): a function whose C comes from elsewhere."""

    name = "foreign"
    stays_finite = False
    role: str


class RelaxFunction(Foreign):
    #: In JSON. Its `main` takes the inputs that are not constant.
    module: str
    shape: Shape
    dtype: DType

    def infer(self, *inputs: Value) -> list[TensorType]:
        return [TensorType(self.shape, self.dtype)]

    def accepts(self, *inputs: Value) -> bool:
        params = legalise(self.module)["main"].params
        return [x.type for x in inputs] == [tensor_type(param.ty) for param in params]

    def evaluate(self, *operands: Array) -> Array:
        run = _evaluator(self.module)
        return np.stack([run(sample) for sample in zip(*for_all_samples(operands), strict=True)])


class CustomKernel(Foreign):
    """Another package's C, in place of the nodes of `meaning`."""

    function: CFunction
    meaning: Graph

    def infer(self, *inputs: Value) -> list[TensorType]:
        return [y.type for y in self.meaning.outputs]

    def accepts(self, *inputs: Value) -> bool:
        return [x.type for x in inputs] == [x.type for x in self.meaning.inputs]

    def run(self, operands: Sequence[Array], frame: Frame) -> list[Array]:
        return evaluate(self.meaning, operands, Frame(trip=frame.trip))

    def subgraphs(self, trips: int) -> list[tuple[Graph, int]]:
        return [(self.meaning, trips)]


def custom_kernel(
    role: str, function: CFunction, operands: Sequence[Value], results: Sequence[Value]
) -> list[Value]:
    """The same results, computed from the operands by `function`."""
    inputs = [Value(*x.type) for x in operands]
    cut = rewrite(Graph([], [*results]), lambda *_: None, dict(zip(operands, inputs, strict=True)))
    return apply(CustomKernel(role, function, Graph(inputs, cut.outputs)), operands)


def c_definition(name: str, read: Pointers, written: Pointers, body: str) -> str:
    """A function in the form that `CFunction.define` gives."""
    params = [f"const {dtype.c_type} *{p}" for p, dtype in read.items()]
    params += [f"{dtype.c_type} *{p}" for p, dtype in written.items()]
    used = set(re.findall(r"\w+", re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", body)))
    unused = "".join(f"    (void){p};\n" for p in (*read, *written) if p not in used)
    return f"RNN_KERNEL void {name}({', '.join(params)})\n{{\n{unused}{body}\n}}\n"


def foreign(name: str, inputs: Sequence[Value], body: Body) -> list[Value]:
    """`body(block_builder, operands)` returns a Relax tensor or tuple. Constants reach it as such.

    Each result has a node of its own, or is a constant if every input is.
    """
    with tvm_failures():
        whole = _module(inputs, body)
        ty = whole["main"].ret_ty
        if not isinstance(ty, tvm.ir.TupleType):
            return [_result(name, inputs, whole)]

        def field(index: int) -> Body:
            return lambda builder, operands: builder.emit(body(builder, operands))[index]

        return [_result(name, inputs, _module(inputs, field(i))) for i in range(len(ty.fields))]


@lru_cache(maxsize=256)
def legalise(module_json: str) -> tvm.IRModule:
    """The module of a `foreign` node, with nothing but calls to TIR functions left in `main`."""
    passes = relax.transform
    scans = {"relax.cumsum": _scan(topi.cumsum), "relax.cumprod": _scan(topi.cumprod)}
    pipeline = [
        passes.DecomposeOpsForInference(),
        passes.LegalizeOps(scans),
        passes.CanonicalizeBindings(),
        passes.DeadCodeElimination(),
    ]
    mod = tvm.transform.Sequential(pipeline)(tvm.ir.load_json(module_json))
    for block in mod["main"].body.blocks:
        for call in (b.value for b in block.bindings if isinstance(b.value, tvm.ir.Call)):
            if call.op.name != "relax.call_tir":
                raise TvmRnnError("TVM cannot turn it into loops of a fixed size")
    return mod


def tvm_tensor(array: Array) -> Any:
    return tvm.runtime.tensor(np.array(array, order="C"))


def tensor_type(ty: Any) -> TensorType:
    try:
        return TensorType(tuple(int(n.value) for n in ty.shape.values), DType.of(str(ty.dtype)))
    except AttributeError:
        raise TvmRnnError("its result has no fixed shape") from None


@contextmanager
def tvm_failures() -> Iterator[None]:
    """TVM reports what it cannot do with all kinds of exception, and with a trace in the text."""
    try:
        yield
    except TvmRnnError:
        raise
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        raise TvmRnnError(f"TVM fails on it: {lines[0].strip()}") from error


def _variables(inputs: Sequence[Value]) -> list[Value]:
    return [x for x in dict.fromkeys(inputs) if not x.is_constant]


def _module(inputs: Sequence[Value], body: Body) -> tvm.IRModule:
    params = {
        x: relax.Var(f"x{i}", relax.TensorType(list(x.shape), str(x.dtype)))
        for i, x in enumerate(_variables(inputs))
    }
    operands = [relax.const(tvm_tensor(x.array)) if x.is_constant else params[x] for x in inputs]
    builder = relax.BlockBuilder()
    with builder.function("main", list(params.values())):
        with builder.dataflow():
            result = builder.emit_output(body(builder, operands))
        builder.emit_func_output(result)
    return builder.get()


def _result(name: str, inputs: Sequence[Value], mod: tvm.IRModule) -> Value:
    shape, dtype = tensor_type(mod["main"].ret_ty)
    if 0 in shape:
        return constant(np.zeros(shape, dtype))
    text = tvm.ir.save_json(mod)
    legalise(text)  # fails now, while the importer can still name the operator
    if variables := _variables(inputs):
        return apply(RelaxFunction(name, text, shape, dtype), variables)[0]
    return constant(_evaluator(text)([]))


@lru_cache(maxsize=256)
def _evaluator(module_json: str) -> Callable[[Sequence[Array]], Array]:
    """Runs the module of a `foreign` node on this machine."""
    main = relax.VirtualMachine(tvm.compile(legalise(module_json), "llvm"), tvm.cpu())["main"]
    return lambda arrays: main(*map(tvm_tensor, arrays)).numpy()


def _scan(compute: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """TVM leaves running sums and products to its backends."""

    def rule(builder: Any, call: Any) -> Any:
        (x,), attrs = call.args, call.attrs
        return builder.call_te(compute, x, attrs.axis, str(call.ty.dtype), attrs.exclusive)

    return rule
