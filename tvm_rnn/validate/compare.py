"""How far two results may differ, and how far they do."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvm_rnn.arithmetic.noise import Noise
from tvm_rnn.deploy.feedback import Arrays
from tvm_rnn.validate.result import Stretch

_FLOAT_SHARE = 5e-4
_ROUNDED_SHARE, _ROUNDED_STEPS = 0.02, 3
_STRETCHES = 8


@dataclass(frozen=True)
class Tolerance:
    """The arithmetic promises of docs/models.md, or a limit that the user set."""

    #: The two sides round their integer operators differently.
    rounded: bool = False
    absolute: float | None = None

    def of(self, expected: NDArray[Any]) -> float:
        if self.absolute is not None:
            return self.absolute
        peak = float(np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0))
        if expected.dtype.kind == "f":
            return peak * (_ROUNDED_SHARE if self.rounded else _FLOAT_SHARE)
        is_rounded = self.rounded and expected.dtype.kind != "b"
        return max(_ROUNDED_SHARE * peak, _ROUNDED_STEPS) if is_rounded else 0


def errors(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """Element by element. NaN or infinity is right only where the other side has the same."""
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(invalid="ignore"):
        distance = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    if actual.dtype.kind != "f":  # a float cannot tell large integers apart
        return np.where(actual == expected, 0, np.maximum(distance, 1))
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, distance)


def columns(invocations: list[Arrays]) -> dict[int, NDArray[Any]]:
    """The arrays in each position, with the invocations along axis 0."""
    return dict(enumerate(map(np.stack, zip(*invocations, strict=True))))


def by_invocation(values: NDArray[Any]) -> NDArray[Any]:
    """The largest of each. Invocations lie along axis 0."""
    return np.asarray(values.reshape(len(values), -1).max(1, initial=0))


def over_time(
    worst: NDArray[np.float64], actual: NDArray[Any], expected: NDArray[Any], are_labels: bool
) -> tuple[Stretch, ...]:
    """`worst` has the largest error of each invocation."""
    return tuple(
        Stretch(
            first=int(part[0]),
            last=int(part[-1]),
            max_error=float(worst[part].max()),
            snr_db=Noise.between(actual[part], expected[part], are_labels).snr_db,
        )
        for part in np.array_split(np.arange(len(worst)), min(len(worst), _STRETCHES))
    )
