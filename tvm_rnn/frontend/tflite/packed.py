"""Constants that a file stores in less room than their shape takes: 4-bit and sparse ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvm_rnn.ir.graph import Array
from tvm_rnn.ir.layout import Shape


def nibbles(content: memoryview, count: int) -> Array:
    """As int8. The first of two is in the low half of their byte."""
    pairs = np.frombuffer(content, np.int8, (count + 1) // 2)
    return np.stack([pairs << 4 >> 4, pairs >> 4], axis=1).reshape(-1)[:count]


@dataclass(frozen=True)
class Level:
    """One axis of a sparse tensor, which is stored as a tree with a level for each."""

    #: Of a compressed level: where each node's children start among `indices`, and their places.
    segments: Array | None = None
    indices: Array | None = None


@dataclass(frozen=True)
class Sparsity:
    """The axes of the tensor count blocks, and one more for each of `blocked` runs within them."""

    order: Sequence[int]
    blocked: Sequence[int]
    #: These two follow `order`. A compressed level has no size.
    sizes: Sequence[int]
    levels: Sequence[Level]

    def places(self, shape: Shape) -> Array:
        """Of each stored number, in the flat tensor. Raises ValueError if the parts do not fit."""
        rank = len(shape)
        if sorted(self.order) != list(range(rank + len(self.blocked))):
            raise ValueError("the axes of a sparse tensor are no permutation")
        if len(set(self.blocked) & set(range(rank))) != len(self.blocked):
            raise ValueError("a sparse tensor has blocks along an axis that it lacks")
        lengths, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
        for number, axis in enumerate(self.blocked, rank):
            block = self.sizes[self.order.index(number)]
            if block < 1 or shape[axis] % block:
                raise ValueError("the blocks of a sparse tensor do not tile it")
            lengths.append(block)
            strides.append(strides[axis])
            lengths[axis], strides[axis] = shape[axis] // block, strides[axis] * block

        places = np.zeros(1, np.int64)
        for axis, level in zip(self.order, self.levels, strict=True):
            if level.segments is None or level.indices is None:
                places = np.add.outer(places, np.arange(lengths[axis]) * strides[axis]).reshape(-1)
                continue
            counts, indices = np.diff(level.segments), level.indices
            is_inside = (indices >= 0).all() and (indices < lengths[axis]).all()
            if not is_inside or level.segments[0] or counts.sum() != len(indices):
                raise ValueError("the indices of a sparse tensor do not fit it")
            if len(counts) != len(places) or counts.max(initial=0) > lengths[axis]:
                raise ValueError("the segments of a sparse tensor do not fit it")
            places = np.repeat(places, counts) + indices * strides[axis]
        return places
