"""When each element of the window model's tensors comes into being, and where it is then found.

Every element that is computed or given has a number. Views and joins only rearrange numbers, so
whatever slicing and padding lies between two operators, the second can be told what it reads.
"""

import math
from collections.abc import Sequence

import numpy as np

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.graph import Array, Value
from tvm_rnn.ir.layout import Indices, Shape

#: The time of what does not depend on the window.
TIMELESS = -1
#: The time of what no call can compute. That is an error only if something needs it.
NEVER = 2**40
#: The source of constants. A constant's number is its bits, so equal ones are the same element.
CONSTANT = 0
#: The source of the constants that stand for steps before the window. `CONSTANT` owns it.
PADDING = 1

#: A number is its source in the high bits, and its position there in the low ones.
_POSITION_BITS = 32
_OWNER, _FIRST, _PERIOD, _SIZE = range(4)


def sources_of(numbers: Indices) -> Indices:
    return numbers >> _POSITION_BITS


def as_padding(numbers: Indices) -> Indices:
    return np.where(sources_of(numbers) == CONSTANT, numbers + (PADDING << _POSITION_BITS), numbers)


def has_padding(numbers: Indices) -> bool:
    return bool((sources_of(numbers) == PADDING).any())


def constants_of(numbers: Indices, dtype: DType) -> Array:
    return numbers.astype(f"u{dtype.itemsize}").view(dtype)


def moments_of(times: Indices) -> Indices:
    """The different times that are steps of the window, in order."""
    return np.unique(times[(times != TIMELESS) & (times != NEVER)])


class Timeline:
    """A source is an input or a result, with a frame of elements at each of its regular times."""

    def __init__(self) -> None:
        self._table = np.array([[CONSTANT, TIMELESS, 0, 2**_POSITION_BITS]] * 2, np.int64)
        self._shapes: list[Shape] = [(1,)] * 2  # by source, as [time, *frame]
        #: The tensor that each timeless source is.
        self.timeless: dict[int, Value] = {}
        self._numbered: dict[object, Indices] = {}
        self._errors: dict[int, TvmRnnError] = {}

    def add(self, shape: Shape, times: Sequence[int] | Indices) -> Indices:
        """Number the elements of a frame at each of these times, as [time, *shape]."""
        source, size = len(self._shapes), math.prod(shape)
        if source == len(self._table):
            self._table = np.concatenate([self._table, self._table])
        period = times[1] - times[0] if len(times) > 1 else 0
        self._table[source] = source, times[0], period, max(size, 1)
        self._shapes.append((len(times), *shape))
        numbers = (source << _POSITION_BITS) + np.arange(len(times) * size)
        return numbers.reshape(self._shapes[source])

    def add_timeless(self, value: Value) -> Indices:
        if value.is_constant and 8 * value.array.itemsize <= _POSITION_BITS:
            return value.array.view(f"u{value.array.itemsize}").astype(np.int64)
        if (key := value.digest if value.is_constant else value) not in self._numbered:
            self.timeless[len(self._shapes)] = value
            self._numbered[key] = self.add(value.shape, [TIMELESS]).reshape(value.shape)
        return self._numbered[key]

    def add_unavailable(self, error: TvmRnnError) -> int:
        """The number for elements that no call can compute, for this reason."""
        self._errors[len(self._shapes)] = error
        return int(self.add((), [NEVER])[0])

    def require_available(self, numbers: Indices) -> None:
        if (missing := numbers[self.times(numbers) == NEVER]).size:
            raise self._errors[int(sources_of(missing).min())]

    def merge(self, sources: Sequence[int]) -> None:
        """Make sources of one frame each the frames of the last of them."""
        self._table[list(sources), _OWNER] = sources[-1]
        self._shapes[sources[-1]] = (len(sources), *self.frame_shape(sources[-1]))

    def times(self, numbers: Indices) -> Indices:
        sources = sources_of(numbers)
        frames = numbers % 2**_POSITION_BITS // self._table[sources, _SIZE]
        return np.asarray(self._table[sources, _FIRST] + self._table[sources, _PERIOD] * frames)

    def owners(self, numbers: Indices) -> Indices:
        """The sources, once they are merged."""
        return np.asarray(self._table[sources_of(numbers), _OWNER])

    def distinct_owners(self, numbers: Indices) -> list[int]:
        return [int(owner) for owner in np.unique(self.owners(numbers))]

    def slots(self, numbers: Indices) -> Indices:
        """The positions within a frame."""
        return np.asarray(numbers % 2**_POSITION_BITS % self._table[sources_of(numbers), _SIZE])

    def frame_shape(self, source: int) -> Shape:
        return self._shapes[source][1:]

    def frame_count(self, source: int) -> int:
        return self._shapes[source][0]
