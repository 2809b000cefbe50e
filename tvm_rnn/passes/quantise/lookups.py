"""Sigmoid and tanh from a table that their argument indexes directly."""

import math
from dataclasses import replace

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic import curves, tables
from tvm_rnn.ir.dtypes import INT32
from tvm_rnn.passes.quantise.affine import Affine
from tvm_rnn.passes.quantise.formats import Format, Span

#: Each term of the argument is rounded, so the sum has bits below a step of the table.
_MIN_BITS, _USUAL_BITS, _MAX_BITS = 2, 4, 16
#: A tanh that was seen to take fewer entries on either side would be coarser than its 8-bit copy.
_MIN_TANH_STEPS = 128


def suits_table(curve: str, seen: Span) -> bool:
    """A sigmoid's error is a small share of its distance from 0 or 1, wherever it is."""
    return curve == "sigmoid" or seen.peak * tables.DIRECT_STEPS[curve] >= _MIN_TANH_STEPS


def looked_up(curve: str, x: Affine) -> Affine:
    step = 1 / tables.DIRECT_STEPS[curve]
    op = ops.CURVE_TABLES[curve](_fraction_bits(x, step))
    # Half a step makes the shift round to the nearest entry. The operator saturates by itself.
    half = step / 2 if op.shift else 0
    position = Affine(x.shape, x.terms, x.offset + half, x.low + half, x.high + half)
    y = op(position.at(Format(INT32, 31, step / 2**op.shift)))
    return Affine.term(y, curves.RESULT_SCALE, int(op.entries.min()), int(op.entries.max()))


def _fraction_bits(x: Affine, step: float) -> int:
    """Those with which the terms need the fewest operations."""
    if x.is_float or (len(x.terms) == 1 and not x.offset.any()):
        return 0  # there is only one rounding
    terms = [replace(term, factor=term.factor / step) for term in x.terms]
    # A high word scales by less than a half, and a power of two need not be scaled at all.
    others = (float(np.abs(term.factor).max()) for term in terms if term.exponent is None)
    most = -1 - math.frexp(max(others, default=0) or 2.0**-_MAX_BITS)[1]
    exact = (-term.exponent for term in terms if term.exponent is not None)
    suitable = (bits for bits in exact if _MIN_BITS <= bits <= min(most, _MAX_BITS))
    return min(suitable, default=min(max(most, _MIN_BITS), _USUAL_BITS))
