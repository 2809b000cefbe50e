"""Sort the calibration samples: those that set the scales, those that test them, and outliers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tvm_rnn.ir.graph import Array
from tvm_rnn.passes.quantise.samples import Samples, chunks

#: One sample in so many is held out. In a stream neighbours are alike, so they go in blocks.
_ONE_IN, _BLOCKS = 4, 20
#: Outliers are at most this share of the samples, and so many times further out than all others.
_MAX_OUTLYING, _GAP = 0.05, 3.0
_SURVEYED = 256
#: No feature's spread is taken for smaller than this share of the largest.
_MIN_SPREAD = 1 / 64


def with_held_out(samples: Samples, is_stream: bool) -> Samples:
    """A stream's end is among them, since slow state is at its largest there.

    The loudest sample is not: the scales would be the worse for missing it.
    """
    count = samples.count
    if is_stream:
        turns = np.arange(count)[::-1] * min(_BLOCKS, count) // count
    else:
        turns = np.random.default_rng(0).permutation(count)
    held_out = turns % _ONE_IN == 0
    for array in _real_arrays(samples):
        peaks = np.concatenate(
            [np.abs(part).reshape(len(part), -1).max(1) for part in chunks(array)]
        )
        loudest = peaks[samples.order].argmax()
        held_out[loudest] = loudest == turns.argmin()
    return replace(samples, held_out=held_out)


def find_outliers(samples: Samples) -> Array:
    """The few samples in which some feature lies far beyond where it does in all the others."""
    distances = np.max([np.zeros(samples.count), *map(_distances, _real_arrays(samples))], 0)
    order = np.argsort(-distances, kind="stable")[: int(_MAX_OUTLYING * samples.count) + 2]
    gaps = np.flatnonzero(distances[order[:-1]] > _GAP * distances[order[1:]])
    return np.sort(order[: gaps[-1] + 1 if len(gaps) else 0])


def without(samples: Samples, numbers: Array) -> Samples:
    order, held_out = (np.delete(x, numbers) for x in (samples.order, samples.held_out))
    return replace(samples, order=order, held_out=held_out)


def _real_arrays(samples: Samples) -> list[Array]:
    return [samples.arrays[i] for i in samples.real_inputs]


def _distances(array: Array) -> Array:
    """Of each sample from the middle, in spreads of the feature where it is furthest."""

    def rows(part: Array) -> Array:
        width = next((n for n in part.shape[:1:-1] if n > 1), 1)
        return part.reshape(len(part), -1, width)

    some = rows(array[:: -(-len(array) // _SURVEYED)]).astype(np.float64)
    middle = np.median(some, (0, 1))
    spread = np.quantile(np.abs(some - middle).max(1), 0.9, 0, method="lower")
    if not spread.any():  # nearly all samples are silent, so the rest are what counts
        return np.zeros(len(array))
    spread = np.maximum(spread, _MIN_SPREAD * spread.max())
    return np.concatenate([(np.abs(rows(x) - middle) / spread).max((1, 2)) for x in chunks(array)])
