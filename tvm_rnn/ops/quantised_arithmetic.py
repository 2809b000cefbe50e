"""Quantised sums, products and activations, equal to TensorFlow Lite Micro's to the bit."""

from collections.abc import Mapping, Sequence

import numpy as np

from tvm_rnn.arithmetic import addition, curves, tables
from tvm_rnn.arithmetic.fixed_point import INT32_MAX, Multiplier
from tvm_rnn.code import requantise
from tvm_rnn.code.expressions import Expr
from tvm_rnn.ir.dtypes import INT8, INT16, INT32, DType
from tvm_rnn.ir.graph import Array, Value, apply
from tvm_rnn.ir.interpreter import aligned
from tvm_rnn.ir.operator import Op
from tvm_rnn.ops.arithmetic import Add, Multiply, Subtract, Sum
from tvm_rnn.ops.elementwise import Elementwise, Site
from tvm_rnn.ops.functions import Curve, Sigmoid, Tanh
from tvm_rnn.ops.quantised import Quant, QuantisedElementwise, centre, quantisation

#: With fewer fraction bits than this, looking for a linear form of an addition is hopeless.
_MIN_LINEAR_SHIFT = 16


class QuantisedSum(QuantisedElementwise, Sum):
    def evaluate(self, *operands: Array) -> Array:
        a, b = aligned(operands)
        steps = addition.Rescalings.of(self.scales, self.dtype)
        return self._finished(steps.apply(self._centred(a, 0), self.sign, self._centred(b, 1)))

    def emit(self, site: Site, *operands: Expr) -> Expr:
        (a, b), scales = operands, np.atleast_2d(self.scales)
        if (scales == scales[:, :1]).all():
            is_plain = self.sign > 0 and not self.zero_points.any()
            if is_plain and self.dtype is INT16:
                return requantise.add_halfwords(site.lanes, a, b)
            centred = (centre(site, x, self.zero_points, k) for k, x in enumerate(operands))
            return self._finish(site, type(self).infix(*centred))
        shift = addition.linear_shift(scales)
        if self.dtype is not INT8 or shift < _MIN_LINEAR_SHIFT:
            return self._rescaled(site, a, b)

        values = range(int(a.low), int(a.high) + 1), range(int(b.low), int(b.high) + 1)
        trips = (part.tolist() for part in np.broadcast_arrays(scales, self.zero_points))
        lines = [
            addition.linear_form(tuple(row), tuple(zero_points), self.sign, values, shift)
            for row, zero_points in zip(*trips, strict=True)
        ]
        if not any(lines):
            return self._rescaled(site, a, b)
        slope_a, slope_b, offset = np.array([line or (0, 0, 0) for line in lines]).T
        products = []
        for x, slope, part in ((a, slope_a, "a_slope"), (b, slope_b, "b_slope")):
            if x.low == x.high:
                offset = offset + slope * int(x.low)
            else:
                products.append(x * site.per_step(part, slope))
        total = site.per_step("offset", offset)
        for product in products:
            total = product + total
        y = requantise.saturate(site.lanes, total.within(*INT32.limits) >> shift, INT8)
        if all(lines):
            return y
        found = [line is not None for line in lines]
        return site.lanes.choice(f"{site.name}_is_linear", found, y, self._rescaled(site, a, b))

    def _rescaled(self, site: Site, a: Expr, b: Expr) -> Expr:
        """The reference's own steps: each operand to a common scale, and the sum from there."""
        steps = addition.Rescalings.of(np.atleast_2d(self.scales)[:, None], self.dtype)

        def raised(x: Expr, operand: int, factor: Multiplier) -> Expr:
            x, name = centre(site, x, self.zero_points, operand), f"{site.name}_{'ab'[operand]}"
            is_half = (factor.mantissa == 2**30) & (factor.shift == 0)
            if is_half.all():
                return x * Expr.number(2 ** (steps.headroom - 1))
            # On these even values, almost one and then a shift halves exactly, in the fast form.
            mantissa = np.where(is_half, INT32_MAX, factor.mantissa)
            factor = Multiplier(mantissa, factor.shift - is_half)
            return requantise.rescale(site.lanes, name, x * Expr.number(2**steps.headroom), factor)

        total = type(self).infix(raised(a, 0, steps.a), raised(b, 1, steps.b))
        return self._requantise(site, total, steps.result)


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

    def emit(self, site: Site, *operands: Expr) -> Expr:
        a, b = (centre(site, x, self.zero_points, k) for k, x in enumerate(operands))
        factor = Multiplier.of(self._scale(0) * self._scale(1) / self._scale(2))
        return self._requantise(site, a * b, factor)


