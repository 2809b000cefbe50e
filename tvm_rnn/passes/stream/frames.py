"""Cut a tensor along its axis of time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tvm_rnn.ir.layout import Indices
from tvm_rnn.passes.stream.timeline import NEVER, TIMELESS, moments_of


@dataclass(frozen=True)
class Frames:
    """The parts of a tensor that come at regular times. They need not cover it."""

    #: The flat positions of each frame's elements, as [frame, ...].
    positions: Indices
    times: Indices
    axis: int | None

    @staticmethod
    def whole(times: Indices) -> Frames:
        """One frame, when the last element is known."""
        positions = np.arange(times.size).reshape(1, *times.shape)
        return Frames(positions, np.array([times.max()]), None)

    @staticmethod
    def of(times: Indices, steps: int) -> Frames:
        """Leading rows of padding are frames too, and may delay the others, as in a token shift."""
        lines = [np.moveaxis(times, k, 0).reshape(n, -1) for k, n in enumerate(times.shape)]
        axis = max(range(times.ndim), key=lambda k: _likeness_to_time(lines[k]), default=None)
        if axis is None or len(moments_of(along := lines[axis].max(1))) < 2:
            return Frames.whole(times)
        rows, moments = _regular_rows(along, steps)
        flat = np.arange(times.size).reshape(times.shape)
        return Frames(np.stack([flat.take(group, axis) for group in rows]), moments, axis)

    def undelayed(
        self, times: Indices, read: Callable[[Indices], list[Indices]]
    ) -> tuple[Indices, Frames]:
        """The positions of the leading frames of padding, and the others at their own times.

        Padding reads no step, or repeats what the first of the others reads.
        """
        own = times.reshape(-1)[self.positions].reshape(len(self.times), -1).max(1)
        count = int((own <= moments_of(own)[0]).sum()) - 1
        is_constant = (own[:count] == TIMELESS).all()
        if is_constant or all((x == x[0]).all() for x in read(self.positions[: count + 1])):
            return self.positions[:count], Frames(self.positions[count:], own[count:], self.axis)
        return self.positions[:0], self

    def before(self, end: int) -> Frames:
        kept = self.times < end
        return Frames(self.positions[kept], self.times[kept], self.axis)


def _likeness_to_time(lines: Indices) -> tuple[bool, int]:
    along = lines.max(1)
    is_uniform = (lines == along[:, None]) | (lines == TIMELESS) | (along[:, None] == NEVER)
    count = len(moments_of(along))
    return count > 1 and bool(is_uniform.all()), count


def _regular_rows(along: Indices, steps: int) -> tuple[Indices, Indices]:
    """The rows of each frame, and its time. What padding at the end adds is left out."""
    moments = moments_of(along)
    first, period = int(moments[0]), int(moments[1] - moments[0])
    grid = np.arange(first, moments[-1] + 1, period)
    groups = [np.flatnonzero(along == t) for t in grid[np.cumprod(np.isin(grid, moments)) > 0]]
    size = min(map(len, groups))

    # In front of the first frame may lie constants, or copies of it.
    timed = np.flatnonzero(along != TIMELESS)
    padding = np.flatnonzero(along[: timed[-1]] == TIMELESS)
    leading = padding[along[timed[np.searchsorted(timed, padding)]] == first]
    if size == 1 and groups[0][0] < groups[1][0]:
        copies = groups[0][groups[0] < groups[1][0]]
        leading, groups[0] = np.append(leading, copies[:-1]), copies[-1:]
    extra = len(leading) // size
    rows = np.array([*leading[: extra * size].reshape(-1, size), *(g[:size] for g in groups)])
    offsets = period * np.arange(len(rows))
    start = max((along[rows].max(1) - offsets).max(), first % period)
    # A shift cuts off at the end what it adds in front, and so ends with the window.
    room = min((steps - 1 - start - offsets[-1]) // period, (first - start) // period)
    return rows, start + period * max(room, 0) + offsets
