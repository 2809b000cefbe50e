"""The statements that copy data: whole tensors, or rows chosen at run time."""

from __future__ import annotations

import math

from tvm_rnn.emit import c_text
from tvm_rnn.emit.addresses import Names, Position, byte_count, each_row
from tvm_rnn.ir.layout import merge_axes
from tvm_rnn.schedule.program import Copy, Indexed, Ref


def emit_copy(copy: Copy, names: Names) -> list[str]:
    layouts = merge_axes([copy.source.layout, copy.target.layout])
    source, target = Ref(copy.source.buffer, layouts[0]), Ref(copy.target.buffer, layouts[1])
    (count,) = source.layout.shape[-1:] or (1,)
    strides = [layout.strides[-1] if layout.shape else 1 for layout in layouts]
    types = source.buffer.dtype, target.buffer.dtype

    def body(rows: list[Position]) -> list[str]:
        if types[0] == types[1] and strides == [1, 1]:
            to, size = names.pointer(target, rows[1]), byte_count(count, target)
            if (byte := source.buffer.repeated_byte) is not None:
                return [f"memset({to}, {byte}, {size});"]
            return [f"memcpy({to}, {names.pointer(source, rows[0])}, {size});"]
        x = names.element(source, [*rows[0], ("i", strides[0])])
        if types == ("int64", "int32"):
            x = f"{x} > INT32_MAX ? INT32_MAX : {x} < INT32_MIN ? INT32_MIN : (int32_t){x}"
        y = names.element(target, [*rows[1], ("i", strides[1])])
        return c_text.counted_loop("i", count, [f"{y} = {x};"])

    return each_row([source, target], body)


def emit_indexed(task: Indexed, names: Names) -> list[str]:
    length, *row_shape = task.node.inputs[0].shape
    row = math.prod(row_shape)
    read, written = ("index", "i") if task.node.op == "gather" else ("i", "index")
    source = names.pointer(task.source, [(read, row)])
    target = names.pointer(task.target, [(written, row)])
    body = [f"int32_t index = {names.element(task.indices, [('i', 1)])};"]
    if task.node.attrs["from_end"]:
        body.append(f"if (index < 0) index += {length};")
    body.append(f"if (index < 0 || index >= {length}) return 1;")
    body.append(f"memcpy({target}, {source}, {byte_count(row, task.target)});")
    return c_text.counted_loop("i", task.indices.layout.size, body)
