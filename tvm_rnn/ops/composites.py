"""Element-wise functions that the formats share, in forms that neither overflow nor cancel."""

from __future__ import annotations

import math

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops import binary


def unary(op: str, x: Value) -> Value:
    return ops.elementwise(op, [x])


def select(condition: Value, a: Value, b: Value) -> Value:
    return ops.elementwise("select", [condition, a, b])


def by_sign(x: Value, negative: Value, otherwise: Value) -> Value:
    return select(binary("less", x, 0), negative, otherwise)


def _is_unsigned(x: Value) -> bool:
    return np.dtype(x.dtype).kind == "u"


def negative(x: Value) -> Value:
    if _is_unsigned(x):
        return binary("subtract", constant(0, x.dtype), x)
    return binary("multiply", x, -1)


def sign(x: Value) -> Value:
    """Zero and NaN stay as they are."""
    y = select(binary("less", constant(0, x.dtype), x), constant(1, x.dtype), x)
    return y if _is_unsigned(x) else by_sign(x, constant(-1, x.dtype), y)


def _with_sign_of(divisor: Value, rest: Value) -> Value:
    """A remainder, moved by one divisor if their signs differ."""
    is_against = binary("less", rest, 0)
    if not (divisor.is_constant and (divisor.array > 0).all()):
        is_against = by_sign(divisor, binary("less", constant(0, rest.dtype), rest), is_against)
    return rest if _is_unsigned(rest) else select(is_against, binary("add", rest, divisor), rest)


def floor_remainder(a: Value, b: Value) -> Value:
    """Python's `a % b`."""
    return _with_sign_of(b, binary("remainder", a, b))


def floor_divide(a: Value, b: Value) -> Value:
    """Python's `a // b`, of integers."""
    quotient, rest = binary("divide", a, b), binary("remainder", a, b)
    is_floor = binary("equal", rest, _with_sign_of(b, rest))
    return select(is_floor, quotient, binary("subtract", quotient, 1))


def _softplus_tail(x: Value) -> Value:
    return unary("log1p", unary("exp", negative(unary("abs", x))))


def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`."""
    return binary("add", binary("maximum", x, 0), _softplus_tail(x))


def log_sigmoid(x: Value) -> Value:
    return binary("subtract", binary("minimum", x, 0), _softplus_tail(x))


def elu(x: Value, alpha: float = 1.0, width: float = 1.0) -> Value:
    """`alpha * (exp(x / width) - 1)` where `x` is negative."""
    below = unary("expm1", x if width == 1 else binary("divide", x, width))
    return by_sign(x, below if alpha == 1 else binary("multiply", below, alpha), x)


def selu(x: Value, alpha: float, gamma: float) -> Value:
    return binary("multiply", elu(x, alpha), gamma)


def gelu(x: Value, approximate: bool) -> Value:
    if not approximate:
        share = unary("erfc", binary("multiply", x, -math.sqrt(0.5)))
        return binary("multiply", binary("multiply", x, 0.5), share)
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    factor = binary("add", binary("multiply", binary("multiply", x, x), 0.044715 * slope), slope)
    return binary("multiply", x, unary("sigmoid", binary("multiply", x, factor)))
