"""The product of a constant matrix with each row of a tensor, in every arithmetic."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from types import MappingProxyType

import numpy as np

from tvm_rnn.arithmetic.fixed_point import Multiplier, dense_multiplier, round_half_away
from tvm_rnn.ir.dtypes import FLOAT32, INT8, INT16, INT32
from tvm_rnn.ir.graph import Array, Graph, Node, Value, apply, constant
from tvm_rnn.ir.interpreter import aligned
from tvm_rnn.ir.operator import IntegerForm, Op, TensorType
from tvm_rnn.ops.quantised import Quantised

#: Keeps an input of zeros from dividing by zero when it is quantised at run time.
MIN_DYNAMIC_RANGE = 1e-30


@dataclass(frozen=True, eq=False)
class Dense(Op):
    """(x, weights, addend): `x @ weights.T + addend`, in float32 or in plain int32.

    The addend is a constant bias. In float it may also be another dense node, which makes a chain.
    """

    name = "dense"
    integer_form = IntegerForm.MATRIX
    role: str = field(default="dense", kw_only=True)

    @property
    def caption(self) -> str:
        return self.role

    @property
    def is_rowwise(self) -> bool:
        """Whether a row of the result depends on no other row of the input."""
        return True

    def outputs(self, selection: slice) -> Dense:
        """The operator for these rows of the weights."""
        names = (name for name in self.attributes if name.startswith("weight_"))
        arrays = {name: self.attributes[name] for name in names}
        return replace(self, **{name: x[selection] for name, x in arrays.items() if x.ndim})

    def infer(self, *inputs: Value) -> list[TensorType]:
        x, weights, _ = inputs
        dtype = (
            self.dtype if isinstance(self, Quantised) else x.dtype if x.dtype.is_float else INT32
        )
        return [TensorType((*x.shape[:-1], weights.shape[0]), dtype)]

    def accepts(self, *inputs: Value) -> bool:
        x, weights, addend = inputs
        is_chain = isinstance(addend.op, Dense) and weights.dtype is FLOAT32
        return (
            weights.is_constant
            and weights.shape[1:] == x.shape[-1:]
            and (is_chain or addend.is_constant)
            and self._takes(x, weights)
        )

    def _takes(self, x: Value, weights: Value) -> bool:
        return (x.dtype, weights.dtype) in ((FLOAT32, FLOAT32), (INT8, INT8), (INT16, INT8))

    def evaluate(self, *operands: Array) -> Array:
        x, (weights,), addend = operands
        exact = np.float32 if x.dtype.kind == "f" else np.float64  # which is faster than integers
        rows = x.reshape(-1, x.shape[-1]).astype(exact, copy=False)
        product = (rows @ weights.T.astype(exact, copy=False)).reshape(*x.shape[:-1], -1)
        total = np.add(*aligned([product, addend]))
        return np.asarray(total, np.float32 if x.dtype.kind == "f" else np.int64)


@dataclass(frozen=True, eq=False)
class QuantisedDense(Dense, Quantised):
    """The bias is on the scale of the products. A float32 result is the real value."""

    stepwise_ranks = MappingProxyType({**Quantised.stepwise_ranks, "round_once": 0})
    #: A scalar, or one for each output.
    weight_scales: Array
    round_once: Array

    @property
    def factor(self) -> Multiplier:
        """From the sums to the result."""
        return Multiplier.of(dense_multiplier(self.scales, self.weight_scales))

    def evaluate(self, *operands: Array) -> Array:
        x, weights, bias = operands
        total = super().evaluate(self._centred(x, 0), weights, bias)
        if self.dtype is FLOAT32:
            real = np.float32(np.float64(self.scales[0]) * self.weight_scales)
            return np.asarray(total.astype(np.float32) * real)
        if self.round_once:
            return self._finished(self.factor.apply_once(total))
        return self._finished(self.factor.apply(total.astype(np.int32)))  # as the reference wraps


@dataclass(frozen=True, eq=False)
class HybridDense(Dense):
    """Only the weights are int8. The input is quantised to 8 bits at run time."""

    #: Each is a scalar, or has one for each output.
    weight_scales: Array
    weight_zero_points: Array
    symmetric: bool
    #: One scale for each row of the input, as in LiteRT, or for all of it, as in ONNX Runtime.
    per_row: bool

    @property
    def is_rowwise(self) -> bool:
        return self.per_row

    def _takes(self, x: Value, weights: Value) -> bool:
        return (x.dtype, weights.dtype) == (FLOAT32, INT8)

    def evaluate(self, *operands: Array) -> Array:
        x, weights, bias = operands
        axes = -1 if self.per_row else tuple(range(1, x.ndim))
        low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
        span, levels = (np.maximum(high, -low), 127) if self.symmetric else (high - low, 255)
        gain = levels / np.maximum(span, MIN_DYNAMIC_RANGE)
        zero = round_half_away(0 if self.symmetric else -128 - low * gain).astype(np.float32)
        steps = np.clip(round_half_away(x * gain + zero), *INT8.limits) - zero
        real = (weights - self.weight_zero_points[..., None]) * self.weight_scales[..., None]
        return super().evaluate(steps * (span / levels), real, bias)


def dense(x: Value, weights: Value, addend: Value) -> Value:
    """In float32. `ops.linear` builds the other kinds."""
    return apply(Dense(), [x, weights, addend])[0]


def integer_product(x: Value, weights: Array) -> Value:
    """`x @ weights.T` in int32, for int8 weights. The sums must not overflow."""
    return dense(x, constant(weights), constant(np.zeros(len(weights), np.int32)))


def matrix_key(node: Node) -> object:
    """Equal for dense nodes that multiply by the same real matrix."""
    is_scaled = isinstance(node.op, QuantisedDense | HybridDense)
    return node.inputs[1].digest, is_scaled and node.op.attributes["weight_scales"].tobytes()


def dense_terms(node: Node) -> tuple[list[tuple[Value, Value]], Value]:
    """The (vector, weights) pairs of a chain of dense nodes, and the bias at its start."""
    chain = [node]
    while not (addend := chain[-1].inputs[2]).is_constant:
        chain.append(addend.node)
    return [(each.inputs[0], each.inputs[1]) for each in reversed(chain)], addend


def is_addend(graph: Graph, dense: Node) -> bool:
    """Whether a dense node only starts the sum of another."""
    users = graph.users[dense.output]
    return any(isinstance(user.op, Dense) and user.inputs[2] is dense.output for user in users)


def is_wide(node: Node) -> bool:
    """Whether a node computes in a wide type. A dense node's bias does not count."""
    tensors = (*node.inputs, *node.outputs)
    return not isinstance(node.op, Dense) and any(x.dtype.is_wide for x in tensors)
