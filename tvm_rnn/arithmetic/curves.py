"""The integer sigmoid, tanh and softmax of the C kernels, in NumPy."""

import numpy as np

from tvm_rnn.arithmetic import tables, transcendental
from tvm_rnn.arithmetic.fixed_point import Ints, Multiplier, multiply_q31, shift_right

#: The real value of one step of a curve's input, and of its result.
INPUT_SCALES = {"sigmoid": 1 / 12288, "tanh": 1 / 24576}
RESULT_SCALE = 2.0**-15
#: The input is saturated to this many bits, beyond which both curves are flat.
INPUT_BITS = 18
#: The reference's int16 sigmoid ends here, one step short of 0 and 1.
SIGMOID_REACH = 254 * 512
RESULT_RANGES = {"sigmoid": (0, 32768), "tanh": (-32767, 32767)}


def curve(name: str, x: Ints) -> Ints:
    intercepts, slopes = tables.int16_sigmoid_lines()
    u = np.clip(x, -(2 ** (INPUT_BITS - 1)), 2 ** (INPUT_BITS - 1) - 1)
    line = intercepts[256 + (u >> 9)] + slopes[256 + (u >> 9)] * u
    return np.asarray(line >> 10 if name == "sigmoid" else (line - 0x1000100) >> 9)


def int16_activation(name: str, x: Ints, scale: float) -> Ints:
    """The reference's curve of an int16 tensor, in steps of `RESULT_SCALE`."""
    factor, shift = tables.int16_activation_scaling(name, scale)
    u = (x * factor + (1 << shift >> 1)) >> shift
    return curve(name, 2 * u if name == "tanh" else np.clip(u, -SIGMOID_REACH, SIGMOID_REACH))


def softmax_factor(scale: float, beta: float) -> Multiplier:
    """From a distance between int16 inputs to a position in the table of exponentials."""
    return Multiplier.of(scale * beta / (10 / 65535))


def int8_softmax(x: Ints, scale: float, beta: float, bits: int) -> Ints:
    """Over the last axis. The result has so many bits, and 0 is its lowest value."""
    table = tables.int8_softmax_exponentials(beta, scale).astype(np.int64)
    exponentials = table[x.max(-1, keepdims=True) - x]
    total = ((exponentials + 2048) >> 12).sum(-1, keepdims=True)  # with 19 fraction bits
    octaves = np.frexp(total)[1].astype(np.int64) - 20
    share = transcendental.reciprocal(((total << 12) >> octaves) - 2**31)
    steps = shift_right(multiply_q31(share, exponentials), 31 - bits + octaves)
    return np.asarray(np.minimum(steps, 2**bits - 1) - 2 ** (bits - 1))


def int16_softmax(x: Ints, scale: float, beta: float) -> Ints:
    """Over the last axis, in steps of `RESULT_SCALE`."""
    exponentials, reciprocals = tables.int16_softmax_tables()
    factor = softmax_factor(scale, beta)
    left, right = min(max(int(factor.shift), 0), 16), max(-int(factor.shift), 0)
    distance = ((x - x.max(-1, keepdims=True)) * 2**left * factor.mantissa + 2**30) >> 31
    if right:
        distance = (distance + 2 ** (right - 1) - 1) >> right
    y = _interpolate(exponentials, distance + 65535)
    total = y.sum(-1, keepdims=True)
    shift = np.frexp(total)[1].astype(np.int64) - 1
    share = _interpolate(reciprocals, ((((total << 17) >> shift) + 1) >> 1) - 65536)
    return np.asarray(np.minimum((y * share + (1 << shift >> 1)) >> shift, 32767))


def _interpolate(points: Ints, position: Ints) -> Ints:
    at = np.clip(position, 0, 65535)
    left, right = points[at >> 7], points[(at >> 7) + 1]
    return np.asarray(left + (((right - left) * (at & 127) + 64) >> 7))
