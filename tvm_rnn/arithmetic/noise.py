"""How far approximate results are from exact ones."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Noise:
    """Sums that can be added up over batches."""

    signal: float = 0.0
    error: float = 0.0
    agreements: int = 0
    #: How often the exact results make each decision.
    decisions: Counter[int] = field(default_factory=Counter)

    @staticmethod
    def between(actual: NDArray[Any], exact: NDArray[Any]) -> Noise:
        """A decision is the largest entry of a row, or for one entry whether it is above 0.5."""
        a, b = (np.atleast_2d(x.astype(np.float64).T).T for x in (actual, exact))
        ours, right = (x.argmax(-1) if b.shape[-1] > 1 else x > 0.5 for x in (a, b))
        finite = np.isfinite(b)
        signal, error = (float(np.square(x).sum()) for x in (b[finite], a[finite] - b[finite]))
        return Noise(
            signal,
            math.inf if math.isnan(error) else error,
            int((ours == right).sum()),
            Counter(right.reshape(-1).tolist()),
        )

    def __add__(self, other: Noise) -> Noise:
        return Noise(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def share(self) -> float:
        """The power of the error, relative to the signal's."""
        return self.error / self.signal if self.signal else math.inf if self.error else 0.0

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