class QuantisedCurve(QuantisedElementwise, Curve):
    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        if self.dtype is INT8:
            (table,) = tables.int8_activation(self.name, self.scales[None], self.zero_points[None])
            return np.asarray(table[x.astype(np.int64) + 128])
        return curves.int16_activation(self.name, x.astype(np.int64), float(self.scales[0]))

    def emit(self, site: Site, *operands: Expr) -> Expr:
        return (self._in_int8 if self.dtype is INT8 else self._in_int16)(site, *operands)

    def _in_int8(self, site: Site, x: Expr) -> Expr:
        quants = np.broadcast_arrays(np.atleast_2d(self.scales), self.zero_points.astype(np.int64))
        is_computed = site.lanes.methods["int8_curves"] == "computed"
        if not (is_computed and tables.is_built_in(self.name, *quants).all()):
            rows = tables.int8_activation(self.name, *quants)
            return site.lanes.lookup(f"{site.name}_table", rows, x)
        to_q4, radius = tables.int8_activation_scaling(self._scale(0))
        return site.lanes.call(
            f"{self.name}_int8",
            centre(site, x, self.zero_points, 0),
            site.parameter("factor", to_q4.mantissa),
            site.parameter("exponent", to_q4.shift),
            site.parameter("radius", np.minimum(radius, 256).astype(int)),
        ).within(*INT8.limits)

    def _in_int16(self, site: Site, x: Expr) -> Expr:
        lanes, scales = site.lanes, self._scale(0).ravel().tolist()
        scalings = (tables.int16_activation_scaling(self.name, scale) for scale in scales)
        factors, shifts = zip(*scalings, strict=True)
        if max(factors) >= 2**16:  # any input but 0 is far out on the curve's flat end
            x = requantise.clamp(lanes, x, -(2**30 // max(factors)), 2**30 // max(factors))
        early = 2 if isinstance(self, Tanh) and not any(shifts) and max(factors) < 2**14 else 1
        u = requantise.multiplied(lanes, x, site.per_step("factor", [early * n for n in factors]))
        if len(set(shifts)) > 1:
            u = lanes.call("shift_round", u, site.per_step("shift", shifts)).within(u.low, u.high)
        elif shifts[0]:
            u = (u + Expr.number(1 << shifts[0] - 1)) >> shifts[0]
        if isinstance(self, Sigmoid):
            u = requantise.clamp(lanes, u, -curves.SIGMOID_REACH, curves.SIGMOID_REACH)
            return lanes.int16_curve(self.name, u).within(1, 32767)
        if not u.fits(-(2**30), 2**30 - 1):
            u = requantise.clamp(lanes, u, -(2**16), 2**16 - 1)
        doubled = requantise.clamp(lanes, u * Expr.number(2 // early), -(2**17), 2**17 - 1)
        return lanes.int16_curve(self.name, doubled).within(-32767, 32767)


class QuantisedSigmoid(QuantisedCurve, Sigmoid):
    pass


class QuantisedTanh(QuantisedCurve, Tanh):
    pass


#: The quantised class of each operator that has one.
QUANTISED_FORMS: Mapping[type[Op], type[QuantisedElementwise]] = {
    Add: QuantisedAdd,
    Subtract: QuantisedSubtract,
    Multiply: QuantisedMultiply,
    Sigmoid: QuantisedSigmoid,
    Tanh: QuantisedTanh,
}


def with_scales(
    op: Elementwise, inputs: Sequence[Value], quants: Sequence[Quant], dtype: DType | None = None
) -> Value:
    """`op` on quantised tensors. `quants` has theirs and then the result's, or is empty."""
    if not quants:
        return op(*inputs)
    form = QUANTISED_FORMS[type(op)](*quantisation(*quants), dtype or inputs[0].dtype)
    return apply(form, inputs)[0]
