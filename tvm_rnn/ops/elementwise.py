"""What the element-wise operators share. They broadcast as in NumPy, and fuse into passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.lanes import Lanes
from tvm_rnn.code.wide_lanes import converted
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType
from tvm_rnn.ir.graph import Array, Node, Value, apply, constant
from tvm_rnn.ir.interpreter import aligned, fold
from tvm_rnn.ir.layout import common_shape
from tvm_rnn.ir.operator import Op, TensorType


@dataclass(frozen=True)
class Site:
    """A node in the pass that computes it. Its parameters are named after it."""

    lanes: Lanes
    name: str
    node: Node

    def parameter(self, part: str, values: ArrayLike) -> Expr:
        """From an array of [trip, unit]."""
        return self.lanes.parameter(f"{self.name}_{part}", values)

    def per_step(self, part: str, values: Sequence[int]) -> Expr:
        return self.parameter(part, np.reshape(values, (-1, 1)))


class Elementwise(Op):
    """Calling one builds a node, or computes the result if all operands are constant.

    Unless it is quantised, its integers are plain numbers that wrap.
    """

    arity: ClassVar[int]
    #: Its meaning on arrays that broadcast.
    compute: ClassVar[Any]
    #: The function of <math.h> that computes it in float64, in place of a routine.
    libm_name: ClassVar[str | None] = None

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

    def emit(self, site: Site, *operands: Expr) -> Expr:
        """Its C. Most operators leave this, and say only what they do in each kind of number."""
        source, target = site.node.inputs[-1].dtype, site.node.output.dtype
        if source.is_wide:
            return self.in_wide(site.lanes, source, *operands)
        if source is FLOAT32:
            # Float ranges are not tracked: they would be wrong for NaN, and nothing needs them.
            return self.in_float(site.lanes, *(x.unbounded() for x in operands))
        return wrapped(site.lanes, self.in_int32(site.lanes, *operands), target)

    def in_float(self, lanes: Lanes, *operands: Expr) -> Expr:
        """By default, the function of <math.h> that has its name."""
        return lanes.libm(self.name, *operands)

    def in_int32(self, lanes: Lanes, *operands: Expr) -> Expr:
        raise TvmRnnError(f"{self.name} of plain integers is not supported. Cast them to float32.")

    def in_wide(self, lanes: Lanes, dtype: DType, *operands: Expr) -> Expr:
        """In a type that lanes do not hold, such as int64. By default, a routine of its name."""
        if dtype is FLOAT64 and self.libm_name:
            return lanes.libm(self.libm_name, *operands)
        held = dtype if dtype in (FLOAT64, UINT64) else INT64
        y = lanes.call(f"{self.name}_{held}", *operands)
        return y if held is dtype or self.result_type(dtype) is BOOL else converted(y, dtype)


def wrapped(lanes: Lanes, x: Expr, dtype: DType) -> Expr:
    """The low bits that a narrower integer type keeps."""
    if x.fits(*dtype.limits):
        return x
    if not dtype.limits.low:
        return x.low_bits(dtype.bits)
    return lanes.call("shift_wrap", x, 32 - dtype.bits).within(*INT32.limits) >> 32 - dtype.bits
