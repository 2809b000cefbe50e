"""What the element-wise operators share. They broadcast as in NumPy, and fuse into passes."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.graph import Array, Value, apply, constant
from tvm_rnn.ir.interpreter import aligned, fold
from tvm_rnn.ir.layout import common_shape
from tvm_rnn.ir.operator import Op, TensorType


class Elementwise(Op):
    """Calling one builds a node, or computes the result if all operands are constant.

    Unless it is quantised, its integers are plain numbers that wrap.
    """

    arity: ClassVar[int]
    #: Its meaning on arrays that broadcast.
    compute: ClassVar[Any]

    def __call__(self, first: Value, *others: Value | float) -> Value:
        """A number takes the type of the first operand."""
        inputs = [first, *(x if isinstance(x, Value) else constant(x, first.dtype) for x in others)]
        if all(x.is_constant and not x.is_stepwise for x in inputs):
            return fold(self, inputs)
        return apply(self, inputs)[0]

    def result_type(self, *operands: DType) -> DType:
        return operands[0]

    def takes(self, *operands: DType) -> bool:
        return len(set(operands)) == 1

    def infer(self, *inputs: Value) -> list[TensorType]:
        shape = common_shape(*(x.shape for x in inputs))
        return [TensorType(shape, self.result_type(*(x.dtype for x in inputs)))]

    def accepts(self, *inputs: Value) -> bool:
        return len(inputs) == self.arity and self.takes(*(x.dtype for x in inputs))

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(self.compute(*aligned(operands)))
