"""TensorFlow's TensorList operators, Flex or custom. The lists exist at compile time only."""

from collections.abc import Sequence

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.counters import scalar
from tvm_rnn.frontend.loops import CarriedList
from tvm_rnn.frontend.shapes import expect, require, require_count
from tvm_rnn.frontend.tflite.call import Call, converts
from tvm_rnn.frontend.tflite.scope import Item, TensorList
from tvm_rnn.ir.dtypes import INT32
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.limits import MAX_LIST_ITEMS, check_shape


def _items(item: Item) -> Sequence[Value | None]:
    require(not isinstance(item, CarriedList), "it reads a list that its loop changes")
    return expect(item, TensorList, "its first input is not a list").items


def _checked(index: int, length: int) -> int:
    require(0 <= index < length, f"index {index} is outside a list of {length}")
    return index


def _unset_item(call: Call, shape_at: int) -> Value:
    """Zeros, in the shape of the other items or else the stated one."""
    known = next((item for item in _items(call.item(0)) if item), None)
    shape = known.shape if known else call.integers(shape_at, "element shape")
    require(min(shape, default=0) >= 0, "it reads an item that was never set, of unknown shape")
    check_shape(shape)
    return constant(np.zeros(shape, call.result.dtype))


@converts("TensorListReserve")
def _reserve(call: Call) -> TensorList:
    """Flex or custom; a constant length."""
    length = call.integer(1, "length")
    require(0 <= length <= MAX_LIST_ITEMS, f"its length {length} is not 0 to {MAX_LIST_ITEMS:,}")
    return TensorList([None] * length)


@converts("TensorListFromTensor")
def _from_tensor(call: Call) -> TensorList:
    """Flex or custom."""
    x = call.value(0)
    require(x.shape and x.shape[0] <= MAX_LIST_ITEMS, f"it cannot list the rows of {x.shape}")
    return TensorList([ops.take(x, 0, index) for index in range(x.shape[0])])


@converts("TensorListGetItem")
def _get_item(call: Call) -> Value:
    """Flex or custom; the index must not depend on run-time values."""
    items = _items(call.item(0))
    if indices := call.counters.bounds(call.value(1)):
        require_count(indices, 1, "numbers for its index")
        rows = shapes.stack([item or _unset_item(call, 2) for item in items], 0)
        return ops.gather(rows, scalar(indices[0]), from_end=False)
    return items[_checked(call.integer(1, "index"), len(items))] or _unset_item(call, 2)


@converts("TensorListSetItem")
def _set_item(call: Call) -> TensorList | CarriedList:
    """Flex or custom; the index must not depend on run-time values."""
    # The custom operator has no attributes, and always grows its list.
    grows = call.option("resize_if_index_out_of_bounds", not call.operator.options)

    def write_all(old: Item, indices: Value, rows: Value) -> TensorList:
        require(indices.is_constant, "its index must be constant")
        items, numbers = list(_items(old)), shapes.integers(indices.array, "index")
        for index, trip in dict(zip(numbers, range(rows.shape[0]), strict=True)).items():
            _checked(index, MAX_LIST_ITEMS if grows else len(items))
            items += [None] * (index + 1 - len(items))
            items[index] = ops.take(rows, 0, trip)
        return TensorList(items)

    old, index, row = call.item(0), ops.reshape(call.value(1), ()), call.value(2)
    if isinstance(old, CarriedList):
        return old.written(write_all, index, row)
    return write_all(old, index, ops.stack([row]))


@converts("TensorListStack")
def _stack(call: Call) -> Value:
    """Flex or custom."""
    items, stated = _items(call.item(0)), call.option("num_elements", -1)
    require(items, "its list is empty")
    require(stated in (-1, len(items)), f"its list has {len(items)} items, not {stated}")
    return shapes.stack([item or _unset_item(call, 1) for item in items], 0)


@converts("TensorListLength")
def _length(call: Call) -> Value:
    """Flex or custom."""
    return constant(len(_items(call.item(0))), INT32)
