"""When each element of the window model's tensors comes into being, and where it is then found.

Every element that is computed or given has a number. Views and joins only rearrange numbers, so
whatever slicing and padding lies between two operators, the second can be told what it reads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tvm_rnn.ir import indexing, ops
from tvm_rnn.ir.graph import Array, Value, constant
from tvm_rnn.ir.layout import Indices
from tvm_rnn.transform.stream.memory import Clock, Memory
from tvm_rnn.transform.stream.refusals import DIFFERS_BY_STEP, LOOKS_AHEAD, NotStreamableError

#: The time of what does not depend on the window.
TIMELESS = -1


@dataclass(frozen=True)
class Frames:
    """A tensor cut along its axis of time, if it has one."""

    #: The flat positions of each frame's elements, as [frame, ...].
    positions: Indices
    times: Indices
    axis: int | None

    @staticmethod
    def of(times: Indices) -> Frames:
        """Timeless elements go with their neighbours, and are left out where they have none."""
        flat = np.arange(times.size).reshape(times.shape)
        moments = np.unique(times[times != TIMELESS])
        if len(moments) == 1:
            return Frames(flat[None], moments, None)
        for axis in range(times.ndim):
            lines = np.moveaxis(times, axis, 0).reshape(times.shape[axis], -1)
            along = lines.max(1)
            if ((lines == along[:, None]) | (lines == TIMELESS)).all():
                groups = [np.flatnonzero(along == moment) for moment in moments]
                if len(set(map(len, groups))) > 1 or len(set(np.diff(moments))) > 1:
                    raise NotStreamableError(LOOKS_AHEAD)
                return Frames(np.stack([flat.take(group, axis) for group in groups]), moments, axis)
        raise NotStreamableError(DIFFERS_BY_STEP)


@dataclass(frozen=True)
class _Source:
    start: int  # the number of its first element
    #: In the streaming model: the latest frame, or all of a timeless tensor.
    frame: Value
    clock: Clock | None


class Timeline:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._sources: list[_Source] = []
        # By element number: its time, its position in its frame, and its value if it is constant.
        self._times: Indices = np.zeros(0, np.int64)
        self._slots: Indices = np.zeros(0, np.int64)
        self._constants: Array = np.zeros(0)

    def add(self, frame: Value, times: Indices, clock: Clock | None) -> Indices:
        """Number the elements of a frame at each of these times, as [time, *frame]."""
        start, count = len(self._times), len(times) * frame.size
        data = frame.array.reshape(-1) if frame.is_constant else np.full(frame.size, np.nan)
        self._sources.append(_Source(start, frame, clock))
        self._times = np.append(self._times, np.repeat(times, frame.size))
        self._slots = np.append(self._slots, np.tile(np.arange(frame.size), len(times)))
        self._constants = np.append(self._constants, np.tile(data, len(times)))
        return np.arange(start, start + count).reshape(len(times), *frame.shape)

    def times(self, numbers: Indices) -> Indices:
        return np.asarray(self._times[numbers])

    def _owners(self, numbers: Indices) -> Indices:
        return np.asarray(np.searchsorted([s.start for s in self._sources], numbers, "right") - 1)

    def clock(self, operands: list[Indices], times: Indices) -> Clock:
        """Of a result at these times. With only one, it is made whenever its operands are."""
        if len(times) > 1:
            return Clock(int(times[0]), int(times[1] - times[0]))
        numbers, now = np.concatenate([x.reshape(-1) for x in operands]), int(times[0])
        earliest, period, owners = 0, 1, self._owners(numbers)
        for owner in np.unique(owners):
            if clock := self._sources[owner].clock:
                lag = now - int(self._times[numbers[owners == owner]].min())
                earliest, period = max(earliest, clock.first + lag), math.lcm(period, clock.period)
        return Clock(now - max(now - earliest, 0) // period * period, period)

    def read(self, numbers: Indices, times: Indices) -> Value:
        """The value that on each call is the frame of `numbers`, [frame, ...], for that time."""
        flat = numbers.reshape(len(numbers), -1)
        owners, slots, born = self._owners(flat), self._slots[flat], self._times[flat]
        lags = np.where(born == TIMELESS, 0, times[:, None] - born)
        fixed = self._constants[flat]
        is_same = (owners == owners[-1]) & (slots == slots[-1]) & (lags == lags[-1])
        is_same |= fixed == fixed[-1]
        is_padding = ~is_same & ~np.isnan(fixed) & (born[-1] != TIMELESS)
        if not (is_same | is_padding).all():
            ends_in_padding = ((born != TIMELESS) & (born[-1] == TIMELESS)).any()
            raise NotStreamableError(LOOKS_AHEAD if ends_in_padding else DIFFERS_BY_STEP)

        parts: list[Value] = []
        index = np.zeros(flat.shape[1], np.int64)
        for owner in dict.fromkeys(owners[-1].tolist()):
            own, source = owners[-1] == owner, self._sources[owner]
            # Oldest first, as a window has them.
            ages, rows = np.unique(-lags[-1, own], return_inverse=True)
            part = source.frame
            if source.clock and ages.any():
                padded = is_padding & own
                padding = np.unique(fixed[padded])
                is_before = (times[:, None] - lags[-1] < source.clock.first)[padded].all()
                if len(padding) > 1 or not is_before:
                    raise NotStreamableError(DIFFERS_BY_STEP)
                part = self._memory.recall(part, source.clock, -ages, next(iter(padding), None))
            elif (is_padding & own).any():
                raise NotStreamableError(DIFFERS_BY_STEP)
            index[own] = sum(p.size for p in parts) + rows * source.frame.size + slots[-1, own]
            parts.append(ops.reshape(part, [part.size]))
        return indexing.gather(ops.concat(parts, 0), constant(index.reshape(numbers.shape[1:])))
