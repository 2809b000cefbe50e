"""A loop over the window becomes one trip on each call, with its states kept between calls."""

from __future__ import annotations

import numpy as np

from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Model, Node, Value, rewrite
from tvm_rnn.ir.scan import Scan, State
from tvm_rnn.transform.stream.memory import Memory, Slot
from tvm_rnn.transform.stream.numbering import Numbering
from tvm_rnn.transform.stream.prepare import stepwise_attrs
from tvm_rnn.transform.stream.refusals import (
    BACKWARDS,
    DIFFERS_BY_STEP,
    LOOKS_AHEAD,
    PER_STEP,
    UNEVEN_START,
    NotStreamableError,
)
from tvm_rnn.transform.stream.timeline import TIMELESS, Frames, Timeline


class LoopConverter:
    def __init__(
        self, model: Model, memory: Memory, timeline: Timeline, numbers: Numbering
    ) -> None:
        self._memory, self._timeline, self._numbers = memory, timeline, numbers
        graph = model.graph
        #: Those of the model's own variables that no loop has yet taken for a state.
        self.unclaimed = {
            current: Slot(current, update, power_on)
            for current, update, power_on in zip(
                graph.inputs[len(model.inputs) :],
                graph.outputs[len(model.outputs) :],
                model.initial_state,
                strict=True,
            )
        }

    def convert(self, node: Node) -> bool:
        """Turn the trips into calls, unless they all wait for the same moment."""
        scan = Scan.of(node)
        step, reads = scan.step, {}
        for inner, outer in scan.captured.items():
            if outer in self._numbers.timed:
                numbers = self._numbers.of(outer)
                if inner in step.outputs or any(user.op != "view" for user in step.users[inner]):
                    reads[inner] = numbers[None]
                else:
                    for view in step.users[inner]:
                        reads[view.output] = numbers.reshape(-1)[view.attrs["layout"].indices()]
        times = np.full(scan.steps, TIMELESS)
        for numbers in reads.values():
            times = np.maximum(
                times, self._timeline.times(numbers).reshape(len(numbers), -1).max(1)
            )
        gaps = set(np.diff(times).tolist())
        if gaps <= {0}:
            return False
        if min(gaps) < 0 or len(gaps) > 1:
            raise NotStreamableError(BACKWARDS if min(gaps) < 0 else LOOKS_AHEAD)
        if varying := [n for n in step.nodes if n.outputs[0] not in reads and _is_stepwise(n)]:
            is_integer = any("scales" in n.attrs for n in varying)
            raise NotStreamableError(PER_STEP if is_integer else DIFFERS_BY_STEP)

        clock = self._timeline.clock([], times)
        replaced = dict(scan.captured)
        for inner, numbers in reads.items():
            every_trip = np.broadcast_to(numbers, (scan.steps, *numbers.shape[1:]))
            replaced[inner] = self._timeline.read(every_trip, times)
        layers = [n.layer for n in step.nodes if n.layer]
        cell = next((layer for layer in layers if layer.hidden), None)
        slots = [self._slot(node, state) for state in scan.states]
        for state, slot in zip(scan.states, slots, strict=True):
            previous = ops.reshape(slot.current, state.current.shape)
            is_own = state.initial.is_constant or ops.unreshaped(state.initial) is slot.current
            replaced[state.current] = (
                previous if is_own else self._memory.at_first(clock, state.initial, previous, cell)
            )
        results = rewrite(step, ops.rebuild, replaced).outputs

        last = Frames(np.zeros((1, 1), np.int64), times[-1:], None)
        for state, slot, old, new in zip(scan.states, slots, node.outputs, results, strict=False):
            update = self._memory.on(clock, new, replaced[state.current], cell)
            slot.update = ops.reshape(update, slot.current.shape)
            self._numbers.define(old, update, last, clock)
        rows = Frames(np.arange(scan.steps), times, 0)
        for old, new in zip(node.outputs[len(slots) :], results[len(slots) :], strict=True):
            self._numbers.define(old, new, rows, clock)
        return True

    def _slot(self, loop: Node, state: State) -> Slot:
        """Where a state lives between calls: in the model's own variable, if it has one."""
        if state.initial in self._numbers.timed:
            raise NotStreamableError(UNEVEN_START)
        variable = self.unclaimed.get(ops.unreshaped(state.initial))
        if variable and _is_last(variable.update, loop, state):
            self._memory.slots.append(self.unclaimed.pop(variable.current))
            return variable
        shape, dtype = state.current.shape, state.current.dtype
        return self._memory.add(
            state.initial.array if state.initial.is_constant else np.zeros(shape, dtype)
        )


def _is_last(value: Value, loop: Node, state: State) -> bool:
    """Whether a value outside a loop is a state's final one."""
    source = value.node.inputs[0] if value.op == "view" else value
    if source.producer is not loop or value.size != state.update.size:
        return False
    inside = loop.attrs["step"].outputs[loop.outputs.index(source)]
    taken = value.node.attrs["layout"].indices() if value.op == "view" else np.arange(value.size)
    is_tail = np.array_equal(taken.reshape(-1), np.arange(source.size - value.size, source.size))
    return is_tail and ops.unreshaped(inside) is ops.unreshaped(state.update)


def _is_stepwise(node: Node) -> bool:
    moves = node.op == "view" and node.attrs["layout"].steps > 1
    return moves or bool(stepwise_attrs(node)) or any(x.is_stepwise for x in node.inputs)
