"""Functions of one real number."""

import math

import numpy as np

from tvm_rnn.arithmetic import curves
from tvm_rnn.code import requantise
from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.lanes import Lanes
from tvm_rnn.ir.dtypes import FLOAT32, INT32, DType, Range
from tvm_rnn.ir.graph import Array
from tvm_rnn.ir.operator import IntegerForm, ZeroIf
from tvm_rnn.ops.elementwise import Elementwise


class Function(Elementwise):
    """Its C is the function of <math.h> that has its name."""

    arity = 1
    stays_finite = False

    def takes(self, *operands: DType) -> bool:
        return operands[0].is_float

    def in_wide(self, lanes: Lanes, dtype: DType, *operands: Expr) -> Expr:
        return lanes.libm(self.name, *operands)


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

    def takes(self, *operands: DType) -> bool:
        return operands[0] is FLOAT32


class Curve(Function):
    """An activation. In plain int32 it has the fixed scales of `arithmetic.curves`."""

    stays_finite = True
    integer_form = IntegerForm.CURVE

    def takes(self, *operands: DType) -> bool:
        return operands[0].is_float or operands[0] is INT32

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        is_real = x.dtype.kind == "f"
        return super().evaluate(x) if is_real else curves.curve(self.name, x.astype(np.int64))

    def in_float(self, lanes: Lanes, *operands: Expr) -> Expr:
        return lanes.call(f"{self.name}_by_{lanes.methods['float_curves']}", *operands)

    def in_int32(self, lanes: Lanes, *operands: Expr) -> Expr:
        u = requantise.clamp(lanes, operands[0], *Range.signed(curves.INPUT_BITS))
        return lanes.int16_curve(self.name, u).within(*curves.RESULT_RANGES[self.name])


class Sigmoid(Curve):
    name = "sigmoid"

    def compute(self, x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x)))

    def in_wide(self, lanes: Lanes, dtype: DType, *operands: Expr) -> Expr:
        one = Expr.number(1.0, is_double=True)
        return one / (one + lanes.libm("exp", -operands[0]))


class Tanh(Curve):
    name = "tanh"
    compute = np.tanh
    zero_if = ZeroIf.ALL


sqrt, exp, expm1, log, log1p, erfc = Sqrt(), Exp(), Expm1(), Log(), Log1p(), Erfc()
round_half, sigmoid, tanh = RoundHalf(), Sigmoid(), Tanh()
