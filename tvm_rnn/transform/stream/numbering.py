"""Which elements of the timeline each tensor of the window model is made of."""

from __future__ import annotations

import numpy as np

from tvm_rnn.ir.graph import Node, Value
from tvm_rnn.ir.layout import Indices
from tvm_rnn.transform.stream.memory import Clock
from tvm_rnn.transform.stream.timeline import TIMELESS, Frames, Timeline


class Numbering:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        #: The element numbers of tensors that depend on the window, and of any others asked for.
        self._numbers: dict[Value, Indices] = {}
        #: The tensors that depend on the window.
        self.timed: set[Value] = set()

    def of(self, value: Value) -> Indices:
        if value not in self._numbers:
            self._numbers[value] = np.asarray(
                self.moved(value.node)  # which shows that a repeated vector is always the same
                if value.op in ("view", "concat")
                else self._timeline.add(value, np.array([TIMELESS]), None)[0]
            )
        return self._numbers[value]

    def moved(self, node: Node) -> Indices:
        parts = [self.of(x) for x in node.inputs]
        if node.op == "concat":
            return np.concatenate(parts, node.attrs["axis"])
        return np.asarray(parts[0].reshape(-1)[node.attrs["layout"].indices()[0]])

    def define(self, old: Value, frame: Value, frames: Frames, clock: Clock) -> None:
        """`frames` cuts the leading axes of `old`; any others belong to every frame."""
        fresh = self._timeline.add(frame, frames.times, clock).reshape(frames.positions.size, -1)
        numbers = self._numbers.get(old, np.zeros(old.shape, np.int64))
        rows = numbers.reshape(-1, fresh.shape[1]).copy()
        rows[frames.positions.reshape(-1)] = fresh
        self.rearranged(old, rows.reshape(old.shape))

    def rearranged(self, old: Value, numbers: Indices) -> None:
        self._numbers[old] = numbers
        self.timed.add(old)
