"""Find, on each call, the elements that an operation reads: new ones, earlier ones and padding."""

import math
from collections.abc import Container, Mapping

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.graph import Array, Layer, Value, constant
from tvm_rnn.ir.layout import Indices
from tvm_rnn.ops import indexing
from tvm_rnn.passes.stream import refusals
from tvm_rnn.passes.stream.memory import Clock, Memory
from tvm_rnn.passes.stream.refusals import NotStreamableError
from tvm_rnn.passes.stream.timeline import (
    CONSTANT,
    NEVER,
    TIMELESS,
    Timeline,
    constants_of,
    has_padding,
)

#: The first frames that may read something else than the later ones, though that exists already.
_MAX_ODD_FRAMES = 2
#: Each other way to read a frame, while the sources start up, costs a selection on every call.
_MAX_EXCEPTIONS = 8


def ends_in_padding(born: Indices) -> bool:
    """Whether the last of these frames of times has a constant where another has a step."""
    return bool(((born != TIMELESS) & (born[-1] == TIMELESS)).any())


class History:
    def __init__(self, timeline: Timeline, memory: Memory, clocks: Mapping[int, Clock]) -> None:
        self._timeline, self._memory, self._clocks = timeline, memory, clocks
        #: By source, its latest frame in the streaming model.
        self.frames: dict[int, Value] = {}
        self._delays: dict[tuple[int, bytes], list[ops.State]] = {}

    def read(self, numbers: Indices, times: Indices, dtype: DType, layer: Layer | None) -> Value:
        """The value that on each call is the frame of `numbers`, [frame, ...], for that time.

        The last frame gives the rule, which goes on past the window. The first few may differ.
        """
        value, is_right = self._by_rule(numbers, times, dtype)
        exceptions = [] if is_right.all() else self._exceptions(numbers, times, is_right)
        usual = self._timeline.distinct_owners(numbers[-1])
        # A longer window would have steps for that padding, and more frames of that source.
        has_lone_frame = any(self._timeline.frame_count(k) == 1 for k in usual if k in self._clocks)
        if len(times) > 1 and (has_padding(numbers[-1]) or has_lone_frame):
            raise NotStreamableError(refusals.SHORT_WINDOW)
        for frame in reversed(exceptions):
            part = slice(frame, frame + 1)
            odd, _ = self._by_rule(numbers[part], times[part], dtype, usual)
            value = self._memory.until(int(times[frame]), odd, value, layer)
        return value

    def finish(self) -> None:
        """Once every source has its frame."""
        for (source, _), line in self._delays.items():
            newer, clock = self.frames[source], self._clocks[source]
            layer = (newer.producer and newer.producer.layer) or self._memory.layer
            for slot in line:
                slot.update = self._memory.on(clock, newer, slot.current, layer)
                newer = slot.current

    def _lags(self, flat: Indices, times: Indices) -> Indices:
        born = self._timeline.times(flat)
        return np.where(born == TIMELESS, 0, times[:, None] - born)

    def _by_rule(
        self, numbers: Indices, times: Indices, dtype: DType, usual: Container[int] | None = None
    ) -> tuple[Value, Array]:
        """What the last frame reads, and for each element of each frame, whether that is right.

        A timeless source that is not `usual` is an initial state, which only the first call gives.
        """
        flat = numbers.reshape(len(numbers), -1)
        owners, slots = self._timeline.owners(flat), self._timeline.slots(flat)
        lags = self._lags(flat, times)
        is_right = (owners == owners[-1]) & (slots == slots[-1]) & (lags == lags[-1])

        parts: list[Value] = []
        index = np.zeros(flat.shape[1], np.int64)
        for owner in dict.fromkeys(owners[-1].tolist()):
            own = owners[-1] == owner
            positions = slots[-1, own]
            if owner == CONSTANT:
                part, positions = constant(constants_of(positions, dtype)), np.arange(own.sum())
            elif owner in self._timeline.timeless:
                part = self._timeline.timeless[owner]
                if usual is not None and owner not in usual and times[0] and not part.is_constant:
                    part = self._memory.first_value(part)
            else:
                ages = -(-lags[-1, own] // self._clocks[owner].period)
                padding, is_padded = self._padding(owner, flat[:, own], times, ages, positions)
                is_right[:, own] |= is_padded
                ages, rows = np.unique(-ages, return_inverse=True)  # oldest first, as in a window
                part = self._earlier(owner, -ages, constants_of(padding, dtype))
                positions = rows * padding.shape[1] + positions
            index[own] = sum(p.size for p in parts) + positions
            parts.append(ops.reshape(part, [part.size]))
        order = constant(index.reshape(numbers.shape[1:]))
        return indexing.gather(ops.concat(parts, 0), order), is_right

    def _padding(
        self, source: int, numbers: Indices, times: Indices, ages: Indices, slots: Indices
    ) -> tuple[Indices, Array]:
        """The constants for each age before the source's first frame, and which reads they suit."""
        clock = self._clocks[source]
        made = np.maximum(-((clock.first - times) // clock.period), 0)
        rows, slots = np.broadcast_arrays(ages - made[:, None], slots)
        is_padding = (rows > 0) & (self._timeline.owners(numbers) == CONSTANT)
        table = np.zeros((ages.max() + 1, math.prod(self._timeline.frame_shape(source))), np.int64)
        bits = self._timeline.slots(numbers)
        table[rows[is_padding], slots[is_padding]] = bits[is_padding]
        return table, is_padding & (table[np.maximum(rows, 0), slots] == bits)

    def _earlier(self, source: int, ages: Indices, padding: Array) -> Value:
        """A row for each age. A recurrence reads a source before that has its new frame."""
        if len(padding) > 2 and source in self.frames:
            return self._memory.recall(self.frames[source], self._clocks[source], ages, padding)
        padding = padding.reshape(-1, *self._timeline.frame_shape(source))
        if len(padding) > 1 and (source, padding.tobytes()) not in self._delays:
            self._delays[source, padding.tobytes()] = [*map(self._memory.add, padding[1:])]
        line = self._delays.get((source, padding.tobytes()), [])
        return ops.stack([line[age - 1].current if age else self.frames[source] for age in ages])

    def _exceptions(self, numbers: Indices, times: Indices, is_right: Array) -> list[int]:
        """The last frame of each run of equal frames, before those that follow the rule."""
        flat = numbers.reshape(len(numbers), -1)
        born, lags = self._timeline.times(flat), self._lags(flat, times)
        if ends_in_padding(born):
            raise NotStreamableError(refusals.LOOKS_AHEAD)
        if ((flat[-1] == flat[-2]) & (born[-1] != TIMELESS) & (born[-1] <= times[0])).any():
            raise NotStreamableError(refusals.FIXED_STEP)

        count = int(np.flatnonzero(~is_right.all(1))[-1]) + 1
        is_run = (flat[: count - 1] == flat[1:count]).all(1) & (born[1:count] == TIMELESS).all(1)
        frames = np.flatnonzero(~np.append(is_run, False)).tolist()
        owners, at = np.unique(self._timeline.owners(flat[-1]), return_inverse=True)
        starts = [
            self._clocks[owner].first if self._timeline.frame_count(owner) > 1 else -NEVER
            for owner in owners.tolist()
        ]
        is_odd = ~is_right & (times[:, None] - lags[-1] >= np.array(starts)[at])
        if is_odd[_MAX_ODD_FRAMES:].any() or len(frames) > _MAX_EXCEPTIONS:
            raise NotStreamableError(refusals.unequal_steps(len(flat)))
        if count == len(flat) - 1:  # so the rule has been seen only once
            raise NotStreamableError(refusals.SHORT_WINDOW)
        return list(frames)
