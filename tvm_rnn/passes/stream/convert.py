"""Rebuild a window model so that each call computes what one more time step makes possible."""

import graphlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Layer, Model, Value
from tvm_rnn.ir.layout import Indices, unbroadcast
from tvm_rnn.passes.prune import prune
from tvm_rnn.passes.stream.history import History
from tvm_rnn.passes.stream.memory import Clock
from tvm_rnn.passes.stream.operation import Operand, Operation, Output
from tvm_rnn.passes.stream.recurrences import find_cells
from tvm_rnn.passes.stream.refusals import EARLY_STEP, UNEVEN_START, blaming, refusal
from tvm_rnn.passes.stream.sliding import require_sliding
from tvm_rnn.passes.stream.timeline import TIMELESS
from tvm_rnn.passes.stream.trace import Trace
from tvm_rnn.report import StreamedOutput, Streaming


class Converter:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._timeline = trace, trace.timeline
        self._operations, self._outputs = trace.run()
        self._clocks = dict.fromkeys(trace.sources, Clock())
        # Those of one frame come last, since they follow the clocks of the others.
        for each in sorted(self._operations, key=lambda each: len(each.times) == 1):
            clock = self._clock(each.operands, each.times)
            self._clocks.update(dict.fromkeys(each.results, clock))
        self._history = History(trace.timeline, trace.memory, self._clocks)
        self._history.frames.update(trace.sources)

    def run(self) -> tuple[Model, Streaming] | None:
        """None if nothing recurs along the trace's axes, which are then not those of time."""
        trace, model, timed = self._trace, self._trace.model, filter(None, self._outputs)
        require_sliding(self._operations, timed, self._timeline, self._clocks, trace.steps)
        if (layers := find_cells(self._operations, self._timeline)) is None:
            return None
        for each in self._in_order():
            with blaming(each.node):
                operands = [self._read(x, each.times, layers[each]) for x in each.operands]
                results = each.build(operands, layers[each])
            self._history.frames.update(zip(each.results, results, strict=True))
        values, timings = zip(*map(self._output, self._outputs, model.graph.outputs), strict=True)
        self._history.finish()

        slots = trace.memory.slots
        inputs = [*trace.inputs, *(slot.current for slot in slots)]
        graph = Graph(inputs, [*values, *(slot.update for slot in slots)])
        streamed = replace(model, graph=graph, initial_state=[slot.initial.array for slot in slots])
        axes = tuple(map(trace.axes.get, range(len(trace.inputs))))
        return prune(streamed), Streaming(trace.steps, axes, timings)

    def _clock(self, operands: Sequence[Operand], times: Indices) -> Clock:
        """Of a result at these times. With only one, it is made whenever its operands are."""
        if len(times) > 1:
            return Clock.of(times)
        numbers, now = np.concatenate([x.numbers.ravel() for x in operands]), int(times[0])
        earliest, period, owners = 0, 1, self._timeline.owners(numbers)
        for owner in np.unique(owners).tolist():
            if clock := self._clocks.get(owner):
                lag = now - int(self._timeline.times(numbers[owners == owner]).min())
                earliest, period = max(earliest, clock.first + lag), math.lcm(period, clock.period)
        return Clock(now - max(now - earliest, 0) // period * period, period)

    def _in_order(self) -> list[Operation]:
        """Each after those whose new frames it reads, and the sequences that it keeps a ring of."""
        makers = {source: each for each in self._operations for source in each.results}
        needs: dict[Operation, list[Operation]] = {each: [] for each in self._operations}
        for each in self._operations:
            for operand in each.operands:
                flat = operand.numbers.reshape(len(each.times), -1)
                owners = self._timeline.owners(flat)
                new = set(owners[self._timeline.times(flat) == each.times[:, None]].tolist())
                needs[each] += [
                    maker
                    for owner in np.unique(owners).tolist()
                    if (maker := makers.get(owner)) and (owner in new or not maker.key)
                ]
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise refusal(error.args[1][0].node, UNEVEN_START) from None

    def _read(self, operand: Operand, times: Indices, layer: Layer | None) -> Value:
        self._timeline.require_available(operand.numbers)
        numbers = unbroadcast(operand.numbers, first_axis=1)
        value = self._history.read(numbers, times, operand.dtype, layer or self._trace.memory.layer)
        if operand.broadcasts and (self._timeline.times(numbers[-1]) == TIMELESS).all():
            return value
        return ops.broadcast(value, operand.numbers.shape[1:])

    def _output(self, output: Output | None, y: Value) -> tuple[Value, StreamedOutput]:
        if output is None:
            return y, StreamedOutput(None, 0, 1)
        times, steps = output.times, self._trace.steps
        clock = self._clock([output.operand], times)
        if output.axis is None and times[0] + clock.period == steps - 1:
            times = times + clock.period  # as of a state that the last input does not reach yet
            clock = self._clock([output.operand], times)
        if times[-1] + clock.period < steps:  # later calls would overwrite it
            raise refusal(output.port, EARLY_STEP)
        with blaming(output.port):
            value = self._read(output.operand, times, None)
        if clock.period > 1:
            value = self._trace.memory.held(clock, value)
        return value, StreamedOutput(output.axis, clock.first, clock.period)
