"""One operator of the file, as its converter sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm_rnn.frontend.converters import Converters
from tvm_rnn.frontend.counters import Bound, Counters
from tvm_rnn.frontend.shapes import expect, integers, require, require_count
from tvm_rnn.frontend.tflite.reader import Operator, Tensor
from tvm_rnn.frontend.tflite.scope import Item, Scope
from tvm_rnn.ir.dtypes import BOOL, FLOAT32, INT8, INT16, INT32, INT64, UINT8, UINT32, DType
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops import Quant

ARITHMETIC_TYPES = (FLOAT32, INT8, INT16)
#: The integers that are plain numbers, never quantised.
INTEGER_TYPES = (INT32, INT64, UINT32)


def quant_of(tensor: Tensor) -> Quant:
    if tensor.dtype.is_float:
        return Quant()
    name = f"tensor {tensor.name!r}"
    require(tensor.dtype is not BOOL, f"{name} is {tensor.dtype}")
    require(len(tensor.scales), f"{name} is {tensor.dtype} but has no scale")
    require(len(set(tensor.scales)) == 1, f"{name} has a scale per channel, but is not a weight")
    scale = float(tensor.scales[0])
    zero_point = int(tensor.zero_points[0]) if len(tensor.zero_points) else 0
    usable = math.isfinite(scale) and (scale > 0 or (scale == 0 and tensor.data is not None))
    require(usable, f"{name} has the scale {scale}")
    low, high = tensor.dtype.limits
    require(low <= zero_point <= high, f"{name} has the zero point {zero_point}")
    return Quant(scale, zero_point)


def is_quantised(tensor: Tensor) -> bool:
    return bool(tensor.dtype in (INT8, UINT8, INT16) and len(tensor.scales))


def stored_zero(tensor: Tensor) -> int:
    return quant_of(tensor).zero_point if is_quantised(tensor) else 0


@dataclass(frozen=True)
class Call:
    operator: Operator
    scope: Scope

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        found = self.has(index) and self.operator.inputs[index]
        return expect(found, Tensor, f"input {index} is missing")

    def item(self, index: int) -> Item:
        return self.scope.read(self.tensor(index))

    def items(self) -> list[Item]:
        return [self.item(index) for index in range(len(self.operator.inputs))]

    def value(self, index: int, dtypes: Sequence[DType] = ()) -> Value:
        value = self.scope.value(self.tensor(index))
        require(
            not dtypes or value.dtype in dtypes,
            f"input {index} is {value.dtype}; supported: {', '.join(map(str, dtypes))}",
        )
        return value

    def operand(self, index: int = 0, dtypes: Sequence[DType] = ARITHMETIC_TYPES) -> Value:
        """An input that has the type of the result."""
        x = self.value(index, dtypes)
        require(self.result.dtype == x.dtype, f"it turns {x.dtype} into {self.result.dtype}")
        return x

    def fixed(self, index: int, role: str) -> Value:
        value = self.value(index)
        require(value.is_constant, f"its {role} must be constant")
        return value

    def integers(self, index: int, role: str) -> list[int]:
        return integers(self.fixed(index, role).array, role)

    def integer(self, index: int, role: str) -> int:
        numbers = self.integers(index, role)
        require_count(numbers, 1, f"numbers for its {role}")
        return numbers[0]

    def bounds(self, index: int, role: str) -> Sequence[Bound]:
        """`integers`, which in a loop may move with its counters."""
        return self.counters.bounds(self.value(index)) or self.integers(index, role)

    @property
    def counters(self) -> Counters:
        return self.scope.context.loops.counters

    def quant(self, index: int) -> Quant:
        return quant_of(self.tensor(index))

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    @property
    def result(self) -> Tensor:
        require(self.operator.outputs, "it has no output")
        return self.operator.outputs[0]

    def quants(self, *indices: int) -> list[Quant]:
        """Of these inputs and then the result, or nothing for an operator that is not quantised."""
        if self.result.dtype not in (INT8, INT16):
            return []
        return [*map(self.quant, indices), quant_of(self.result)]


Converter = Callable[[Call], Item | Sequence[Item]]
CONVERTERS = Converters[Converter]()
converts = CONVERTERS.register
