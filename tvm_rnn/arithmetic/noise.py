"""How far approximate results are from exact ones. A mask or a sentinel is no signal."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

_OCTAVES = 129
#: In octaves: how far values must be above all others to be markers, and if they are constant.
_GAP, _CONSTANT_GAP = 8, 4
#: The variance of values that count as constant, as a share of their power.
_CONSTANT = 1 / 256


@dataclass(frozen=True, eq=False)
class Noise:
    """Sums that can be added up over batches."""

    #: For each octave of the exact values: their count, magnitude and power, and the error's power.
    #: The first octave has all below 1, so that a probability is never a marker.
    sums: NDArray[np.float64] = field(default_factory=lambda: np.zeros((4, _OCTAVES)))
    agreements: int = 0
    #: How often the exact results make each decision.
    decisions: Counter[int] = field(default_factory=Counter)

    @staticmethod
    def between(actual: NDArray[Any], exact: NDArray[Any], are_labels: bool = False) -> Noise:
        """A decision is the largest entry of a row, or for one entry whether it is above 0.5.

        A label is right or wrong, so the noise of labels is the share that differs.
        """
        a, b = (np.atleast_2d(x.astype(np.float64).T).T for x in (actual, exact))
        ours, right = (x.argmax(-1) if b.shape[-1] > 1 else x > 0.5 for x in (a, b))
        finite = np.isfinite(b)
        size, error = np.abs(b[finite]), a[finite] - b[finite]
        if are_labels:
            size, error = np.ones_like(size), (actual != exact).reshape(-1)
        octaves = np.frexp(size)[1].clip(0, _OCTAVES - 1)
        terms = size > 0, size, size**2, np.where(np.isnan(error), np.inf, error) ** 2
        return Noise(
            np.array([np.bincount(octaves, each, _OCTAVES) for each in terms], np.float64),
            int((ours == right).sum()),
            Counter(right.reshape(-1).tolist()),
        )

    def __add__(self, other: Noise) -> Noise:
        return Noise(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def markers_from(self) -> float:
        """The magnitude from which the exact values are markers, such as -10000 among logits."""
        (used,) = np.nonzero(self.sums[0])
        count, total, power, _ = self.sums[:, used]
        is_constant = (count > 1) & (total**2 >= (1 - _CONSTANT) * count * power)
        for k, gap in enumerate(np.diff(used), 1):
            if gap >= (_CONSTANT_GAP if is_constant[k:].all() else _GAP):
                return float(2.0 ** (used[k] - 1))
        return math.inf

    @property
    def share(self) -> float:
        """The power of the error, relative to the signal's. Markers are held to their own."""
        is_marker = 2.0 ** np.arange(_OCTAVES) > self.markers_from
        return max(
            float(error / signal) if signal else math.inf if error else 0.0
            for signal, error in (self.sums[2:, part].sum(1) for part in (is_marker, ~is_marker))
        )

    @property
    def snr_db(self) -> float:
        return -10 * math.log10(self.share) if self.share else math.inf

    @property
    def agreement(self) -> float:
        return self.agreements / max(self.decisions.total(), 1)

    @property
    def has_one_decision(self) -> bool:
        """Agreement then says nothing, as between two detectors that never fire."""
        return len(self.decisions) < 2


def noisiest(*noises: Noise) -> Noise:
    return max(noises, key=lambda noise: noise.share)
