"""Functions of one real number."""

from __future__ import annotations

import math

import numpy as np

from tvm_rnn.arithmetic import curves
from tvm_rnn.ir.dtypes import INT32, DType
from tvm_rnn.ir.graph import Array
from tvm_rnn.ir.operator import IntegerForm, ZeroIf
from tvm_rnn.ops.base import Elementwise


class Function(Elementwise):
    arity = 1
    stays_finite = False

    def takes(self, *operands: DType) -> bool:
        return operands[0].is_float


class Sqrt(Function):
    name = "sqrt"
    compute = np.sqrt


class Exp(Function):
    name = "exp"
    compute = np.exp


class Expm1(Function):
    name = "expm1"
    compute = np.expm1


class Log(Function):
    name = "log"
    compute = np.log


class Log1p(Function):
    name = "log1p"
    compute = np.log1p


class Erfc(Function):
    name = "erfc"
    compute = np.vectorize(math.erfc, otypes=[float])
    stays_finite = True


class RoundHalf(Function):
    """The nearest number that float16 holds."""

    name = "round_half"
    compute = np.float16
    stays_finite = True


class Curve(Elementwise):
    """An activation. In plain int32 it has the fixed scales of `arithmetic.curves`."""

    arity = 1
    integer_form = IntegerForm.CURVE

    def takes(self, *operands: DType) -> bool:
        return operands[0].is_float or operands[0] is INT32

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        is_real = x.dtype.kind == "f"
        return super().evaluate(x) if is_real else curves.curve(self.name, x.astype(np.int64))


class Sigmoid(Curve):
    name = "sigmoid"

    def compute(self, x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x)))


class Tanh(Curve):
    name = "tanh"
    compute = np.tanh
    zero_if = ZeroIf.ALL


sqrt, exp, expm1, log, log1p, erfc = Sqrt(), Exp(), Expm1(), Log(), Log1p(), Erfc()
round_half, sigmoid, tanh = RoundHalf(), Sigmoid(), Tanh()
