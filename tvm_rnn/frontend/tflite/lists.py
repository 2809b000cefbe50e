"""TensorFlow's TensorList operators, Flex or custom. The lists exist at compile time only."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tvm_rnn import ops
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.call import Call, Converter
from tvm_rnn.frontend.tflite.scope import TensorList
from tvm_rnn.ir.dtypes import INT32
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.limits import MAX_TRIPS, check_shape


def _items(call: Call) -> Sequence[Value | None]:
    item = call.item(0)
    if not isinstance(item, TensorList):
        raise TvmRnnError("its first input is not a list")
    return item.items


def _index(call: Call, length: int) -> int:
    index = call.integer(1, "index")
    require(0 <= index < length, f"index {index} is outside a list of {length}")
    return index


def _unset_item(call: Call, shape_at: int) -> Value:
    """Zeros, in the shape of the other items or else the stated one."""
    known = next((item for item in _items(call) if item), None)
    shape = known.shape if known else call.integers(shape_at, "element shape")
    require(min(shape, default=0) >= 0, "it reads an item that was never set, of unknown shape")
    check_shape(shape)
    return constant(np.zeros(shape, call.result.dtype))


def _reserve(call: Call) -> TensorList:
    """Flex or custom; a constant length."""
    length = call.integer(1, "length")
    require(
        0 <= length <= MAX_TRIPS, f"its length is {length}; at most {MAX_TRIPS:,} are supported"
    )
    return TensorList([None] * length)


def _from_tensor(call: Call) -> TensorList:
    """Flex or custom."""
    x = call.value(0)
    require(x.shape and x.shape[0] <= MAX_TRIPS, f"it cannot make a list of the rows of {x.shape}")
    return TensorList([ops.take(x, 0, index) for index in range(x.shape[0])])


def _get_item(call: Call) -> Value:
    """Flex or custom; the index must not depend on run-time values."""
    items = _items(call)
    return items[_index(call, len(items))] or _unset_item(call, 2)


def _set_item(call: Call) -> TensorList:
    """Flex or custom; the index must not depend on run-time values."""
    items = list(_items(call))
    # The custom operator has no attributes, and always grows its list.
    grows = call.option("resize_if_index_out_of_bounds", not call.operator.options)
    index = _index(call, MAX_TRIPS if grows else len(items))
    items += [None] * (index + 1 - len(items))
    items[index] = call.value(2)
    return TensorList(items)


def _stack(call: Call) -> Value:
    """Flex or custom."""
    items, stated = _items(call), call.option("num_elements", -1)
    require(items, "its list is empty")
    require(stated in (-1, len(items)), f"its list has {len(items)} items, not {stated}")
    return shapes.stack([item or _unset_item(call, 1) for item in items], 0)


def _length(call: Call) -> Value:
    """Flex or custom."""
    return constant(len(_items(call)), INT32)


CONVERTERS: dict[str, Converter] = {
    "TensorListReserve": _reserve,
    "TensorListFromTensor": _from_tensor,
    "TensorListGetItem": _get_item,
    "TensorListSetItem": _set_item,
    "TensorListStack": _stack,
    "TensorListLength": _length,
}
