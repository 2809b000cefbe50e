"""TensorFlow Lite Micro's fixed-point rounding, on NumPy arrays of int64."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]

INT32_MAX = 2**31 - 1
INT32_MIN = -(2**31)


def round_half_away(x: ArrayLike) -> Ints:
    real = np.asarray(x, np.float64)
    return np.asarray(np.trunc(real + np.copysign(0.5, real)), np.int64)


def q31(real: float) -> int:
    return round(real * 2**31)


def multiply_q31(a: Any, b: Any) -> Ints:
    """`a * b / 2**31`, with ties rounded up."""
    return np.asarray(np.minimum((np.asarray(a, np.int64) * b + 2**30) >> 31, INT32_MAX))


def shift_right(x: Any, bits: Any) -> Ints:
    """`x / 2**bits`, with ties rounded away from zero."""
    half = (np.int64(1) << bits) >> 1
    return np.asarray((x + half - ((x < 0) & (half > 0))) >> bits, np.int64)


def shift_left(x: Any, bits: int) -> Ints:
    """`x * 2**bits`, saturated to 32 bits."""
    return np.asarray(np.clip(x * 2**bits, INT32_MIN, INT32_MAX), np.int64)


@dataclass(frozen=True)
class Multiplier:
    """Real factors as `mantissa * 2**(shift - 31)`, the mantissa being 0 or at least 2**30."""

    mantissa: Ints
    shift: Ints

    @staticmethod
    def of(real: ArrayLike) -> Multiplier:
        fraction, shift = np.frexp(np.asarray(real, np.float64))
        mantissa = round_half_away(fraction * 2**31)
        carried = mantissa == 2**31
        mantissa, shift = np.where(carried, 2**30, mantissa), shift + carried
        vanished = shift < -31
        return Multiplier(
            np.where(vanished, 0, mantissa), np.where(vanished, 0, shift).astype(np.int64)
        )

    @property
    def short_mantissa(self) -> Ints:
        """The 15-bit mantissa that is used with 64-bit sums."""
        return np.asarray(np.minimum((self.mantissa + 2**15) >> 16, 2**15 - 1))

    def apply(self, x: Any) -> Ints:
        """Scale 32-bit values, rounding twice."""
        raised = np.clip(
            np.asarray(x, np.int64) << np.clip(self.shift, 0, 31), INT32_MIN, INT32_MAX
        )
        return shift_right(multiply_q31(raised, self.mantissa), np.maximum(-self.shift, 0))

    def apply_once(self, x: Any) -> Ints:
        """Scale 64-bit sums, rounding once."""
        bits = np.maximum(15 - self.shift, 1)
        return np.asarray((x * self.short_mantissa + (np.int64(1) << (bits - 1))) >> bits)


def dense_multiplier(scales: NDArray[Any], weight_scales: NDArray[Any]) -> NDArray[np.float64]:
    """The real factor from a dense layer's sums to its output, with the row as the last axis."""
    exact = scales.astype(np.float64)
    return np.asarray(exact[..., :1] * weight_scales / exact[..., 1:])
