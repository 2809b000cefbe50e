"""Run a model over the calibration data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tvm_rnn.ir.graph import Array, Graph, Model, Port, Value
from tvm_rnn.ir.scan import all_nodes
from tvm_rnn.transform.quantise.evaluate import Observer, evaluate, for_all_samples
from tvm_rnn.transform.quantise.formats import Format
from tvm_rnn.transform.quantise.samples import Samples

_MOST_LANES = 64
_ELEMENTS_AT_ONCE = 1 << 21
#: With state, the data are cut into runs of at least so many invocations, and of so many windows.
_SHORTEST_RUN, _FEWEST_WINDOWS = 250, 4
_OPERATORS_IN_AN_ESTIMATE, _SHORTEST_ESTIMATE = 20_000, 3


@dataclass(frozen=True)
class Runs:
    """Stretches of consecutive invocations, each from power-on."""

    starts: Array
    length: int
    #: How many are evaluated side by side.
    lanes: int


def long_runs(model: Model, samples: Samples, most: int) -> Runs:
    """About `most` invocations, with state carried from one sample to the next."""
    has_state = bool(model.initial_state) or not samples.pairs.keys() <= samples.arrays.keys()
    shortest = max(_SHORTEST_RUN, _FEWEST_WINDOWS * samples.window) if has_state else 1
    count = min(samples.count, max(most, shortest))
    lanes = max(min(count // shortest, _lanes(model)), 1)
    length = -(-count // lanes)
    gap = samples.count // lanes if count < samples.count else length
    return Runs(np.arange(lanes) * gap, length, lanes)


def typical_runs(model: Model, samples: Samples, most: int) -> Runs:
    """About `most` samples, as the model was trained on them: a window starts from a reset."""
    if not samples.are_windows:
        return long_runs(model, samples, most)
    windows = samples.count // samples.window
    taken = min(windows, most)
    return Runs(np.arange(taken) * windows // taken * samples.window, samples.window, _lanes(model))


def quick_runs(model: Model, samples: Samples, runs: Runs, skip: int) -> Runs:
    """A single batch for an estimate. Lanes cost little, so a large model gets many short runs."""
    length = skip + max(_OPERATORS_IN_AN_ESTIMATE // _operators(model.graph), _SHORTEST_ESTIMATE)
    if length >= runs.length:
        return Runs(runs.starts[:: -(-len(runs.starts) // runs.lanes)], runs.length, runs.lanes)
    lanes = min(_lanes(model), samples.count // length)
    return Runs(np.arange(lanes) * (samples.count // lanes), length, lanes)


def _operators(graph: Graph) -> int:
    loops = (node.attrs for node in graph.nodes if node.op == "scan")
    return 1 + len(graph.nodes) + sum(loop["steps"] * _operators(loop["step"]) for loop in loops)


def _lanes(model: Model) -> int:
    elements = sum(y.size for node in all_nodes(model.graph) for y in node.outputs) + 1
    return max(min(_MOST_LANES, _ELEMENTS_AT_ONCE // elements), 1)


def play(
    model: Model, samples: Samples, runs: Runs, observe: Observer | None = None, skip: int = 0
) -> Iterator[list[Array]]:
    """Yield the real values of the outputs in batches, but for each run's first `skip` calls."""
    for first in range(0, len(runs.starts), runs.lanes):
        starts = runs.starts[first : first + runs.lanes]
        yield from islice(_side_by_side(model, samples, starts, observe), skip, runs.length)


def _side_by_side(
    model: Model, samples: Samples, positions: Array, observe: Observer | None
) -> Iterator[list[Array]]:
    graph, results = model.graph, len(model.outputs)
    ports = list(zip(model.inputs, graph.inputs, strict=False))
    state = [initial[None] for initial in model.initial_state]
    fed = {i: np.zeros((1, *graph.inputs[i].shape)) for i in samples.pairs.keys() - samples.arrays}
    while len(positions := positions[positions < samples.count]):
        given = (fed[i] if i in fed else samples.take(i, positions) for i in range(len(ports)))
        inputs = [_encoded(x, *port) for x, port in zip(given, ports, strict=True)]
        made = evaluate(graph, [x[: len(positions)] for x in inputs + state], observe)
        outputs = list(map(_decoded, for_all_samples([*made[:results], positions]), model.outputs))
        state, positions = made[results:], positions + 1
        fed = {i: outputs[samples.pairs[i]].reshape(-1, *graph.inputs[i].shape) for i in fed}
        yield outputs


def _encoded(array: Array, port: Port, x: Value) -> Array:
    if port.scale is None or array.dtype.kind != "f":
        return array
    return Format.of_port(x.dtype, port.scale, port.zero_point).encode(array)


def _decoded(array: Array, port: Port) -> Array:
    return array if port.scale is None else (array - (port.zero_point or 0)) * port.scale
