"""exp, sigmoid and tanh in 32-bit fixed point, rounded step by step as TensorFlow Lite Micro does.

They fill the tables of the int8 operators. Results are in Q0.31.
"""

import math

import numpy as np

from tvm_rnn.arithmetic.fixed_point import (
    INT32_MAX,
    Ints,
    multiply_q31,
    q31,
    shift_left,
    shift_right,
)

THIRD, EXP_CENTRE = q31(1 / 3), q31(math.exp(-1 / 8))
EXP_FACTORS = np.array([q31(math.exp(-(2.0 ** (bit - 2)))) for bit in range(7)])
#: Where the Newton steps of every reciprocal start, in Q2.29: a constant and a slope.
FIRST_GUESS = q31(48 / 17 / 4), -q31(32 / 17 / 4)


def exp_of_negative(x: Ints, integer_bits: int) -> Ints:
    """exp(x) for x <= 0: a polynomial on the last quarter, times one factor per higher bit."""
    quarter = 1 << (29 - integer_bits)
    near_zero = (x & (quarter - 1)) - quarter
    d = shift_left(near_zero, integer_bits) + q31(1 / 8)
    d2 = multiply_q31(d, d)
    d3, d4 = multiply_q31(d2, d), multiply_q31(d2, d2)
    higher = shift_right(multiply_q31(shift_right(d4, 2) + d3, THIRD) + d2, 1)
    result = EXP_CENTRE + multiply_q31(EXP_CENTRE, d + higher)
    for bit, factor in enumerate(EXP_FACTORS[: integer_bits + 2]):
        result = np.where((near_zero - x) & (quarter << bit), multiply_q31(result, factor), result)
    return np.where(x == 0, INT32_MAX, result)


def _two_over_one_plus(x: Ints) -> Ints:
    """2 / (1 + x) in Q2.29, by three Newton steps."""
    half = (x + INT32_MAX + 1) >> 1
    guess = FIRST_GUESS[0] + multiply_q31(half, FIRST_GUESS[1])
    for _ in range(3):
        guess = guess + shift_left(multiply_q31(guess, 2**29 - multiply_q31(half, guess)), 2)
    return guess


def reciprocal(x: Ints) -> Ints:
    """1 / (1 + x), for x from 0 to 1 in Q0.31."""
    return shift_left(_two_over_one_plus(x), 1)


def sigmoid(x: Ints) -> Ints:
    """Of a value in Q4.27."""
    positive = reciprocal(exp_of_negative(-np.abs(x), 4))
    return np.where(x == 0, 2**30, np.where(x > 0, positive, INT32_MAX - positive))


def tanh(x: Ints) -> Ints:
    """Of a value in Q4.27."""
    magnitude = shift_left(_two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - 2**29, 2)
    return np.asarray(np.sign(x) * magnitude)
