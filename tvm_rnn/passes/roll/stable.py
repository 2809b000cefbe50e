"""Rewrite float expressions that underflow, overflow or cancel as they are written.

    log(sigmoid(x)), log(softmax(x))   ->  log_sigmoid(x), log_softmax(x)
    y / (1 + exp(-x))                  ->  y * sigmoid(x)
    log((1 + tanh(x)) / 2)             ->  log_sigmoid(2x)
    log(1 + exp(x))                    ->  softplus(x)
    log(1 + x), exp(x) - 1             ->  log1p(x), expm1(x)
    1 - sigmoid(x)                     ->  sigmoid(-x)        in a logarithm or a divisor only

Reshapes, slices, joins, gathers, clips and added constants may lie between the parts. Elsewhere
`1 - sigmoid(x)` stays, because in a cell it is one subtraction and loses nothing that counts.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Node, Value, constant, rewrite
from tvm_rnn.ops import composites, statistics

#: How many operators back the parts of an expression are looked for.
_MAX_DEPTH = 12

#: Gives a better form of some function of a tensor, or None.
_Form = Callable[[Value], Value | None]
#: The same, given a `_Form` that continues the search in an operand.
_Step = Callable[[Value, _Form], Value | None]


class _Shifted(NamedTuple):
    """`sign * base + offset`."""

    base: Value
    sign: int
    offset: Fraction  # exact, so that 1 does not absorb an epsilon


def stabilise(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Log | ops.Exp | ops.Divide) for node in graph.nodes):
        return graph
    complement = _searching(_complement)
    uncancelled = _searching(partial(_uncancelled, complement))
    log_of_probability, log_near_one = _searching(_log_of_probability), _searching(_log_near_one)

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        if not node.outputs[0].dtype.is_float:
            return None
        if isinstance(node.op, ops.Log):
            x = uncancelled(inputs[0]) or inputs[0]
            return [log_of_probability(x) or log_near_one(x) or ops.log(x)]
        if isinstance(node.op, ops.Divide):
            if share := _logistic(*inputs):
                return [share]
            return node.clone([inputs[0], uncancelled(inputs[1]) or inputs[1]])
        if isinstance(node.op, ops.Sum):
            y = node.output if inputs == node.inputs else node.clone(inputs)[0]
            base, sign, offset = _shifted(y)
            if isinstance(base.op, ops.Exp) and offset == -sign:
                return [_signed(ops.expm1(base.node.inputs[0]), sign)]
            return [y]
        return None

    return rewrite(graph, rule)


def _searching(step: _Step) -> _Form:
    """Results are kept, since many slices may lead to one tensor."""
    known: dict[tuple[Value, int], Value | None] = {}

    def search(x: Value, depth: int) -> Value | None:
        if x.producer is None or not depth:
            return None
        if (x, depth) not in known:
            known[x, depth] = step(x, partial(search, depth=depth - 1))
        return known[x, depth]

    return partial(search, depth=_MAX_DEPTH)


def _with_number(x: Value) -> tuple[Value, float, int] | None:
    """Of an operator on a tensor and one finite number: those, and the number's position."""
    if isinstance(x.op, ops.Sum | ops.Multiply | ops.Divide | ops.Extreme):
        for position, given in enumerate(x.node.inputs):
            other = x.node.inputs[1 - position]
            if given.is_constant and given.size and other.shape == x.shape:
                number = float(given.array.flat[0])
                if math.isfinite(number) and (given.array == number).all():
                    return other, number, position
    return None


def _scaled(x: Value) -> tuple[Value, float]:
    """`x` as a tensor times a number."""
    if isinstance(x.op, ops.Divide) and (parts := _with_number(x)) and parts[1] and parts[2]:
        return parts[0], 1 / parts[1]
    parts = _with_number(x) if isinstance(x.op, ops.Multiply) else None
    return parts[:2] if parts else (x, 1)


def _shifted(x: Value) -> _Shifted:
    sign, offset = 1, Fraction()
    for _ in range(_MAX_DEPTH):
        if isinstance(x.op, ops.Divide | ops.Extreme) or not (parts := _with_number(x)):
            break
        base, number, position = parts[0], Fraction(parts[1]), parts[2]
        if isinstance(x.op, ops.Multiply):
            if number != -1:
                break
            sign = -sign
        elif isinstance(x.op, ops.Subtract) and position == 0:
            sign, offset = -sign, offset + sign * number
        else:
            offset += sign * (number if isinstance(x.op, ops.Add) else -number)
        x = base
    return _Shifted(x, sign, offset)


