"""Float activations that are written in other operators, for every format."""

from tvm_rnn import ops
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops.composites import by_sign


def affine(x: Value, alpha: float, beta: float) -> Value:
    return ops.add(ops.multiply(x, alpha), beta)


def leaky_relu(x: Value, slope: Value | float) -> Value:
    return by_sign(x, ops.multiply(x, slope), x)


def thresholded_relu(x: Value, alpha: float) -> Value:
    return ops.select(ops.less(constant(alpha, x.dtype), x), x, constant(0, x.dtype))


def hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return ops.clamp(affine(x, alpha, beta), 0, 1)


def hard_swish(x: Value) -> Value:
    return ops.multiply(x, hard_sigmoid(x, 1 / 6, 0.5))


def swish(x: Value, alpha: float = 1.0) -> Value:
    return ops.multiply(x, ops.sigmoid(x if alpha == 1 else ops.multiply(x, alpha)))
