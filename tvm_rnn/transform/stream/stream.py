"""Find a model's axis of time, and make it take one step of that on each call."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Model, Node, Value, ancestors
from tvm_rnn.ir.scan import all_nodes
from tvm_rnn.recognise.layers import label_layers
from tvm_rnn.report import Streaming
from tvm_rnn.roll.axis_order import sink_transposes
from tvm_rnn.transform.stream.convert import convert
from tvm_rnn.transform.stream.refusals import STARTS_LATE

_MOST_BY_CHANCE = 2


def make_streaming(model: Model) -> tuple[Model, Streaming | None]:
    """The layers of `model` have names, which those that remain keep."""
    model = replace(model, graph=sink_transposes(model.graph))
    cells = {node.layer for node in all_nodes(model.graph) if node.layer and node.layer.hidden}
    loops = [node for node in model.graph.nodes if node.op == "scan" and node.attrs["states"]]
    loops = [loop for loop in loops if loop.attrs["steps"] > 1]
    if not loops:
        if cells and _takes_one_step(model):
            note = "--streaming changes nothing: the model takes one step at a time already"
            return replace(model, notes=[*model.notes, note]), None
        raise TvmRnnError(
            "it has no recurrent layer that runs over a window, so there is no axis of time to "
            "stream along. Export it with at least three steps, or drop --streaming."
        )

    refusals = []
    for axes in _candidates(model, loops):
        try:
            streamed, facts = convert(model, axes)
        except TvmRnnError as error:
            refusals.append(error)
            continue
        still_looping = {
            n.layer
            for node in streamed.graph.nodes
            if node.op == "scan"
            for n in node.attrs["step"].nodes
        }
        if still_looping.isdisjoint(
            cells.intersection(n.layer for n in loops[0].attrs["step"].nodes)
        ):
            for cell in cells - still_looping:
                cell.steps = 1
            label_layers(streamed.graph)
            return streamed, facts
    if refusals:
        raise min(refusals, key=lambda error: STARTS_LATE in str(error))
    raise TvmRnnError(
        "its first recurrent layer does not run along an axis of an input. Drop --streaming."
    )


def _takes_one_step(model: Model) -> bool:
    """Whether no cell's matrix is applied to several vectors, as in steps that were not rolled."""
    products = [n for n in all_nodes(model.graph) if n.op == "dense" and n.layer and n.layer.hidden]
    return len({node.inputs[1].digest for node in products}) == len(products)


def _candidates(model: Model, loops: list[Node]) -> list[dict[int, int]]:
    """The possible axes of time of the inputs that the loops read, the likeliest first."""
    read = [x for loop in loops for x in loop.inputs[loop.attrs["states"] :]]
    upstream = set(read)
    for node in reversed(ancestors(read)):
        if upstream.intersection(node.outputs):
            upstream.update(node.inputs[node.attrs["states"] if node.op == "scan" else 0 :])
    inputs = {i: x for i, x in enumerate(model.graph.inputs[: len(model.inputs)]) if x in upstream}
    steps = loops[0].attrs["steps"]
    found = [
        (x.shape[axis] != steps, -x.size, axis, x.shape[axis])
        for x in inputs.values()
        for axis in range(len(x.shape))
        if x.shape[axis] >= steps
    ]
    widest = [
        {i: _axis(x, axis, length) for i, x in inputs.items() if length in x.shape}
        for _, _, axis, length in sorted(set(found))
    ]
    # An input that is no window may have an axis of the same length by chance.
    return [
        dict(kept)
        for left_out in range(_MOST_BY_CHANCE + 1)
        for axes in widest
        if left_out < len(axes)
        for kept in combinations(axes.items(), len(axes) - left_out)
    ]


def _axis(x: Value, preferred: int, length: int) -> int:
    return preferred if x.shape[preferred : preferred + 1] == (length,) else x.shape.index(length)