def _rearranged(x: Value, form: _Form, plain: Callable[[Value], Value]) -> Value | None:
    """Apply `form` before a rearrangement. Parts of a join that it does not suit get `plain`."""
    if not isinstance(x.op, ops.Rearrangement | ops.Gather):
        return None
    parts, indices = x.node.inputs, []
    if isinstance(x.op, ops.Gather):
        parts, indices = parts[:1], parts[1:]
    found = [form(part) for part in parts]
    if not any(found):
        return None
    inputs = [new or plain(old) for new, old in zip(found, parts, strict=True)] + indices
    return (ops.rebuild(x.node, inputs) or x.node.clone(inputs))[0]


def _signed(x: Value, sign: int) -> Value:
    return x if sign > 0 else composites.negative(x)


def _one_minus(x: Value) -> Value:
    return ops.subtract(constant(1, x.dtype), x)


def _logistic(y: Value, divisor: Value) -> Value | None:
    """`y / divisor`, if that is a sigmoid written out."""
    power, sign, offset = _shifted(divisor)
    if not isinstance(power.op, ops.Exp) or sign < 0 or offset != 1:
        return None
    (x,) = power.node.inputs
    exponent = _shifted(x)
    if isinstance(y.op, ops.Exp) and _shifted(y.node.inputs[0]) == exponent:
        return ops.sigmoid(x)
    is_negated = exponent.sign < 0 and not exponent.offset
    p = ops.sigmoid(exponent.base if is_negated else composites.negative(x))
    product = ops.multiply(y, p)
    is_one = y.is_constant and (y.array == 1).all() and product.shape == p.shape
    return p if is_one else product


def _complement(p: Value, further: _Form) -> Value | None:
    """`1 - p`."""
    if isinstance(p.op, ops.Sigmoid):
        return ops.sigmoid(composites.negative(p.node.inputs[0]))
    if isinstance(p.op, ops.Softmax):
        # Only one share can be large, and what it leaves is the sum of the others.
        is_large = ops.less(constant(0.75, p.dtype), p)
        others = ops.reduce(ops.add, [ops.select(is_large, constant(0, p.dtype), p)], [-1])
        return ops.select(is_large, statistics.keeping_axes(others, p, [-1]), _one_minus(p))
    parts = _with_number(p)
    if isinstance(p.op, ops.Extreme) and parts and (inner := further(parts[0])):
        return p.op.opposite(inner, 1 - parts[1])
    return _rearranged(p, further, _one_minus)


def _uncancelled(complement: _Form, x: Value, further: _Form) -> Value | None:
    """`x` itself, with no probability subtracted from 1."""
    base, sign, offset = _shifted(x)
    if sign < 0 and offset >= 1 and (rest := complement(base)):
        return rest if offset == 1 else ops.add(rest, float(offset - 1))
    if (parts := _with_number(x)) and (inner := further(parts[0])):
        return x.node.clone([inner if each is parts[0] else each for each in x.node.inputs])[0]
    return _rearranged(x, further, lambda part: part)


def _log_of_probability(p: Value, further: _Form) -> Value | None:
    """`log(p)`, where `p` cannot be negative."""
    if isinstance(p.op, ops.Sigmoid):
        return composites.log_sigmoid(p.node.inputs[0])
    if isinstance(p.op, ops.Softmax):
        (x,), beta = p.node.inputs, p.op.beta
        return statistics.log_softmax(x if beta == 1 else ops.multiply(x, beta), -1)
    rest, outer = _scaled(p)
    base, sign, offset = _shifted(rest)
    curve, inner_factor = _scaled(base)
    if isinstance(curve.op, ops.Tanh) and offset == abs(inner_factor) and outer * offset == 0.5:
        slope = math.copysign(2, sign * inner_factor)
        return composites.log_sigmoid(ops.multiply(curve.node.inputs[0], slope))
    if (parts := _with_number(p)) and (inner := further(parts[0])):
        number = parts[1]
        if isinstance(p.op, ops.Multiply | ops.Extreme) and number > 0:
            return (ops.add if isinstance(p.op, ops.Multiply) else p.op)(inner, math.log(number))
        if isinstance(p.op, ops.Maximum) or (isinstance(p.op, ops.Add) and not number):
            return inner
    elif isinstance(p.op, ops.Multiply):
        a, b = map(further, p.node.inputs)
        return a and b and ops.add(a, b)
    if isinstance(p.op, ops.Concat) and not all(map(further, p.node.inputs)):
        return None
    return _rearranged(p, further, ops.log)


def _log_near_one(x: Value, further: _Form) -> Value | None:
    base, sign, offset = _shifted(x)
    if offset != 1:
        return _rearranged(x, further, ops.log)
    if isinstance(base.op, ops.Exp) and sign > 0:
        return composites.softplus(base.node.inputs[0])
    return ops.log1p(_signed(base, sign))
