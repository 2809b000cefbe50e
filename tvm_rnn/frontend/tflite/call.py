"""One operator of the file, as its converter sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm_rnn.frontend.converters import Converters
from tvm_rnn.frontend.counters import Bound, Counters
from tvm_rnn.frontend.shapes import expect, integers, require, require_count
from tvm_rnn.frontend.tflite.reader import Operator, Tensor
from tvm_rnn.frontend.tflite.scope import Item, Scope
from tvm_rnn.ir.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT32, DType
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops import Quant

ARITHMETIC_TYPES = (FLOAT32, INT8, INT16)
#: Plain numbers, which are never quantised.
PLAIN_TYPES = (FLOAT32, INT32, INT64, UINT32)
NUMBER_TYPES = (*ARITHMETIC_TYPES, INT32, INT64, UINT32)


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
        return self.tensor(index).quant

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
        return [*map(self.quant, indices), self.result.quant]


Converter = Callable[[Call], Item | Sequence[Item]]
CONVERTERS = Converters[Converter]()
converts = CONVERTERS.register
