"""The statements that copy data: whole tensors, or rows chosen at run time."""

import math
from collections.abc import Sequence

import numpy as np

from tvm_rnn import ops
from tvm_rnn.code import statements as st
from tvm_rnn.code.expressions import Affine, Call, Element, Expr, Position, Variable
from tvm_rnn.code.lanes import UNIT
from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.layout import merge_axes
from tvm_rnn.lower.emit.addresses import Names, each_row
from tvm_rnn.lower.schedule.program import Copy, Indexed, Ref

#: Shorter runs than this are copied faster by loads and stores than by a call.
_MIN_MEMCPY_BYTES = 256
_ELEMENTS_PER_TRIP = 4


def copy_row(to: Expr, source: Expr | int, count: int, dtype: DType) -> st.Statement:
    """From a pointer, or with every byte set to a number."""
    name = "memset" if isinstance(source, int) else "memcpy"
    size = Expr.number(count).infix("*", Call("sizeof", [Variable(dtype.c_type)]))
    call = Call(name, [to, Expr.number(source) if isinstance(source, int) else source, size])
    nbytes = count * dtype.itemsize
    return st.Inlined(call, [st.Part(name), st.Part(f"{name} byte", copies=0, runs=nbytes)])


def emit_copy(copy: Copy, names: Names, functions: list[st.Function]) -> st.Block:
    """`functions` collects the copy functions, each once."""
    layouts = merge_axes([copy.source.layout, copy.target.layout])
    source, target = Ref(copy.source.buffer, layouts[0]), Ref(copy.target.buffer, layouts[1])
    shape, dtype = target.layout.shape or (1,), target.buffer.dtype
    byte = source.buffer.repeated_byte
    packed = [layout.strides[-1:] in ((), (1,)) for layout in layouts]
    is_long = len(shape) == 1 or shape[-1] * dtype.itemsize >= _MIN_MEMCPY_BYTES
    if copy.is_shift or not (is_long and packed[1] and (packed[0] or byte is not None)):
        parameters = [
            st.Parameter(f"const {dtype.c_type} *", "from"),
            st.Parameter(f"{dtype.c_type} *", "to"),
        ]
        body = _copy_loops(source, target)
        function = next((f for f in functions if f.body == body), None)
        if function is None:
            functions.append(function := st.Function(f"copy{len(functions)}", parameters, body))
        return [st.Evaluate(Call(function.name, [names.pointer(source), names.pointer(target)]))]

    def row(rows: Sequence[Position]) -> st.Block:
        origin = names.pointer(source, rows[0]) if byte is None else byte
        return [copy_row(names.pointer(target, rows[1]), origin, shape[-1], dtype)]

    return each_row([source, target], row)


def _copy_loops(source: Ref, target: Ref) -> st.Block:
    # The longest axis goes inside. Its loads stand together, so that they pipeline.
    order = np.argsort(target.layout.shape, kind="stable").tolist()
    layouts = [ref.layout.transposed(order) for ref in (source, target)]
    *outer, count = layouts[0].shape or (1,)
    held = f"const {target.buffer.dtype.c_type}"

    def element(side: int, start: int, looped: bool) -> Expr:
        *strides, stride = layouts[side].strides or (0,)
        index = Affine(start * stride, [*st.counters("row", strides), (UNIT, stride * looped)])
        return Element(Variable("to" if side else "from"), index)

    def run(starts: range, looped: bool) -> st.Block:
        loads = [st.Let(held, f"v{k}", element(0, k, looped)) for k in starts]
        return [*loads, *(st.Assign(element(1, k, looped), Variable(f"v{k}")) for k in starts)]

    whole = count - count % _ELEMENTS_PER_TRIP if count > 2 * _ELEMENTS_PER_TRIP else 0
    trip, step = run(range(_ELEMENTS_PER_TRIP), True), Expr.number(_ELEMENTS_PER_TRIP)
    loops = [st.Loop("i", Expr.number(whole), trip, step, is_strided=True)] if whole else []
    return st.nest("row", outer, [*loops, *run(range(whole, count), False)], is_strided=True)


def emit_indexed(task: Indexed, names: Names) -> st.Block:
    rows, *row_shape = task.node.inputs[0].shape
    index, length, row = Variable("index"), Expr.number(rows), math.prod(row_shape)
    read, written = (index, UNIT) if isinstance(task.node.op, ops.Gather) else (UNIT, index)
    source = names.pointer(task.source, [(read, row)])
    target = names.pointer(task.target, [(written, row)])
    chosen = names.element(task.indices, [(UNIT, 1)])
    body: list[st.Statement] = [st.Let(task.indices.buffer.dtype.c_type, "index", chosen)]
    is_negative = index.infix("<", Expr.number(0))
    if ops.Indexing.of(task.node).from_end:
        body.append(st.If(is_negative, 0, [st.Assign(index, length, "+=")]))
    is_outside = is_negative.infix("||", index.infix(">=", length))
    body.append(st.If(is_outside, 0, [st.Return(Expr.number(1))]))
    body.append(copy_row(target, source, row, task.target.buffer.dtype))
    return [st.Loop("i", Expr.number(task.indices.layout.size), body)]
