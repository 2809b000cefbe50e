"""Follow the steps of a window through the model, to find what each operator reads and when."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import numpy as np

from tvm_rnn import limits, ops
from tvm_rnn.ir.graph import Graph, Layer, Model, Node, Port, Value, ancestors, constant
from tvm_rnn.ir.interpreter import Frame, evaluate
from tvm_rnn.ir.layout import Indices
from tvm_rnn.ops.scan import ScanBuilder
from tvm_rnn.passes.stream import refusals
from tvm_rnn.passes.stream.frames import Frames
from tvm_rnn.passes.stream.history import History, ends_in_padding
from tvm_rnn.passes.stream.loops import cell_of, one_trip, stepwise_nodes, trip_reads
from tvm_rnn.passes.stream.memory import Clock, Memory
from tvm_rnn.passes.stream.operation import Operand, Operation, Output
from tvm_rnn.passes.stream.places import Places
from tvm_rnn.passes.stream.prepare import RelaxCall, unrolled
from tvm_rnn.passes.stream.refusals import NotStreamableError, blaming, refusal
from tvm_rnn.passes.stream.steps import merge_steps
from tvm_rnn.passes.stream.timeline import (
    NEVER,
    TIMELESS,
    Timeline,
    as_padding,
    has_padding,
    moments_of,
    sources_of,
)


class Trace:
    """`axes` gives the axis of time of each input that is a window.

    Rolling may have cut a cell that no pattern knows anywhere, so that steps are left outside its
    loop. Where that shows, or always without `trusts_loops`, such a loop is unrolled again.
    """

    def __init__(self, model: Model, axes: Mapping[int, int], trusts_loops: bool) -> None:
        self.model, self.axes, self._trusts_loops = model, axes, trusts_loops
        self.steps = next(model.graph.inputs[index].shape[axis] for index, axis in axes.items())
        self.timeline, self.memory = Timeline(), Memory()
        self._operations: list[Operation] = []
        #: The inputs of the streaming model, and the source that each of the windows is.
        self.inputs = model.graph.inputs[: len(model.inputs)]
        self.sources: dict[int, Value] = {}
        #: Whether a loop was found to run along these axes, and one was taken on trust.
        self.has_loop = self.has_trusted_loop = False
        #: The tensors that depend on the window.
        self.timed: set[Value] = set()
        self._numbers: dict[Value, Indices] = {}
        self._seen: set[Node] = set()
        #: The time of the latest operation of one frame, by its key.
        self._latest: dict[Hashable, int] = {}

    def run(self) -> tuple[list[Operation], list[Output | None]]:
        """The steps of an unrolled layer are merged. None stands for a timeless output."""
        for index, axis in self.axes.items():
            x = self.inputs[index]
            frame = Value((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
            numbers = self.timeline.add(frame.shape, range(self.steps))
            self._define(x, np.concatenate(list(numbers), axis))
            self.inputs[index] = self.sources[_source(numbers)] = frame
        self._follow(self.model.graph.outputs)
        results = zip(self.model.outputs, self.model.graph.outputs, strict=False)
        outputs = [self._output(port, y) if y in self.timed else None for port, y in results]
        return merge_steps(self._operations, filter(None, outputs), self.timeline), outputs

    @property
    def has_steps(self) -> bool:
        """Whether what was traced so far takes these axes for time, looped or unrolled."""
        return self.has_loop or len({int(x.times[0]) for x in self._operations if x.key}) > 2

    def _of(self, value: Value) -> Indices:
        if value not in self._numbers:
            is_moved = isinstance(value.op, ops.Rearrangement)  # so a repeated vector shows as one
            numbers = self._moved(value.node) if is_moved else self.timeline.add_timeless(value)
            self._numbers[value] = np.asarray(numbers)
        return self._numbers[value]

    def _moved(self, node: Node) -> Indices:
        """An operator that only picks elements picks their numbers in the same way."""
        if isinstance(node.op, ops.Gather):
            return np.asarray(self._of(node.inputs[0])[node.inputs[1].array])
        return np.asarray(node.op.run([self._of(x)[None] for x in node.inputs], Frame())[0][0])

    def _define(self, value: Value, numbers: Indices) -> None:
        self._numbers[value] = np.asarray(numbers).reshape(value.shape)
        self.timed.add(value)

    def _follow(self, values: Sequence[Value]) -> None:
        nodes = ancestors(values, stop=self._seen)
        self._seen.update(nodes)
        addends = {node.inputs[2].producer for node in nodes if isinstance(node.op, ops.Dense)}
        for node in nodes:
            if not self.timed.intersection(node.inputs):
                continue
            with blaming(node):
                if node in addends:  # the last of the chain computes it
                    self.timed.add(node.output)
                elif isinstance(node.op, ops.View) or (
                    isinstance(node.op, ops.Gather) and node.inputs[1].is_constant
                ):
                    self._define(node.output, self._moved(node))
                elif isinstance(node.op, ops.Concat):
                    self._join(node)
                elif isinstance(node.op, ops.Scan):
                    self._loop(node)
                elif (call := RelaxCall.of(node)) and call.is_running:
                    self._running(node, call)
                else:
                    self._compute(node)

    def _replace(self, node: Node, results: Sequence[Value]) -> None:
        self._follow(results)
        for old, new in zip(node.outputs, results, strict=True):
            self._define(old, self._of(new))

    def _output(self, port: Port, y: Value) -> Output:
        numbers = self._of(y)
        self.timeline.require_available(numbers)
        times = self.timeline.times(numbers)
        is_one_step = self._is_one_step(None, [numbers])
        frames = Frames.whole(times) if is_one_step else Frames.of(times, self.steps)
        if frames.positions.size < y.size:
            raise refusal(port, refusals.LOOKS_AHEAD)
        if frames.times[-1] >= self.steps:
            raise refusal(port, refusals.OVERHANGS)
        operand = Operand(numbers.reshape(-1)[frames.positions], y.dtype)
        return Output(port, operand, frames.times, frames.axis)

    def _is_one_step(self, key: Hashable, operands: Sequence[Indices]) -> bool:
        """Whether operands that hold several times are what one step reads, and no sequence."""
        moments = moments_of(np.concatenate([self.timeline.times(x).ravel() for x in operands]))
        if not 1 < len(moments) < self.steps:
            return len(moments) < 2
        is_mixed = any(np.ptp(sources_of(x)) for x in operands)
        return bool(
            (2 * moments[-1] < self.steps - 1 and not any(map(has_padding, operands)))
            or self._latest.get(key, NEVER) < moments[-1]
            or (2 * moments[0] >= self.steps and is_mixed)
        )

    def _join(self, node: Node) -> None:
        """A join across time only renumbers. Any other is made in each frame, to keep it whole."""
        axis, numbers = ops.Concat.of(node).axis, self._moved(node)
        born, key = self.timeline.times(numbers), (node.op.key, axis, numbers.shape)
        along = np.moveaxis(born, axis, 0).reshape(born.shape[axis], -1).max(1)
        if len(moments_of(along)) > 1:
            front = (slice(None),) * axis + (slice(np.argmax(along != TIMELESS)),)
            numbers[front] = as_padding(numbers[front])
        self._define(node.output, numbers)
        if self._is_one_step(key, [numbers]):
            self._latest[key] = int(born.max())
            return
        frames = Frames.of(born, self.steps)
        times = born.reshape(-1)[frames.positions].reshape(len(frames.times), -1).max(1)
        positions, times = frames.positions[times != TIMELESS], times[times != TIMELESS]
        if frames.axis in (None, axis) or len(set(np.diff(times).tolist())) > 1:
            return
        cuts = np.cumsum([x.shape[axis] for x in node.inputs])[:-1]
        parts = np.split(numbers.reshape(-1)[positions], cuts, axis + 1)
        fresh = self.timeline.add(positions.shape[1:], times)
        np.put(numbers, positions, fresh)
        operands = [Operand(part, node.output.dtype) for part in parts]
        self._operations.append(
            Operation(node, operands, times, [_source(fresh)], lambda xs, _: [ops.concat(xs, axis)])
        )

    def _running(self, node: Node, call: RelaxCall) -> None:
        (x,), axis = node.inputs, int(call.attrs.axis) % len(node.output.shape)
        if np.ptp(self.timeline.times(self._of(x)), axis).any():
            self._replace(node, [call.as_loop(node)])
        elif axis == len(x.shape) - 1:
            self._compute(node)
        else:
            y = call.again(node, [ops.move_axis(x, axis, -1)])
            self._replace(node, [ops.move_axis(y, -1, axis)])

    def _compute(self, node: Node) -> None:
        places = Places.of(node, self._of, self.timed)
        born = [self.timeline.times(x).reshape(*places.shape, -1) for x in places.numbers]
        times, key = np.max([each.max(-1) for each in born], 0), places.key
        is_one_step = self._is_one_step(key, places.numbers)
        regular = Frames.whole(times) if is_one_step else Frames.of(times, self.steps)
        covers_all, leading = regular.positions.size == times.size, np.zeros(0, np.int64)
        if regular.axis is not None and regular.times[-1] >= self.steps:
            leading, regular = regular.undelayed(times, places.cut)
        frames = regular.before(self.steps)

        missing = 0
        if frames.positions.size + leading.size < times.size:
            missing = self._missing(places, born, is_overhang=covers_all)
        sources = []
        for y in node.outputs:
            numbers = np.full((times.size, y.size // times.size), missing)
            if len(frames.times):
                shape = frames.positions.shape[1:] + y.shape[len(places.shape) :]
                fresh = self.timeline.add(shape, frames.times)
                numbers[frames.positions.ravel()] = fresh.reshape(-1, len(numbers[0]))
                sources.append(_source(fresh))
            if leading.size:
                is_copy = times.flat[leading[0]].max() != TIMELESS
                padding = fresh[0] if is_copy else self._on_padding(places, leading, y)
                rows = np.broadcast_to(padding, (len(leading), *fresh.shape[1:]))
                numbers[leading.ravel()] = rows.reshape(leading.size, -1)
            self._define(y, numbers)
        if not sources:
            return

        parts = places.cut(frames.positions)
        operands = [
            Operand(part, x.dtype, places.broadcasts)
            for x, part in zip(places.operands, parts, strict=True)
        ]
        if len(frames.times) > 1 and isinstance(node.op, ops.Dense) and not node.op.is_rowwise:
            raise NotStreamableError(refusals.ONE_SCALE)
        if is_one_step:
            self._latest[key] = int(frames.times[0])
        elif len(frames.times) == 1:
            operands = [self._collected(node, operand) for operand in operands]
        build = partial(places.build, frames.positions.shape[1:])
        key = key if len(frames.times) == len(sources) == 1 else None
        self._operations.append(Operation(node, operands, frames.times, sources, build, key))

    def _on_padding(self, places: Places, positions: Indices, y: Value) -> Indices:
        """The numbers of `y` at places that read no step, which are padding for the next layer."""
        history, layer = History(self.timeline, self.memory, {}), places.node.layer
        operands = [
            history.read(part, np.zeros(1, np.int64), x.dtype, layer)
            for x, part in zip(places.operands, places.cut(positions[None]), strict=True)
        ]
        y = places.build(positions.shape, operands, layer)[places.node.outputs.index(y)]
        if all(x.is_constant for x in operands):
            y = constant(evaluate(Graph([], [y]), [])[0][0])
        return as_padding(self._of(y))

    def _missing(self, places: Places, born: list[Indices], is_overhang: bool) -> int:
        """The number for the places that are in no frame. A slice may yet cut them off."""
        for numbers, times in zip(places.numbers, born, strict=True):
            if (times == NEVER).any():
                return int(numbers.reshape(times.shape)[times == NEVER].min())
        is_padded = any(x.max() != TIMELESS and x.min() == TIMELESS for x in born)
        is_window = is_padded or any(np.ptp(x, -1).any() for x in born)
        reason = refusals.LOOKS_AHEAD if is_window else refusals.DIFFERS_BY_STEP
        error = refusal(places.node, refusals.OVERHANGS if is_overhang else reason)
        return self.timeline.add_unavailable(error)

    def _collected(self, node: Node, operand: Operand) -> Operand:
        """The steps of an unrolled layer as one source, for an operator that reads them all."""
        born = self.timeline.times(operand.numbers)
        timed = np.flatnonzero(born != TIMELESS)
        moments, counts = np.unique(born.flat[timed], return_counts=True)
        sources = np.unique(sources_of(operand.numbers.flat[timed]))
        if len(moments) < 3 or len(sources) < 3 or np.ptp(counts) or np.ptp(np.diff(moments)):
            return operand
        positions = timed[np.argsort(born.flat[timed], kind="stable")].reshape(len(moments), -1)
        steps = Operand(operand.numbers.reshape(-1)[positions], operand.dtype)
        fresh, numbers = self.timeline.add(positions.shape[1:], moments), operand.numbers.copy()
        np.put(numbers, positions, fresh)
        self._operations.append(Operation(node, [steps], moments, [_source(fresh)], lambda x, _: x))
        return Operand(numbers, operand.dtype, operand.broadcasts)

    def _loop(self, node: Node) -> None:
        scan, cell = ScanBuilder.of(node), cell_of(node)
        is_known = bool(cell and cell.kind != "custom")
        reads = trip_reads(scan, self._of, self.timed)
        born = [self.timeline.times(x).reshape(scan.steps, -1) for x in reads.values()]
        times = np.max([np.full(scan.steps, TIMELESS), *(each.max(1) for each in born)], 0)
        if len(moments_of(times)) > 1:
            self.has_loop |= bool(scan.states)
            if scan.states:
                self._require_causal(scan, reads, born, times)
            frames = Frames.of(times, self.steps)
            if self._is_regular(node, reads, frames, is_known):
                self._trip_by_trip(node, reads, frames.times)
                return
        elif scan.states:
            if any(len(moments_of(each[0])) > 1 for each in born):
                if is_known:
                    raise NotStreamableError(refusals.RUNS_ACROSS)
            elif any(len(moments_of(each)) > 1 for each in born) or (
                not self.has_loop and any((x != x[0]).any() for x in reads.values())
            ):
                raise NotStreamableError(refusals.STARTS_LATE)
            else:  # a decoder, which runs in full on the last state
                self._compute(node)
                return
        operators = scan.steps * len(scan.step.nodes)
        limits.check_total(operators, limits.MAX_UNROLLED, "operators in a loop with unequal steps")
        self._replace(node, unrolled(node))

    def _require_causal(
        self, scan: ScanBuilder, reads: Mapping[Value, Indices], born: list[Indices], times: Indices
    ) -> None:
        known = times[(times != TIMELESS) & (times != NEVER)]
        if known[0] > known[-1]:
            raise NotStreamableError(refusals.BACKWARDS)
        if any(map(ends_in_padding, born)):
            raise NotStreamableError(refusals.LOOKS_AHEAD)
        if any(node.op.is_quantised for node in stepwise_nodes(scan, reads)):
            raise NotStreamableError(refusals.PER_STEP)
        for state in scan.states:
            if self.timeline.times(self._of(state.initial)).max() == known[-1]:
                raise NotStreamableError(refusals.STARTS_LATE)

    def _is_regular(
        self, loop: Node, reads: Mapping[Value, Indices], frames: Frames, is_known: bool
    ) -> bool:
        """Whether the loop holds all steps of its layer, and one in each trip."""
        scan, cell = ScanBuilder.of(loop), cell_of(loop)
        if (
            not np.array_equal(frames.positions, np.arange(scan.steps)[:, None])
            or frames.times[-1] >= self.steps
            or stepwise_nodes(scan, reads)
            or any(state.initial in self.timed for state in scan.states)
            or (cell and cell.steps > scan.steps)
        ):
            return False
        if is_known:
            return True
        sources = {k for x in reads.values() for k in np.unique(sources_of(x[-1])).tolist()}
        lengths = {self.steps, *map(self.timeline.frame_count, sources)}
        is_trusted = self._trusts_loops and scan.steps in lengths
        self.has_trusted_loop |= is_trusted
        return is_trusted

    def _trip_by_trip(self, loop: Node, reads: Mapping[Value, Indices], times: Indices) -> None:
        scan, sources = ops.Scan.of(loop), []
        for k, (y, inner) in enumerate(zip(loop.outputs, scan.step.outputs, strict=True)):
            numbers = self.timeline.add(inner.shape, times)
            self._define(y, numbers[-1] if k < scan.states else numbers)
            sources.append(_source(numbers))

        def build(operands: list[Value], _: Layer | None) -> list[Value]:
            given = dict(zip(reads, operands, strict=True))
            return one_trip(loop, given, self.memory, Clock.of(times))

        operands = [Operand(numbers, x.dtype) for x, numbers in reads.items()]
        self._operations.append(Operation(loop, operands, times, sources, build))


def _source(numbers: Indices) -> int:
    return int(sources_of(numbers.ravel()[:1])[0])
