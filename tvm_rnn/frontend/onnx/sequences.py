"""ONNX's sequences of tensors. They exist at compile time only."""

from tvm_rnn import ops
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.counters import scalar
from tvm_rnn.frontend.loops import CarriedList
from tvm_rnn.frontend.onnx.call import CONVERTERS, Call, alike, converts
from tvm_rnn.frontend.onnx.deferred import Item
from tvm_rnn.frontend.shapes import require, require_count
from tvm_rnn.ir.dtypes import INT64
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.limits import MAX_LIST_ITEMS


@converts("SequenceEmpty")
def _sequence_empty(call: Call) -> Item:
    call.without_effect("dtype")
    return []


def _position(call: Call, at: int, default: int, last: int) -> int:
    position = call.integer(at, "position") if call.has(at) else default
    require(-len(call.sequence(0)) <= position <= last, f"it has no position {position}")
    return position


def _require_room(count: int) -> None:
    require(count <= MAX_LIST_ITEMS, f"its sequence is over the limit of {MAX_LIST_ITEMS:,} items")


def _append_rows(items: list[Value], rows: Value) -> list[Value]:
    _require_room(len(items) + rows.shape[0])
    return items + [ops.take(rows, 0, t) for t in range(rows.shape[0])]


@converts("SequenceInsert")
def _sequence_insert(call: Call) -> Item:
    if isinstance(carried := call.item(0), CarriedList):
        require(not call.has(2), "it does not insert at the end")
        return carried.written(_append_rows, call.value(1))
    items = list(call.sequence(0))
    _require_room(len(items) + 1)
    items.insert(_position(call, 2, len(items), len(items)), call.value(1))
    return items


@converts("SequenceErase")
def _sequence_erase(call: Call) -> Item:
    items = list(call.sequence(0))
    del items[_position(call, 1, -1, len(items) - 1)]
    return items


@converts("SequenceAt")
def _sequence_at(call: Call) -> Item:
    items = call.sequence(0)
    if positions := call.loops.counters.bounds(call.value(1)):
        require_count(positions, 1, "positions")
        return ops.gather(shapes.stack(items, 0), scalar(positions[0]))
    return items[_position(call, 1, len(items), len(items) - 1)]


@converts("SplitToSequence")
def _split_to_sequence(call: Call) -> Item:
    x, keep_axis = call.value(0), call.flag("keepdims", True)
    axis = call.axis(x, 0)
    length = x.shape[axis]
    _require_room(length)
    if not call.has(1) and not keep_axis:
        return [ops.take(x, axis, index) for index in range(length)]
    sizes = call.integers(1, "sizes") if call.has(1) else [1]
    if not (call.has(1) and call.value(1).shape):
        (size,) = sizes
        require(size > 0, f"its size is {size}")
        sizes = [min(size, length - start) for start in range(0, length, size)]
    return shapes.split(x, axis, sizes)


@converts("ConcatFromSequence")
def _concat_from_sequence(call: Call) -> Item:
    join = shapes.stack if call.flag("new_axis") else shapes.concat
    return join(alike(call.sequence(0)), call.required("axis", int))


CONVERTERS |= {
    "SequenceConstruct": lambda call: call.values(),
    "SequenceLength": lambda call: constant(len(call.sequence(0)), INT64),
}
