"""A loop over the window becomes one trip on each call, with its states kept between calls."""

from collections.abc import Callable, Mapping

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Layer, Node, Value
from tvm_rnn.ir.layout import Indices
from tvm_rnn.ops.scan import ScanBuilder
from tvm_rnn.passes.stream.memory import Clock, Memory


def is_recurrence(node: Node) -> bool:
    return isinstance(node.op, ops.Scan) and node.op.states > 0


def cell_of(loop: Node) -> Layer | None:
    return next((n.layer for n in ops.Scan.of(loop).step.nodes if n.layer and n.layer.hidden), None)


def trip_reads(
    scan: ScanBuilder, numbers: Callable[[Value], Indices], timed: set[Value]
) -> dict[Value, Indices]:
    """The values in the step that depend on the window or move, as [trip, ...]."""
    step, reads = scan.step, {}
    for inner, outer in scan.captured.items():
        if outer in timed and not ops.is_only_viewed(step, inner):
            reads[inner] = numbers(outer)[None]
        for view, layout in ops.views_of(step, inner).items():
            if outer in timed or layout.step:
                reads[view] = numbers(outer).reshape(-1)[layout.indices()]
    return {x: np.broadcast_to(each, (scan.steps, *x.shape)) for x, each in reads.items()}


def stepwise_nodes(scan: ScanBuilder, reads: Mapping[Value, Indices]) -> list[Node]:
    """Those that compute something else on each trip."""
    nodes = (node for node in scan.step.nodes if node.outputs[0] not in reads)
    return [node for node in nodes if node.is_stepwise or node.op.trips - {1}]


def one_trip(loop: Node, reads: Mapping[Value, Value], memory: Memory, clock: Clock) -> list[Value]:
    """The new states, and the rows of the sequences."""
    scan, cell, slots = ScanBuilder.of(loop), cell_of(loop), []
    replaced = {**scan.captured, **reads}
    for state in scan.states:
        first, zeros = state.initial, np.zeros(state.current.shape, state.current.dtype)
        slots.append(memory.add(first.array if first.is_constant else zeros))
        previous = slots[-1].current
        replaced[state.current] = (
            previous if first.is_constant else memory.until(0, first, previous, cell)
        )
    results = ops.substitute(scan.step, replaced).outputs
    for k, (state, slot) in enumerate(zip(scan.states, slots, strict=True)):
        slot.update = results[k] = memory.on(clock, results[k], replaced[state.current], cell)
    return results
