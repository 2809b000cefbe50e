"""Run a model over the calibration data as its user will, with the state fed back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Array, Graph, Model, Port, Value
from tvm_rnn.ir.interpreter import Frame, evaluate, for_all_samples
from tvm_rnn.ops.scan import all_nodes
from tvm_rnn.passes.quantise.formats import Format
from tvm_rnn.passes.quantise.samples import Samples

#: Is shown which of the samples are held out, and then each tensor.
Watcher = Callable[[Array, Value, Array], None]

_MAX_LANES = 64
_ELEMENTS_AT_ONCE = 1 << 21
#: Windows that are joined into a stream are no recording, so a limit on its length loses nothing.
_MAX_JOINED_CALLS = 5000
_OPERATORS_IN_AN_ESTIMATE, _MIN_ESTIMATE = 20_000, 3


@dataclass(frozen=True)
class Runs:
    """Stretches of consecutive invocations, each from power-on."""

    starts: Array
    length: int
    #: How many are evaluated side by side.
    lanes: int


@dataclass(frozen=True)
class Batch:
    """One invocation of each of the runs that go side by side."""

    #: Real values.
    outputs: list[Array]
    held_out: Array


def typical_runs(model: Model, samples: Samples, limit: int | None = None) -> Runs:
    """One stream of all the data or, if they are independent, up to `limit` of the samples."""
    if samples.is_stream(model):
        return Runs(np.zeros(1, int), samples.calls, 1)
    taken = np.arange(samples.count)
    if limit and samples.count > limit:
        taken = np.sort(np.random.default_rng(0).permutation(taken)[:limit])
    return Runs(taken * samples.steps, samples.steps, _lanes(model))


def joined_runs(model: Model, samples: Samples) -> Runs:
    """The windows back to back, with no reset between them."""
    length = max(_MAX_JOINED_CALLS // samples.steps, 4) * samples.steps
    return Runs(np.arange(0, samples.calls, length), length, _lanes(model))


def quick_runs(model: Model, samples: Samples, runs: Runs, skip: int) -> Runs:
    """A single batch for an estimate. Lanes cost little, so a large model gets many short runs."""
    length = skip + max(_OPERATORS_IN_AN_ESTIMATE // _operators(model.graph), _MIN_ESTIMATE)
    if length >= runs.length:
        return Runs(runs.starts[:: -(-len(runs.starts) // runs.lanes)], runs.length, runs.lanes)
    lanes = min(_lanes(model), samples.calls // length)
    return Runs(np.arange(lanes) * (samples.calls // lanes), length, lanes)


def _operators(graph: Graph) -> int:
    loops = (node.op for node in graph.nodes if isinstance(node.op, ops.Scan))
    return 1 + len(graph.nodes) + sum(loop.steps * _operators(loop.step) for loop in loops)


def _lanes(model: Model) -> int:
    elements = sum(y.size for node in all_nodes(model.graph) for y in node.outputs) + 1
    return max(min(_MAX_LANES, _ELEMENTS_AT_ONCE // elements), 1)


def simulate(
    model: Model, samples: Samples, runs: Runs, observe: Watcher | None = None, skip: int = 0
) -> Iterator[Batch]:
    """All but each run's first `skip` calls."""
    for first in range(0, len(runs.starts), runs.lanes):
        starts = runs.starts[first : first + runs.lanes]
        yield from islice(_side_by_side(model, samples, starts, observe), skip, runs.length)


def _side_by_side(
    model: Model, samples: Samples, positions: Array, observe: Watcher | None
) -> Iterator[Batch]:
    graph, ports, results = model.graph, len(model.inputs), len(model.outputs)
    fed = {i: np.zeros((1, *graph.inputs[i].shape)) for i in model.pairs}
    fed |= {k: initial[None] for k, initial in enumerate(model.initial_state, ports)}
    while len(positions := positions[positions < samples.calls]):
        given = fed | samples.take(positions)
        inputs = [given[k][: len(positions)] for k in range(len(graph.inputs))]
        inputs[:ports] = map(_encoded, inputs, model.inputs, graph.inputs)
        held_out = samples.held_out[positions // samples.steps]
        made = evaluate(graph, inputs, Frame(observe and partial(observe, held_out)))
        outputs = list(map(_decoded, for_all_samples([*made[:results], positions]), model.outputs))
        fed = {i: outputs[o].reshape(-1, *graph.inputs[i].shape) for i, o in model.pairs.items()}
        fed |= enumerate(made[results:], ports)
        positions = positions + 1
        yield Batch(outputs, held_out)


def _encoded(array: Array, port: Port, x: Value) -> Array:
    if port.scale is None or array.dtype.kind != "f":
        return array
    return Format.of_port(x.dtype, port.scale, port.zero_point).encode(array)


def _decoded(array: Array, port: Port) -> Array:
    return array if port.scale is None else (array - np.int64(port.zero_point or 0)) * port.scale
