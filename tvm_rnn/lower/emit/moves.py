"""The statements that copy data: whole tensors, or rows chosen at run time."""

from __future__ import annotations

import math

import numpy as np

from tvm_rnn.code import c_text
from tvm_rnn.ir.layout import merge_axes
from tvm_rnn.lower.emit.addresses import Names, Position, byte_count, each_row
from tvm_rnn.lower.schedule.program import Copy, Indexed, Ref

#: Shorter runs than this are copied faster by loads and stores than by a call.
_MIN_MEMCPY_BYTES = 256
_ELEMENTS_PER_TRIP = 4
_STRIDED = "RNN_STRIDED_LOOP"


def emit_copy(copy: Copy, names: Names, functions: dict[str, str]) -> list[str]:
    """`functions` collects the name of each copy function, by its text after the name."""
    layouts = merge_axes([copy.source.layout, copy.target.layout])
    source, target = Ref(copy.source.buffer, layouts[0]), Ref(copy.target.buffer, layouts[1])
    shape, dtype = target.layout.shape or (1,), target.buffer.dtype
    byte = source.buffer.repeated_byte
    packed = [layout.strides[-1:] in ((), (1,)) for layout in layouts]
    is_long = len(shape) == 1 or shape[-1] * np.dtype(dtype).itemsize >= _MIN_MEMCPY_BYTES
    if copy.is_shift or not (is_long and packed[1] and (packed[0] or byte is not None)):
        text = _copy_function(source, target)
        name = functions.setdefault(text, f"copy{len(functions)}")
        return [f"{name}({names.pointer(target)}, {names.pointer(source)});"]

    def body(rows: list[Position]) -> list[str]:
        to, size = names.pointer(target, rows[1]), byte_count(shape[-1], target)
        if byte is not None:
            return [f"memset({to}, {byte}, {size});"]
        return [f"memcpy({to}, {names.pointer(source, rows[0])}, {size});"]

    return each_row([source, target], body)


def _copy_function(source: Ref, target: Ref) -> str:
    # The longest axis goes inside. Its loads stand together, so that they pipeline.
    order = np.argsort(target.layout.shape, kind="stable").tolist()
    layouts = [ref.layout.transposed(order) for ref in (source, target)]
    *outer, count = layouts[0].shape or (1,)
    c_type = c_text.c_type(target.buffer.dtype)

    def element(side: int, start: int, looped: bool) -> str:
        *strides, stride = layouts[side].strides or (0,)
        rows = ((f"row{axis}", s) for axis, s in enumerate(strides))
        index = c_text.linear(start * stride, *rows, ("i", stride * looped))
        return f"to[{index}]" if side else f"from[{index}]"

    def run(starts: range, looped: bool) -> list[str]:
        loads = [f"const {c_type} v{k} = {element(0, k, looped)};" for k in starts]
        return [*loads, *(f"{element(1, k, looped)} = v{k};" for k in starts)]

    whole = count - count % _ELEMENTS_PER_TRIP if count > 2 * _ELEMENTS_PER_TRIP else 0
    head = f"for (int32_t i = 0; i < {whole}; i += {_ELEMENTS_PER_TRIP})"
    body = [_STRIDED, *c_text.block(head, run(range(_ELEMENTS_PER_TRIP), True))] if whole else []
    body += run(range(whole, count), False)
    for axis, length in reversed(list(enumerate(outer))):
        body = [_STRIDED, *c_text.counted_loop(f"row{axis}", length, body)]
    signature = f"({c_type} *to, const {c_type} *from)"
    return c_text.wrapped(c_text.block(signature, body)) + "\n"


def emit_indexed(task: Indexed, names: Names) -> list[str]:
    length, *row_shape = task.node.inputs[0].shape
    row = math.prod(row_shape)
    read, written = ("index", "i") if task.node.op == "gather" else ("i", "index")
    source = names.pointer(task.source, [(read, row)])
    target = names.pointer(task.target, [(written, row)])
    index_type = c_text.c_type(task.indices.buffer.dtype)
    body = [f"{index_type} index = {names.element(task.indices, [('i', 1)])};"]
    if task.node.attrs["from_end"]:
        body.append(f"if (index < 0) index += {length};")
    body.append(f"if (index < 0 || index >= {length}) return 1;")
    body.append(f"memcpy({target}, {source}, {byte_count(row, task.target)});")
    return c_text.counted_loop("i", task.indices.layout.size, body)
