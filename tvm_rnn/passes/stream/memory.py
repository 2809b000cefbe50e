"""What a streaming model remembers between calls: counters, held values and ring buffers."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.dtypes import INT32, DType
from tvm_rnn.ir.graph import Array, Layer, Value, constant
from tvm_rnn.ir.layout import Indices
from tvm_rnn.ops import State, indexing, label


@dataclass(frozen=True)
class Clock:
    """The calls on which something is new: `first`, counted from 0, and then every `period`."""

    first: int = 0
    period: int = 1

    @staticmethod
    def of(times: Indices) -> Clock:
        """Of two or more regular times."""
        return Clock(int(times[0]), int(times[1] - times[0]))


_ALWAYS = Clock()


@dataclass
class Memory:
    slots: list[State] = field(default_factory=list)
    layer: Layer = field(default_factory=lambda: Layer("history"))
    _ticks: dict[Clock, Value] = field(default_factory=dict)
    _passed: dict[int, Value] = field(default_factory=dict)
    _first_values: dict[Value, Value] = field(default_factory=dict)
    _rings: dict[object, tuple[Value, Value]] = field(default_factory=dict)

    def add(self, power_on: Array) -> State:
        """The caller then sets its `update`."""
        current = Value(power_on.shape, DType.of(power_on.dtype))
        self.slots.append(State(constant(power_on), current, current))
        return self.slots[-1]

    def on(self, clock: Clock, new: Value, otherwise: Value, layer: Layer | None) -> Value:
        """`new` on the clock's calls."""
        if clock == _ALWAYS:
            return new
        if clock not in self._ticks:
            self._ticks[clock] = self._countdown(clock.first, clock.period)[1]
        return label(ops.select(self._ticks[clock], new, otherwise), layer)

    def held(self, clock: Clock, value: Value) -> Value:
        """The value that was made on the clock's latest call."""
        slot = self.add(np.zeros(value.shape, value.dtype))
        slot.update = self.on(clock, value, slot.current, self.layer)
        return slot.update

    def first_value(self, value: Value) -> Value:
        """The value that it had on the first call."""
        if value not in self._first_values:
            slot = self.add(np.zeros(value.shape, value.dtype))
            slot.update = self.until(0, value, slot.current, self.layer)
            self._first_values[value] = slot.update
        return self._first_values[value]

    def until(self, call: int, first: Value, later: Value, layer: Layer | None) -> Value:
        """`first` up to and including that call."""
        if call not in self._passed:
            slot = self.add(np.array(call + 1, np.int32))
            lower = ops.clamp(ops.subtract(slot.current, 1), 0, None)
            slot.update = label(lower, self.layer)
            self._passed[call] = label(ops.equal(slot.current, 0), self.layer)
        return label(ops.select(self._passed[call], later, first), layer)

    def recall(self, frame: Value, clock: Clock, ages: Indices, padding: Array) -> Value:
        """A row for each age: the frame of that many of the clock's calls ago.

        `padding` has a row for every age up to the oldest, which stands in for the frames before
        the first.
        """
        # Every call writes to the same spare row, which only a call of the clock keeps.
        length = len(padding)
        if (key := (frame, clock, padding.tobytes())) not in self._rings:
            ring, position = self.add(padding), self._countdown(0, length, clock)[0]
            ring.update = indexing.scatter(ring.current, position, frame)
            self._rings[key] = ring.update, position
        table, position = self._rings[key]
        # The position counts down, so older rows follow it. A negative index wraps around.
        indices = ops.add(position, constant(ages - length, INT32))
        return label(indexing.gather(table, indices), self.layer)

    def _countdown(self, start: int, period: int, clock: Clock = _ALWAYS) -> tuple[Value, Value]:
        """A counter that goes from 0 back to `period - 1`, and whether it is 0."""
        slot = self.add(np.array(start, np.int32))
        is_zero = ops.equal(slot.current, 0)
        choices = [constant(period - 1, INT32), ops.subtract(slot.current, 1)]
        lower = label(ops.select(is_zero, *choices), self.layer)
        slot.update = self.on(clock, lower, slot.current, self.layer)
        return slot.current, is_zero
