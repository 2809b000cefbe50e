"""Give every buffer an offset in one arena, sharing space between those whose lives do not meet."""

from collections.abc import Sequence

import numpy as np

from tvm_rnn.lower.schedule.program import Buffer, Task, body_of
from tvm_rnn.targets.weights import round_up

ALIGNMENT = 8

Span = tuple[int, int]  # the first and last moment, inclusive


def lifetimes(tasks: Sequence[Task]) -> dict[Buffer, Span]:
    """When each workspace buffer is in use. A loop's body is counted once."""
    uses: dict[Buffer, list[tuple[int, Span]]] = {}
    now = 0
    for task in tasks:
        body = body_of(task)
        whole = (now, now + len(body) - 1)
        for moment, work in enumerate(body, now):
            for ref in work.refs():
                if ref.buffer.region == "workspace":
                    uses.setdefault(ref.buffer, []).append((moment, whole))
        now += len(body)
    spans = {}
    for buffer, moments in uses.items():
        (first, first_task), (last, last_task) = moments[0], moments[-1]
        # What enters or leaves a loop must survive all of its trips.
        local = first_task == last_task and not buffer.ring
        spans[buffer] = (first, last) if local else (first_task[0], last_task[1])
    return spans


def plan_workspace(tasks: Sequence[Task]) -> int:
    """Set the offsets, largest buffer first and lowest gap first, and return the arena's size."""
    spans = lifetimes(tasks)
    buffers = sorted(spans, key=lambda b: -b.nbytes)
    firsts, lasts = np.array([spans[b] for b in buffers], np.int64).reshape(-1, 2).T
    starts, ends = np.zeros((2, len(buffers)), np.int64)
    for k, buffer in enumerate(buffers):
        rivals = np.flatnonzero((firsts[:k] <= lasts[k]) & (firsts[k] <= lasts[:k]))
        rivals = rivals[np.argsort(starts[rivals], kind="stable")]
        # The gap in front of each rival, and the open one behind them all.
        gap_starts = np.maximum.accumulate(np.append(0, ends[rivals]))
        fits = np.append(gap_starts[:-1] + buffer.nbytes <= starts[rivals], True)
        buffer.position = int(gap_starts[fits.argmax()])
        starts[k], ends[k] = buffer.position, _end(buffer)
    return int(ends.max(initial=0))


def plan_state(buffers: Sequence[Buffer]) -> int:
    size = 0
    for buffer in buffers:
        buffer.position = size
        size = _end(buffer)
    return size


def _end(buffer: Buffer) -> int:
    return round_up(buffer.position + buffer.nbytes, ALIGNMENT)
