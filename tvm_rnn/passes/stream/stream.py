"""Find a model's axis of time, and make it take one step of that on each call."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from tvm_rnn import ops
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Model, Node, Value
from tvm_rnn.ops.scan import all_nodes
from tvm_rnn.passes.recognise.layers import label_layers
from tvm_rnn.passes.roll.axis_order import sink_transposes
from tvm_rnn.passes.roll.biases import unfold_biases
from tvm_rnn.passes.state.modes import without_state
from tvm_rnn.passes.stream.convert import Converter
from tvm_rnn.passes.stream.loops import is_recurrence
from tvm_rnn.passes.stream.prepare import fold_constants
from tvm_rnn.passes.stream.refusals import RUNS_ACROSS
from tvm_rnn.passes.stream.trace import Trace
from tvm_rnn.passes.stream.variables import require_initial_states
from tvm_rnn.report import Streaming

#: Of the inputs that are no windows, yet have an axis as long as one.
_MAX_BY_CHANCE = 2


def make_streaming(model: Model) -> tuple[Model, Streaming | None]:
    """The layers of `model` have names, which those that remain keep."""
    model = replace(model, graph=sink_transposes(model.graph))
    has_cell = any(node.layer and node.layer.hidden for node in all_nodes(model.graph))
    loops = [n for n in model.graph.nodes if is_recurrence(n) and ops.Scan.of(n).steps > 1]
    if has_cell and not loops and _takes_one_step(model):
        note = "--streaming changes nothing: the model takes one step at a time already"
        return replace(model, notes=[*model.notes, note]), None

    stateless = without_state(model, range(len(model.initial_state)))
    stateless = replace(stateless, graph=fold_constants(unfold_biases(stateless.graph)))
    refusals: list[tuple[tuple[bool, bool, int], TvmRnnError]] = []
    for axes in _candidates(model, loops):
        for trusts_loops in (True, False):
            trace = Trace(stateless, axes, trusts_loops)
            try:
                if found := Converter(trace).run():
                    if model.initial_state:
                        require_initial_states(Trace(model, axes, trusts_loops))
                    return _relabelled(found[0]), found[1]
            except TvmRnnError as error:
                if trace.has_trusted_loop:
                    continue
                if loops or trace.has_steps:
                    # Every wrong axis has a reason too, so the most plausible one answers.
                    rank = trace.has_steps, RUNS_ACROSS not in str(error), len(axes)
                    refusals.append((rank, error))
            break
    if refusals:
        raise max(refusals, key=lambda each: each[0])[1]
    raise TvmRnnError(
        "it has no recurrent layer that runs over a window of an input, so there is no axis of "
        "time to stream along. Export it with at least three steps, or drop --streaming."
    )


def _relabelled(model: Model) -> Model:
    """The cells that no loop holds any longer make one step."""
    for node in model.graph.nodes:
        if node.layer:
            node.layer.steps = 1
    label_layers(model.graph)
    return model


def _takes_one_step(model: Model) -> bool:
    """Whether no cell's matrix is applied to several vectors, as in steps that were not rolled."""
    in_cells = (node for node in all_nodes(model.graph) if node.layer and node.layer.hidden)
    products = [node for node in in_cells if isinstance(node.op, ops.Dense)]
    return len({node.inputs[1].digest for node in products}) == len(products)


def _candidates(model: Model, loops: list[Node]) -> Iterator[dict[int, int]]:
    """The possible axes of time of the inputs, the likeliest first."""
    inputs = model.graph.inputs[: len(model.inputs)]
    steps = ops.Scan.of(loops[0]).steps if loops else 0
    found = {
        (length < steps, length != steps, -x.size, axis, length)
        for x in inputs
        for axis, length in enumerate(x.shape)
        if length > 1
    }
    tried = []
    for *_, axis, length in sorted(found):
        axes = [(i, _axis(x, axis, length)) for i, x in enumerate(inputs) if length in x.shape]
        # An input that is no window may have such an axis by chance, so the fewest come first.
        for count in sorted({1, *range(max(len(axes) - _MAX_BY_CHANCE, 1), len(axes) + 1)}):
            for kept in combinations(axes, count):
                if kept not in tried:
                    tried.append(kept)
                    yield dict(kept)


def _axis(x: Value, preferred: int, length: int) -> int:
    return preferred if x.shape[preferred : preferred + 1] == (length,) else x.shape.index(length)
