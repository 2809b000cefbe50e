"""The quantised element-wise operators, equal to TensorFlow Lite Micro's reference to the bit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tvm_rnn.arithmetic import addition, curves, tables
from tvm_rnn.arithmetic.fixed_point import Ints, Multiplier, round_half_away
from tvm_rnn.ir.dtypes import FLOAT32, INT8, INT16, DType, Range
from tvm_rnn.ir.graph import Array, Node, Value, apply
from tvm_rnn.ir.interpreter import aligned
from tvm_rnn.ir.operator import Op, ZeroIf
from tvm_rnn.ops.arithmetic import Add, Multiply, Subtract, Sum
from tvm_rnn.ops.base import Elementwise
from tvm_rnn.ops.fixed_point import Saturating
from tvm_rnn.ops.functions import Curve, Sigmoid, Tanh


@dataclass(frozen=True)
class Quant:
    """The real value of integer `q` is `scale * (q - zero_point)`."""

    scale: float = 1.0
    zero_point: int = 0


def quantisation(*operands: Quant) -> tuple[Array, Array]:
    """The `scales` and `zero_points` of an operator."""
    return (
        np.array([q.scale for q in operands], np.float32),
        np.array([q.zero_point for q in operands], np.int32),
    )


@dataclass(frozen=True, eq=False)
class Quantised(Op):
    is_quantised = True
    stepwise_ranks: ClassVar[Mapping[str, int]] = {"scales": 1, "zero_points": 1}
    #: For each operand, and then for the result.
    scales: Array
    zero_points: Array
    dtype: DType

    def quant(self, operand: int) -> Quant:
        return Quant(float(self.scales[operand]), int(self.zero_points[operand]))

    def with_quants(self, *operands: Quant) -> Quantised:
        scales, zero_points = quantisation(*operands)
        return replace(self, scales=scales, zero_points=zero_points)

    def bounds(self, node: Node, *operands: Range) -> Any:
        return None

    def _centred(self, x: Array, operand: int) -> Ints:
        return np.asarray(x.astype(np.int64) - self.zero_points[operand])

    def _finished(self, y: Ints) -> Array:
        return np.asarray(np.clip(y + self.zero_points[-1], *self.dtype.limits))


class QuantisedElementwise(Quantised, Elementwise):
    def result_type(self, *operands: DType) -> DType:
        return self.dtype

    def takes(self, *operands: DType) -> bool:
        return {*operands, self.dtype} <= {INT8, INT16}


class QuantisedSum(QuantisedElementwise, Sum):
    def evaluate(self, *operands: Array) -> Array:
        a, b = aligned(operands)
        steps = addition.Rescalings.of(self.scales, self.dtype)
        return self._finished(steps.apply(self._centred(a, 0), self.sign, self._centred(b, 1)))


class QuantisedAdd(QuantisedSum, Add):
    pass


class QuantisedSubtract(QuantisedSum, Subtract):
    pass


class QuantisedMultiply(QuantisedElementwise, Multiply):
    def evaluate(self, *operands: Array) -> Array:
        a, b = aligned(operands)
        left, right, result = self.scales.astype(np.float64)
        factor = Multiplier.of(left * right / result)
        return self._finished(factor.apply(self._centred(a, 0) * self._centred(b, 1)))


class QuantisedCurve(QuantisedElementwise, Curve):
    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        if self.dtype is INT8:
            (table,) = tables.int8_activation(self.name, self.scales[None], self.zero_points[None])
            return np.asarray(table[x.astype(np.int64) + 128])
        return curves.int16_activation(self.name, x.astype(np.int64), float(self.scales[0]))


class QuantisedSigmoid(QuantisedCurve, Sigmoid):
    pass


class QuantisedTanh(QuantisedCurve, Tanh):
    pass


@dataclass(frozen=True, eq=False)
class Convert(QuantisedElementwise, Saturating):
    """(x): the same real values in another type or quantisation."""

    name = "convert"
    only_moves = True
    zero_if = ZeroIf.ALL

    def takes(self, *operands: DType) -> bool:
        return not (
            operands[0].is_wide or self.dtype.is_wide or operands[0] is self.dtype is FLOAT32
        )

    def evaluate(self, *operands: Array) -> Array:
        (x,), (source, target) = operands, self.scales
        if x.dtype.kind == "f":
            steps = np.clip(np.nan_to_num(x / target), -(2**17), 2**17)
            return self._finished(round_half_away(steps))
        if self.dtype is FLOAT32:
            return np.asarray(self._centred(x, 0).astype(np.float32) * source)
        factor = Multiplier.of(float(source) / float(target))
        return self._finished(
            self._centred(x, 0) if source == target else factor.apply(self._centred(x, 0))
        )


#: The quantised class of each operator that has one.
QUANTISED_FORMS: Mapping[type[Op], type[QuantisedElementwise]] = {
    Add: QuantisedAdd,
    Subtract: QuantisedSubtract,
    Multiply: QuantisedMultiply,
    Sigmoid: QuantisedSigmoid,
    Tanh: QuantisedTanh,
}


def with_scales(
    op: Elementwise, inputs: Sequence[Value], quants: Sequence[Quant], dtype: str | None = None
) -> Value:
    """`op` on quantised tensors. `quants` has theirs and then the result's, or is empty."""
    if not quants:
        return op(*inputs)
    form = QUANTISED_FORMS[type(op)](*quantisation(*quants), DType.of(dtype or inputs[0].dtype))
    return apply(form, inputs)[0]


def converted(x: Value, source: Quant, target: Quant, dtype: str) -> Value:
    """`convert`, with a node even where it could be left out."""
    return apply(Convert(*quantisation(source, target), DType.of(dtype)), [x])[0]


def convert(x: Value, source: Quant, target: Quant, dtype: str) -> Value:
    """Quantise, dequantise or requantise."""
    if x.dtype == dtype and source == target:
        return x
    is_round_trip = x.dtype is FLOAT32 and x.producer and x.node.inputs[0].dtype == dtype
    if is_round_trip and x.node.op.key == Convert(*quantisation(target, source), FLOAT32).key:
        return x.node.inputs[0]
    if x.is_constant and dtype == FLOAT32:
        real = (x.array.astype(np.float64) - source.zero_point) * np.float32(source.scale)
        return Value(x.shape, dtype, data=np.asarray(real, np.float32))
    return converted(x, source, target, dtype)
