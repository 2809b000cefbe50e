"""Rebuild a window model so that each call computes what one more time step makes possible."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Graph, Model, Node, Port, Value, ancestors
from tvm_rnn.ir.layout import Indices, Shape
from tvm_rnn.report import StreamedOutput, Streaming
from tvm_rnn.transform.stream.loops import LoopConverter
from tvm_rnn.transform.stream.memory import Clock, Memory
from tvm_rnn.transform.stream.numbering import Numbering
from tvm_rnn.transform.stream.prepare import elementwise_function, unrolled
from tvm_rnn.transform.stream.refusals import (
    DIFFERS_BY_STEP,
    EARLY_STEP,
    ONE_SCALE,
    PER_STEP,
    STARTS_LATE,
    UNEVEN_START,
    WHOLE_WINDOW,
    NotStreamableError,
    blaming,
)
from tvm_rnn.transform.stream.timeline import TIMELESS, Frames, Timeline


def convert(model: Model, axes: Mapping[int, int]) -> tuple[Model, Streaming]:
    """`axes` gives the axis of time of each input that is a window."""
    return _Converter(model, axes).run()


class _Converter:
    def __init__(self, model: Model, axes: Mapping[int, int]) -> None:
        self._model, self._axes, self._memory = model, axes, Memory()
        self._timeline = Timeline(self._memory)
        self._numbers = Numbering(self._timeline)
        self._loops = LoopConverter(model, self._memory, self._timeline, self._numbers)

    def run(self) -> tuple[Model, Streaming]:
        model, graph = self._model, self._model.graph
        inputs = graph.inputs[: len(model.inputs)]
        for index, axis in self._axes.items():
            x = inputs[index]
            steps = x.shape[axis]
            frames = Frames.of(np.indices(x.shape)[axis])
            inputs[index] = Value(frames.positions.shape[1:], x.dtype)
            self._numbers.define(x, inputs[index], frames, Clock())
        self._nodes(graph.nodes)
        if self._loops.unclaimed:
            raise TvmRnnError(
                "it keeps a variable that is no recurrent layer's state, and changes once for each "
                "window. Export it without, or drop --streaming."
            )

        results = zip(model.outputs, graph.outputs, strict=False)
        outputs, timings = zip(*(self._output(port, y, steps) for port, y in results), strict=True)
        slots = self._memory.slots
        new = Graph(inputs + [s.current for s in slots], [*outputs, *(s.update for s in slots)])
        return (
            replace(model, graph=new, initial_state=[slot.power_on for slot in slots]),
            Streaming(steps, tuple(map(self._axes.get, range(len(inputs)))), timings),
        )

    def _output(self, port: Port, y: Value, steps: int) -> tuple[Value, StreamedOutput]:
        if y not in self._numbers.timed:
            return y, StreamedOutput(None, 0, 1)
        with blaming(port):
            frames = self._frames(self._timeline.times(self._numbers.of(y)))
            numbers = self._numbers.of(y).reshape(-1)[frames.positions]
            value = self._timeline.read(numbers, frames.times)
            clock = self._timeline.clock([numbers], frames.times)
            if frames.times[-1] + clock.period < steps:  # later calls would overwrite it
                raise NotStreamableError(EARLY_STEP)
        if clock.period > 1:
            value = self._memory.held(clock, value)
        return value, StreamedOutput(frames.axis, clock.first, clock.period)

    def _frames(self, times: Indices) -> Frames:
        frames = Frames.of(times)
        if frames.positions.size < times.size:
            raise NotStreamableError(DIFFERS_BY_STEP)
        return frames

    def _nodes(self, nodes: list[Node]) -> None:
        for node in nodes:
            if self._numbers.timed.intersection(node.inputs):
                with blaming(node):
                    self._node(node)

    def _node(self, node: Node) -> None:
        if node.op == "view":
            self._numbers.rearranged(node.output, self._numbers.moved(node))
        elif node.op == "concat":
            self._join(node)
        elif node.op == "scan" and not node.attrs["states"]:
            if not self._loops.convert(node):
                self._side_by_side(node)
        elif node.op != "scan" or not self._loops.convert(node):
            self._compute(node)

    def _side_by_side(self, loop: Node) -> None:
        results = unrolled(loop).outputs
        earlier = {node for node in ancestors(loop.inputs) if node.op != "view"}
        self._nodes(ancestors(results, stop=earlier))
        for old, new in zip(loop.outputs, results, strict=True):
            self._numbers.rearranged(old, self._numbers.of(new))

    def _join(self, node: Node) -> None:
        """A join across time only renumbers. Any other is made in each frame, to keep it whole."""
        axis, numbers = node.attrs["axis"], self._numbers.moved(node)
        self._numbers.rearranged(node.output, numbers)
        try:
            frames = Frames.of(self._timeline.times(numbers))
        except NotStreamableError:
            return  # whoever reads it may still take a regular part
        if frames.axis not in (None, axis):
            cuts = np.cumsum([x.shape[axis] for x in node.inputs])[:-1]
            parts = np.split(numbers.reshape(-1)[frames.positions], cuts, axis + 1)
            frame = ops.concat([self._timeline.read(part, frames.times) for part in parts], axis)
            self._numbers.define(
                node.output, frame, frames, self._timeline.clock(parts, frames.times)
            )

    def _compute(self, node: Node) -> None:
        if node.layer and node.layer.steps > 1:  # a step that differs too much to be in its loop
            raise NotStreamableError(PER_STEP if "scales" in node.attrs else UNEVEN_START)
        function = elementwise_function(node)
        places, operands = self._by_place(node, node.op in ops.ELEMENTWISE or bool(function))
        born = [self._timeline.times(x).reshape(*places, -1) for x in operands.values()]
        frames = self._frames(np.max([times.max(-1) for times in born], 0))
        times = frames.times
        cut = {
            k: x.reshape(-1, *x.shape[len(places) :])[frames.positions] for k, x in operands.items()
        }
        # A sliding window serves for flattening and pooling. Weighing the steps is another matter.
        timed = sum(node.inputs[k] in self._numbers.timed for k in operands)
        may_slide = node.op == "dense" or (node.op == "reduce" and timed == 1)
        spans_time = any(len(np.unique(each[each != TIMELESS])) > 1 for each in born)
        if len(times) == 1 and spans_time and not may_slide:
            raise NotStreamableError(STARTS_LATE if node.op == "scan" else WHOLE_WINDOW)
        if len(times) > 1 and not node.attrs.get("per_row", True):
            raise NotStreamableError(ONE_SCALE)

        inputs, kept = list(node.inputs), frames.positions.shape[1:]
        for k, numbers in cut.items():
            if node.op == "reduce":
                core = range(1 + len(kept), numbers.ndim)
                numbers = np.moveaxis(numbers, core, range(1, 1 + len(core)))
            is_timed = node.inputs[k] in self._numbers.timed
            inputs[k] = self._timeline.read(numbers if is_timed else _unbroadcast(numbers), times)
        shape = kept + node.outputs[0].shape[len(places) :] if places else None
        results = [function(inputs)] if function else node.clone(inputs, shape)
        for old, new in zip(node.outputs, results, strict=True):
            self._numbers.define(old, new, frames, self._timeline.clock([*cut.values()], times))

    def _by_place(self, node: Node, is_elementwise: bool) -> tuple[Shape, dict[int, Indices]]:
        """The leading axes of the result that are independent, and what each place there reads."""
        shape, everything = node.outputs[0].shape, range(len(node.inputs))
        if is_elementwise:
            varying = (k for k in everything if not (node.op == "rescale" and k))
            return shape, {
                k: np.broadcast_to(self._numbers.of(node.inputs[k]), shape) for k in varying
            }
        if node.op == "reduce":
            whole, core = np.broadcast_shapes(*(x.shape for x in node.inputs)), node.attrs["axes"]
            spread = (np.broadcast_to(self._numbers.of(x), whole) for x in node.inputs)
            return shape, dict(
                enumerate(np.moveaxis(x, range(core), range(-core, 0)) for x in spread)
            )
        varying = (k for k in everything if not node.inputs[k].is_constant)
        if node.op in ("dense", "softmax"):
            return shape[:-1], {k: self._numbers.of(node.inputs[k]) for k in varying}
        if node.op == "gather" and node.inputs[0] not in self._numbers.timed:
            return node.inputs[1].shape, {1: self._numbers.of(node.inputs[1])}
        return (), {
            k: self._numbers.of(node.inputs[k])
            for k in varying
            if node.inputs[k] in self._numbers.timed
        }


def _unbroadcast(numbers: Indices) -> Indices:
    for axis in range(1, numbers.ndim):
        first = numbers.take([0], axis)
        numbers = first if (numbers == first).all() else numbers
    return numbers
