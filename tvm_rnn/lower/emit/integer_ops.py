"""The integer operators as expressions, equal to TensorFlow Lite Micro's reference to the bit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tvm_rnn.arithmetic import addition, tables
from tvm_rnn.arithmetic.fixed_point import INT32_MAX, INT32_MIN, Ints, Multiplier, dense_multiplier
from tvm_rnn.code import requantise
from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.lanes import Lanes
from tvm_rnn.ir.graph import Array, Node
from tvm_rnn.lower.emit import plain_ops

#: With fewer fraction bits than this, looking for a linear form of an addition is hopeless.
_MIN_LINEAR_SHIFT = 16


@dataclass(frozen=True)
class IntegerOp:
    """One node of a pass. Its parameters are arrays of [trip, operand]; the result is last."""

    lanes: Lanes
    name: str
    node: Node

    @property
    def scales(self) -> Array:
        return np.atleast_2d(self.node.attrs["scales"])

    @property
    def zero_points(self) -> Ints:
        return np.atleast_2d(self.node.attrs["zero_points"]).astype(np.int64)

    def scale(self, operand: int) -> Array:
        return self.scales[:, [operand]].astype(np.float64)

    def centred(self, x: Expr, operand: int) -> Expr:
        zero_point = self.zero_points[:, [operand]]
        return x - self.lanes.parameter(f"{self.name}_{'ab'[operand]}_zero", zero_point)

    def rescale(self, x: Expr, factor: Multiplier, part: str = "") -> Expr:
        return requantise.rescale(self.lanes, self.name + part, x, factor)

    def finish(self, x: Expr) -> Expr:
        zero_point = self.zero_points[:, -1:]
        return requantise.finish(self.lanes, self.name, x, zero_point, self.node.output.dtype)

    def requantised(
        self, x: Expr, factor: Multiplier, times: Callable[[int], Expr] | None = None
    ) -> Expr:
        """`rescale` and `finish` at once, which is cheaper."""
        y = requantise.rescale(self.lanes, self.name, x, factor, self.zero_points[:, -1:], times)
        return requantise.saturate(self.lanes, y, self.node.output.dtype)

    def per_step(self, part: str, values: Sequence[int]) -> Expr:
        return self.lanes.parameter(f"{self.name}_{part}", np.reshape(values, (-1, 1)))


def dense(op: IntegerOp, sums: Sequence[Expr]) -> Expr:
    """From the raw sums of `W x` to the layer's output."""
    x, weights, bias = op.node.inputs
    matrix = weights.array.astype(np.int64)
    biases = np.atleast_2d(bias.array).astype(np.int64)
    zero_point, row_sums = op.zero_points[:, :1], matrix.sum(1)
    offset = biases - zero_point * row_sums
    # The weights bound every sum, which rules out most saturations.
    limits = np.iinfo(x.dtype)
    products = np.stack([matrix * limits.min, matrix * limits.max])
    lowest, highest = products.min(0).sum(1), products.max(0).sum(1)
    low, high = min(int((lowest + offset).min()), 0), max(int((highest + offset).max()), 0)
    real = op.scale(0) * op.node.attrs["weight_scales"]
    factor = Multiplier.of(dense_multiplier(op.scales, op.node.attrs["weight_scales"]))

    if min(low, lowest.min()) < INT32_MIN or max(high, highest.max()) > INT32_MAX:
        return _long_dense(op, sums, offset, real, factor)
    total = sum(sums[1:], sums[0])
    if len(np.unique(zero_point)) > 1 and 2 * len(np.unique(biases, axis=0)) <= len(zero_point):
        # Folding each trip's zero point into the bias would need a row of biases for every trip.
        correction = op.lanes.parameter(f"{op.name}_row_sum", row_sums)
        total = total - correction * op.per_step("a_zero", zero_point[:, 0].tolist())
        offset = biases

    def times(gain: int) -> Expr:
        """The sum with its bias. A larger bias would need a larger table for every trip."""
        early = (
            gain
            if len(np.unique(offset, axis=0)) == 1 and np.abs(offset).max() * gain < 2**30
            else 1
        )
        early = early if max(-lowest.min(), highest.max()) * gain < 2**30 else 1
        bias = op.lanes.parameter(f"{op.name}_bias{f'_{early}x' * (early > 1)}", offset * early)
        biased = (total * Expr.number(early) + bias).within(low * early, high * early)
        return biased * Expr.number(gain // early)

    if op.node.output.dtype == "float32":
        return op.lanes.call("to_float", times(1)) * op.lanes.parameter(f"{op.name}_scale", real)
    once = op.node.attrs["round_once"]
    if not once.any():
        return op.requantised(times(1), factor, times)
    return op.finish(requantise.rescale_either_way(op.lanes, op.name, times(1), factor, once))


def _long_dense(
    op: IntegerOp, sums: Sequence[Expr], offset: Ints, real: Array, factor: Multiplier
) -> Expr:
    """A dense layer whose sums could leave 32 bits."""
    lanes, once = op.lanes, op.node.attrs["round_once"]
    if op.node.output.dtype == "float32":
        parts = [lanes.call("to_float", part) for part in sums]
        total = sum(parts, lanes.parameter(f"{op.name}_bias", offset.astype(np.float32)))
        return total * lanes.parameter(f"{op.name}_scale", real)
    wide = requantise.rescale_wide(lanes, op.name, sums, offset, factor)
    # Where it rounds twice, the reference has only 32 bits, and wraps.
    total = lanes.parameter(f"{op.name}_bias", offset.astype(np.int32))
    for part in sums:
        total = plain_ops.integer(lanes, "add", [part, total])
    narrow = op.rescale(total, factor)
    if once.any() and not once.all():
        return op.finish(lanes.choice(f"{op.name}_rounds_once", once, wide, narrow))
    return op.finish(wide if once.all() else narrow)


def add(op: IntegerOp, a: Expr, b: Expr) -> Expr:
    sign = 1 if op.node.op == "add" else -1
    if (op.scales == op.scales[:, :1]).all():
        return op.finish(_signed_sum(op.centred(a, 0), sign, op.centred(b, 1)))
    shift = addition.linear_shift(op.scales)
    if op.node.output.dtype != "int8" or shift < _MIN_LINEAR_SHIFT:
        return _rescaled_sum(op, a, sign, b)

    values = range(int(a.low), int(a.high) + 1), range(int(b.low), int(b.high) + 1)
    trips = (part.tolist() for part in np.broadcast_arrays(op.scales, op.zero_points))
    forms = [
        addition.linear_form(tuple(scales), tuple(zero_points), sign, values, shift)
        for scales, zero_points in zip(*trips, strict=True)
    ]
    if not any(forms):
        return _rescaled_sum(op, a, sign, b)
    slope_a, slope_b, offset = np.array([form or (0, 0, 0) for form in forms]).T
    terms = []
    for x, slope, part in ((a, slope_a, "a_slope"), (b, slope_b, "b_slope")):
        if x.low == x.high:
            offset = offset + slope * int(x.low)
        else:
            terms.append(x * op.per_step(part, slope))
    line = op.per_step("offset", offset)
    for term in terms:
        line = term + line
    y = requantise.saturate(op.lanes, line.within(INT32_MIN, INT32_MAX) >> shift, "int8")
    if all(forms):
        return y
    found = [form is not None for form in forms]
    return op.lanes.choice(f"{op.name}_is_linear", found, y, _rescaled_sum(op, a, sign, b))


def _signed_sum(a: Expr, sign: int, b: Expr) -> Expr:
    return a + b if sign > 0 else a - b


def _rescaled_sum(op: IntegerOp, a: Expr, sign: int, b: Expr) -> Expr:
    steps = addition.Rescalings.of(op.scales[:, None], op.node.output.dtype)

    def aligned(x: Expr, factor: Multiplier, part: str) -> Expr:
        is_half = (factor.mantissa == 2**30) & (factor.shift == 0)
        if is_half.all():
            return x * Expr.number(2 ** (steps.headroom - 1))
        # On these even values, almost one and then a shift halves exactly, in the fast form.
        factor = Multiplier(np.where(is_half, INT32_MAX, factor.mantissa), factor.shift - is_half)
        return op.rescale(x * Expr.number(2**steps.headroom), factor, part)

    left, right = aligned(op.centred(a, 0), steps.a, "_a"), aligned(op.centred(b, 1), steps.b, "_b")
    return op.requantised(_signed_sum(left, sign, right), steps.result)


def multiply(op: IntegerOp, a: Expr, b: Expr) -> Expr:
    factor = Multiplier.of(op.scale(0) * op.scale(1) / op.scale(2))
    return op.requantised(op.centred(a, 0) * op.centred(b, 1), factor)


def activation(op: IntegerOp, x: Expr) -> Expr:
    curve, lanes = op.node.op, op.lanes
    if op.node.output.dtype == "int8":
        parameters = np.broadcast_arrays(op.scales, op.zero_points)
        if (
            lanes.methods["int8_curves"] == "computed"
            and tables.is_built_in(curve, *parameters).all()
        ):
            to_q4, radius = tables.int8_activation_scaling(op.scale(0))
            parts = {
                "factor": to_q4.mantissa,
                "exponent": to_q4.shift,
                "radius": np.minimum(radius, 256).astype(int),
            }
            operands = (
                lanes.parameter(f"{op.name}_{part}", values) for part, values in parts.items()
            )
            return lanes.call(f"{curve}_int8", op.centred(x, 0), *operands).within(-128, 127)
        rows = tables.int8_activation(curve, *parameters)
        return lanes.lookup(f"{op.name}_table", rows, x)

    factors, shifts = zip(
        *(tables.int16_activation_scaling(curve, scale) for scale in op.scales[:, 0].tolist()),
        strict=True,
    )
    if max(factors) >= 2**16:  # any input but 0 is far out on the curve's flat end
        x = requantise.clamp(lanes, x, -(2**30 // max(factors)), 2**30 // max(factors))
    u = x * op.per_step("factor", factors)
    if len(set(shifts)) > 1:
        u = lanes.call("shift_round", u, op.per_step("shift", shifts)).within(u.low, u.high)
    elif shifts[0]:
        u = (u + Expr.number(1 << shifts[0] - 1)) >> shifts[0]
    if curve == "tanh":
        if not u.fits(-(2**30), 2**30 - 1):
            u = requantise.clamp(lanes, u, -(2**16), 2**16 - 1)
        doubled = requantise.clamp(lanes, u * Expr.number(2), -(2**17), 2**17 - 1)
        return lanes.int16_curve("tanh", doubled).within(-32767, 32767)
    u = requantise.clamp(lanes, u, -254 * 512, 254 * 512)
    return lanes.int16_curve("sigmoid", u).within(1, 32767)


def convert(op: IntegerOp, x: Expr) -> Expr:
    lanes = op.lanes
    if op.node.inputs[0].dtype == "float32":
        steps = x / lanes.parameter(f"{op.name}_scale", op.scale(1))
        return op.finish(lanes.call("round", steps).within(-(2**17), 2**17))
    if op.node.inputs[0].dtype == "int32" and op.zero_points[:, 0].any():
        x = requantise.clamp(lanes, x, -(2**30), 2**30 - 1)
    centred = op.centred(x, 0)
    if op.node.output.dtype == "float32":
        return lanes.call("to_float", centred) * lanes.parameter(f"{op.name}_scale", op.scale(0))
    ratio = op.scale(0) / op.scale(1)
    return (
        op.finish(centred) if (ratio == 1).all() else op.requantised(centred, Multiplier.of(ratio))
    )
